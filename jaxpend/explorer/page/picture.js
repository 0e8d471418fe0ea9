// The pixels of one view, which grow sharper as its tiles come.

import { precise } from "./drawing.js";
import { bytes, doubles } from "./requests.js";
import { shareOf, span } from "./view.js";

const UNKNOWN = Infinity; // the grain of a pixel that holds nothing yet
const STALE = 1e9; // and of one from other parameters, which any tile replaces
const LEAST_DIGITS = 6;

export class Picture {
  #canvas;
  #tiles; // the tile that each pixel shows, if that is of these parameters
  #places; // and its index there
  #unpainted = []; // squares, as [left, bottom, side]

  /** Begin with what an earlier picture shows of this view. */
  constructor(view, earlier) {
    const count = view.size ** 2;
    this.view = view;
    this.values = new Float64Array(count); // rows count upward
    this.marks = new Uint8Array(count); // a colour that is off the scale, or 0
    this.grain = new Float32Array(count).fill(UNKNOWN); // the side of each one's sample, in pixels
    [this.#tiles, this.#places] = [new Array(count).fill(null), new Int32Array(count)];
    this.known = [0, 0, 0, 0]; // the part that is final, as shares of the sides
    this.#canvas = Object.assign(document.createElement("canvas"), {
      width: view.size,
      height: view.size,
    });
    if (earlier?.scale && earlier.shows(view)) this.#inherit(earlier);
  }

  shows({ x, y, measure }) {
    return this.view.x[0] === x[0] && this.view.y[0] === y[0] && this.view.measure === measure;
  }

  /** Return the left, bottom, right and top of this picture, as shares of another view. */
  placeIn({ x, y }) {
    const own = this.view;
    return [1, 2].flatMap((end) => [shareOf(x, own.x[end]), shareOf(y, own.y[end])]);
  }

  #inherit(earlier) {
    const { size } = this.view;
    const old = earlier.view;
    const [left, bottom, right, top] = earlier.placeIn(this.view);
    const physics = ({ horizon, values }) => JSON.stringify([horizon, values]);
    const same = physics(old) === physics(this.view);
    const whole = (share) => Math.abs(share * size - Math.round(share * size)) < 1e-6;
    const shifted = ["x", "y"].every((k) => Math.abs(span(old[k]) / span(this.view[k]) - 1) < 1e-9);
    const exact = same && shifted && old.size === size && whole(left) && whole(bottom);
    const growth = ((right - left) * size) / old.size;
    const source = (k, low, high) => Math.floor((((k + 0.5) / size - low) / (high - low)) * old.size);
    const columns = Int32Array.from({ length: size }, (_, i) => {
      const column = source(i, left, right);
      return column >= 0 && column < old.size ? column : -1;
    });
    for (let j = 0; j < size; j++) {
      const row = source(j, bottom, top);
      if (row < 0 || row >= old.size) continue;
      for (let i = 0; i < size; i++) {
        const [to, from] = [j * size + i, row * old.size + columns[i]];
        if (columns[i] < 0 || earlier.grain[from] === UNKNOWN) continue;
        this.values[to] = earlier.values[from];
        this.marks[to] = earlier.marks[from];
        this.grain[to] = same ? Math.max(1, earlier.grain[from] * growth) : STALE;
        this.#tiles[to] = same ? earlier.#tiles[from] : null;
        this.#places[to] = earlier.#places[from];
      }
    }
    if (exact) {
      const final = earlier.complete ? [0, 0, 1, 1] : earlier.known;
      const moved = final.map((edge, k) => Math.min(Math.max(edge + (k % 2 ? bottom : left), 0), 1));
      if (moved[0] < moved[2] && moved[1] < moved[3]) this.known = moved;
    }
    this.note = exact ? earlier.note : "";
    this.scale = earlier.scale;
    this.repaint();
  }

  setScale(scale) {
    this.scale = { ...scale, palette: new Uint32Array(bytes(scale.palette).buffer) };
    this.repaint();
  }

  add(tile) {
    const { size } = this.view;
    const [values, marks, grain] = [doubles(tile.values), bytes(tile.marks), size / tile.across];
    const [left, bottom, side] = [tile.column * grain, tile.row * grain, tile.side * grain];
    const starts = { xs: doubles(tile.xs), ys: doubles(tile.ys), tol: this.tol };
    this.begun = true;
    for (let j = 0; j < side; j++) {
      for (let i = 0; i < side; i++) {
        const to = (bottom + j) * size + left + i;
        if (this.grain[to] < grain) continue;
        const from = Math.floor(j / grain) * tile.side + Math.floor(i / grain);
        this.values[to] = values[from];
        this.marks[to] = marks[from];
        this.grain[to] = grain;
        this.#tiles[to] = starts;
        this.#places[to] = from;
      }
    }
    if (side === size) this.repaint();
    else this.#unpainted.push([left, bottom, side]);
  }

  /** Return where a value lies on the colour bar, from 0 to 1. */
  place(value) {
    const { kind, low, high, log } = this.scale;
    if (kind === "angle") value -= 2 * Math.PI * Math.round(value / (2 * Math.PI));
    return log ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low);
  }

  repaint() {
    this.#unpainted = [[0, 0, this.view.size]];
  }

  /** Return the canvas, brought up to date. `seen` then tells what the key must explain. */
  painted() {
    for (const square of this.#unpainted.splice(0)) this.#paint(...square);
    return this.#canvas;
  }

  #paint(left, bottom, side) {
    const { size } = this.view;
    const { palette, levels } = this.scale;
    if (side === size) this.seen = { marks: new Set(), below: false, above: false };
    const image = new ImageData(side, side);
    const colours = new Uint32Array(image.data.buffer);
    for (let j = 0; j < side; j++) {
      for (let i = 0; i < side; i++) {
        const k = (bottom + j) * size + left + i;
        if (this.grain[k] === UNKNOWN) continue;
        let index = this.marks[k];
        if (index) {
          this.seen.marks.add(index);
        } else {
          const place = this.place(this.values[k]) || 0;
          this.seen.below ||= place < -1e-6;
          this.seen.above ||= place > 1 + 1e-6;
          index = Math.round(Math.min(Math.max(place, 0), 1) * (levels - 1));
        }
        colours[(side - 1 - j) * side + i] = palette[index];
      }
    }
    this.#canvas.getContext("2d").putImageData(image, left, size - bottom - side);
  }

  /**
   * Return the sample that shows at a point, given as shares of the sides: its value as text, its
   * very start, its tolerance, and whether it is as fine as the view's pixels.
   */
  read(shares) {
    const { size } = this.view;
    const k = Math.floor(shares[1] * size) * size + Math.floor(shares[0] * size);
    if (!this.#tiles[k]) return null;
    const [{ xs, ys, tol }, place] = [this.#tiles[k], this.#places[k]];
    const at = [xs[place % xs.length], ys[Math.floor(place / xs.length)]];
    return { text: this.#text(k), at, tol, fine: this.grain[k] === 1 };
  }

  #text(k) {
    const { kind, low, high, keys } = this.scale;
    if (this.marks[k]) return new Map(keys).get(this.marks[k]).replace("failed", "failed (click for why)");
    if (kind === "basin") return `attractor ${this.values[k]}`;
    return precise(this.values[k], (high - low) / 1e3, LEAST_DIGITS);
  }
}
