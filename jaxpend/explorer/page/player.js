// The panel that plays the motion from the picked pixel.

import { chartOf } from "./chart.js";
import { byId } from "./controls.js";
import { INK, SERIES, brief, precise } from "./drawing.js";
import { floats, listen } from "./requests.js";
import { swingOf } from "./swing.js";
import { span } from "./view.js";

const LONGEST_FILM = 60; // seconds; a longer motion is sped up

export class Player {
  #hint = byId("picked").textContent.replace(/\s+/g, " ");
  #playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  #drawings = [];
  #share = 0; // of the horizon
  #horizon;
  #request;
  #frame;

  constructor() {
    byId("picked").textContent = this.#hint;
    byId("play").addEventListener("click", () => this.#play(!this.#playing));
    byId("time").addEventListener("input", (event) => {
      this.#share = event.target.valueAsNumber;
      this.#play(false);
    });
    new ResizeObserver(() => this.#draw()).observe(byId("film"));
  }

  /** Play the motion from a point of a view, or nothing if `at` is null. */
  async show(view, at) {
    this.#request?.abort();
    this.#request = new AbortController();
    if (!at) return this.#clear(this.#hint);
    byId("picked").textContent = "Computing the motion…\n ";
    try {
      for await (const motion of listen("motion", { view, at }, this.#request.signal)) {
        const neighbour = `Grey starts ${brief(motion.pixel, 2)} away in ${view.x[0]}.`;
        byId("picked").textContent = `${describe(view, at)}\n${neighbour}`;
        this.#load(motion);
      }
    } catch (error) {
      if (error.name !== "AbortError") this.#clear(error.message);
    }
  }

  #clear(text) {
    cancelAnimationFrame(this.#frame);
    this.#drawings = [];
    byId("picked").textContent = text;
    byId("film").hidden = true;
  }

  #load(motion) {
    const { horizon, coords, runs } = motion;
    for (const run of runs) for (const key of ["q", "v", "energies"]) run[key] = run[key].map(floats);
    const both = (key, labels, colours) =>
      [1, 0].flatMap((faint) =>
        runs[faint][key].map((values, k) => {
          return { values, faint, colour: colours[k % colours.length], label: !faint && labels[k] };
        }),
      );
    const energies = both("energies", ["kinetic", "potential", "total"], [SERIES[2], SERIES[3], INK.text]);
    const apart = [{ values: floats(motion.apart), colour: SERIES[4] }];
    this.#drawings = [
      swingOf(byId("swing"), motion),
      chartOf(byId("angles"), "Position", both("q", coords, SERIES), horizon),
      chartOf(byId("energy"), "Energy (J)", energies, horizon),
      chartOf(byId("apart"), "Distance from the neighbour", apart, horizon, true),
    ];
    const notes = [runs[0].note, !runs[1].ok && `The neighbour: ${runs[1].note}`];
    byId("balance").textContent = notes.filter(Boolean).join("\n");
    byId("film").hidden = false;
    [this.#horizon, this.#share] = [horizon, 0];
    this.#play(this.#playing);
  }

  #play(playing) {
    cancelAnimationFrame(this.#frame);
    this.#playing = playing;
    byId("play").textContent = playing ? "Pause" : "Play";
    let last;
    const advance = (now) => {
      const seconds = Math.min((now - (last ?? now)) / 1000, 0.1);
      this.#share = (this.#share + seconds / Math.min(this.#horizon, LONGEST_FILM)) % 1;
      last = now;
      this.#draw();
      this.#frame = requestAnimationFrame(advance);
    };
    this.#draw();
    if (playing) this.#frame = requestAnimationFrame(advance);
  }

  #draw() {
    if (!this.#drawings.length) return;
    const time = this.#share * this.#horizon;
    byId("time").value = this.#share;
    byId("clock").value = `${time.toFixed(this.#horizon > 100 ? 0 : 2)} s`;
    for (const draw of this.#drawings) draw(time);
  }
}

/** Name a point with the digits that tell it from the next pixel. */
export function describe(view, at) {
  const parts = [view.x, view.y].map((axis, k) => `${axis[0]} = ${precise(at[k], span(axis) / view.size)}`);
  return parts.join(", ");
}
