// A small plot against time, with a cursor.

import { keyEntry, make } from "./controls.js";
import { INK, cleared, extent, lessOffset, logTicks, stroke, ticks, write } from "./drawing.js";

const MARGIN = { left: 42, right: 10, top: 6, bottom: 20 };
const LEAST_SHARE = 1e-4; // of the values' size, that the range spans

/** Return the function that draws the chart at a time. A line is {values, colour, label, faint}. */
export function chartOf(canvas, title, lines, { horizon, flip }, log = false) {
  const heights = lines.map(({ values }) => (log ? values.map(Math.log10) : values));
  let [low, high] = extent(heights);
  const room = Math.max((high - low) / 20, LEAST_SHARE * Math.max(-low, high)) || 1;
  [low, high] = [low - room, high + room];
  const { offset, marks } = log ? logTicks(10 ** low, 10 ** high, 4) : ticks(low, high, 4);
  const entries = lines.filter(({ label }) => label).map(({ label, colour }) => keyEntry(label, colour));
  const heading = make("li", { textContent: lessOffset(title, offset), className: "title" });
  canvas.previousElementSibling.replaceChildren(heading, ...entries);
  const backdrop = document.createElement("canvas");
  let drawnFor;

  function drawBackdrop(width, height) {
    const { pen } = cleared(backdrop, width, height);
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const x = (share) => MARGIN.left + share * (right - MARGIN.left);
    const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - MARGIN.top);
    for (const [value, text] of marks) {
      const level = y(log ? Math.log10(value) : value);
      stroke(pen, [[MARGIN.left, level], [right, level]], INK.line);
      write(pen, text, MARGIN.left - 5, level, { align: "right", size: 11, most: MARGIN.left - 6 });
    }
    for (const [time, text] of ticks(0, horizon, 5).marks) {
      write(pen, time ? text : "0 s", x(time / horizon), bottom + 10, { size: 11 });
    }
    lines.forEach(({ colour, faint }, k) => {
      const points = Array.from(heights[k], (h, i) => [x(i / (heights[k].length - 1)), y(h)]);
      stroke(pen, points, colour, faint ? 1 : 1.4, faint ? 0.4 : 1);
    });
    if (flip !== null) {
      const [at, late] = [x(flip / horizon), flip > horizon / 2];
      stroke(pen, [[at, MARGIN.top], [at, bottom]], INK.mark, 1.5);
      const style = { align: late ? "right" : "left", colour: INK.mark, size: 11 };
      write(pen, "flip", at + (late ? -4 : 4), MARGIN.top + 6, style);
    }
  }

  return (time) => {
    const { pen, width, height } = cleared(canvas);
    if (!width) return;
    const size = `${canvas.width} ${canvas.height}`;
    if (drawnFor !== size) drawBackdrop(width, height);
    drawnFor = size;
    pen.drawImage(backdrop, 0, 0, width, height);
    const x = MARGIN.left + (time / horizon) * (width - MARGIN.left - MARGIN.right);
    stroke(pen, [[x, MARGIN.top], [x, height - MARGIN.bottom]], INK.text, 1, 0.6);
  };
}
