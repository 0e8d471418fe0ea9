// The panel that plays the motion from the picked pixel.

import { chartOf } from "./chart.js";
import { byId } from "./controls.js";
import { INK, SERIES, brief } from "./drawing.js";
import { floats, listen } from "./requests.js";
import { swingOf } from "./swing.js";
import { describe } from "./view.js";

const [SHORTEST_FILM, LONGEST_FILM] = [1, 60]; // seconds; any other motion is slowed or sped up

export class Player {
  command = ""; // that computes the picked pixel
  #menu;
  #answered;
  #hint = byId("picked").textContent.replace(/\s+/g, " ");
  #playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  #drawings = [];
  #share = 0; // of the horizon
  #horizon;
  #request;
  #frame;

  /** `answered` is called once a pick has all its parts. */
  constructor(menu, answered) {
    [this.#menu, this.#answered] = [menu, answered];
    byId("picked").textContent = this.#hint;
    byId("play").addEventListener("click", () => this.#play(!this.#playing));
    byId("time").addEventListener("input", (event) => {
      this.#share = event.target.valueAsNumber;
      this.#play(false);
    });
    new ResizeObserver(() => this.#draw()).observe(byId("film"));
  }

  /** Play the motion from a pick in a view, or nothing if that is null. */
  async show(view, picked) {
    this.#request?.abort();
    this.#request = new AbortController();
    if (!picked) return this.#clear(this.#hint, "");
    byId("picked").textContent = describe(view, picked.at);
    byId("value").textContent = "Computing the motion…";
    try {
      for await (const motion of listen("motion", { view, ...picked }, this.#request.signal)) {
        Object.assign(picked, { pixel: motion.pixel, tol: motion.tol });
        this.command = motion.command;
        this.#answered();
        this.#tell(view, motion);
        this.#load(motion);
      }
    } catch (error) {
      if (error.name !== "AbortError") this.#clear(describe(view, picked.at), error.message);
    }
  }

  #clear(start, value) {
    cancelAnimationFrame(this.#frame);
    this.#drawings = [];
    [byId("picked").textContent, byId("value").textContent] = [start, value];
    byId("film").hidden = true;
  }

  #tell(view, { value, flip, doubt, pixel, tol, horizon, runs }) {
    const measure = this.#menu.measures.get(view.measure);
    const tellsFlip = flip !== null && (doubt || view.measure !== "flip_time");
    const lines = [`${measure}: ${value}`, doubt, tellsFlip && `It first flips at ${brief(flip, 3)} s.`];
    byId("value").textContent = lines.filter(Boolean).join("\n");
    const speed = horizon / filmLength(horizon);
    const notes = [
      `Grey starts ${brief(pixel, 2)} away in ${view.x[0]}. The tolerance is ${brief(tol)}.`,
      speed !== 1 && `The film runs ${brief(speed, 2)} times as fast as the motion.`,
      runs[0].note,
      !runs[1].ok && `The neighbour: ${runs[1].note}`,
    ];
    byId("balance").textContent = notes.filter(Boolean).join("\n");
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
      chartOf(byId("angles"), "Position", both("q", coords, SERIES), motion),
      chartOf(byId("energy"), "Energy (J)", energies, motion),
      chartOf(byId("apart"), "Distance from the neighbour", apart, motion, true),
    ];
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
      this.#share = (this.#share + seconds / filmLength(this.#horizon)) % 1;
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
    const decimals = Math.max(0, 3 - Math.ceil(Math.log10(this.#horizon)));
    byId("clock").value = `${decimals > 4 ? brief(time, 3) : time.toFixed(decimals)} s`;
    for (const draw of this.#drawings) draw(time);
  }
}

const filmLength = (horizon) => Math.min(Math.max(horizon, SHORTEST_FILM), LONGEST_FILM);
