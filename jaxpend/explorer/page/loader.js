// Keeps the picture in step with the view: asks for its tiles, and drops those of a view that was left.

import { byId, keyEntry } from "./controls.js";
import { brief } from "./drawing.js";
import { Picture } from "./picture.js";
import { listen } from "./requests.js";

const PAUSE = 120; // ms between requests while the view keeps moving
const PATIENCE = 400; // ms for which a moving view waits for the first tile of the last request

export function notify(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

export class Loader {
  command = "";
  #scene;
  #redraw;
  #request;
  #timer;
  #began = -Infinity;
  #answered = true;
  #showHorizon;
  #waiting = []; // functions that take a state, and return true if they wait no longer

  constructor(scene, redraw, showHorizon) {
    [this.#scene, this.#redraw, this.#showHorizon] = [scene, redraw, showHorizon];
  }

  /** Wait until the view is in one of these states. Resolves to false if it fails instead. */
  reaches(...states) {
    return new Promise((resolve) => {
      const ends = (state) => {
        const over = state === "failed" || states.includes(state);
        if (over) resolve(state !== "failed");
        return over;
      };
      if (!ends(byId("map").dataset.state)) this.#waiting.push(ends);
    });
  }

  /** Load the scene's view: at once, unless another was only just asked for. */
  refresh() {
    this.#state("waiting");
    clearTimeout(this.#timer);
    const wait = this.#began + (this.#answered ? PAUSE : PATIENCE) - performance.now();
    if (wait > 0) this.#timer = setTimeout(() => this.refresh(), Math.min(wait, 20));
    else this.#load();
  }

  #state(state) {
    byId("map").dataset.state = state;
    // Not `disabled`: the click that ends the typing of a better value must still count.
    for (const id of ["save", "copy-command"]) byId(id).ariaDisabled = state === "failed";
    this.#waiting = this.#waiting.filter((ends) => !ends(state));
  }

  async #load() {
    this.#request?.abort();
    const { signal } = (this.#request = new AbortController());
    const { view } = this.#scene;
    const picture = (this.#scene.picture = new Picture(view, this.#scene.picture));
    [this.#began, this.#answered] = [performance.now(), false];
    // While a newer view waits for its turn, this one's tiles are still drawn.
    const state = (name) => view === this.#scene.view && this.#state(name);
    let facts = "";
    const status = (text) => (byId("status").textContent = [text, facts].filter(Boolean).join(" · "));
    const slow = setTimeout(() => signal.aborted || status("Compiling…"), PATIENCE);
    status("Computing…");
    byId("trust").textContent = "";
    byId("progress").value = 0;

    const handlers = {
      begin: ({ command, zoom, tol, horizon, caution }) => {
        Object.assign(picture, { tol, horizon });
        if (view === this.#scene.view) this.#showHorizon(horizon);
        this.command = command;
        facts = `zoom ${brief(zoom, 2)}× · tol ${brief(tol)}`;
        notify("caution", caution);
        notify("note", "");
        state("computing");
      },
      compiled: ({ engine }) => {
        clearTimeout(slow);
        if (engine !== "kernel") facts += ` · on ${engine}`;
        status("Computing…");
      },
      scale: (scale) => {
        picture.setScale(scale);
        const entry = ({ words, colour }, k) => keyEntry(`${k}: ${words}`, colour);
        byId("key").replaceChildren(...scale.attractors.map(entry));
      },
      tile: (tile) => {
        picture.add(tile);
        this.#answered = true;
        byId("progress").value = tile.done ?? 0;
        status(`Refining at ${tile.across} × ${tile.across}`);
        state("refining");
      },
      trust: ({ changed, sample }) => {
        const text = `${changed} of ${sample} sampled pixels change when solved again`;
        byId("trust").textContent = text;
      },
      end: ({ complete, note }) => {
        Object.assign(picture, { complete, note: note || picture.note });
        if (complete) picture.repaint();
        byId("progress").value = 0;
        notify("note", picture.note ?? "");
        status(complete ? "Done" : "Stopped");
        state("done");
      },
    };
    try {
      for await (const message of listen("tiles", { view, known: picture.known }, signal)) {
        handlers[message.type](message);
        this.#redraw();
      }
    } catch (error) {
      if (signal.aborted || view !== this.#scene.view) return;
      [this.#scene.picture, this.#answered] = [null, true];
      notify("error", error.message);
      notify("caution", "");
      status("No map");
      this.#state("failed");
      byId("key").replaceChildren();
      this.#redraw();
    } finally {
      clearTimeout(slow);
    }
  }
}
