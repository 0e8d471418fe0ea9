// The map with its axes, colour bar and key.

import { INK, drawNumber, lessOffset, logTicks, stroke, ticks, write } from "./drawing.js";
import { shareOf } from "./view.js";

export const MARGIN = { left: 76, right: 104, top: 36, bottom: 54 };
const BAR = { gap: 16, width: 14 };

/** Return the square that the map takes in a canvas. */
export function frameIn(width, height) {
  const room = [width - MARGIN.left - MARGIN.right, height - MARGIN.top - MARGIN.bottom];
  const side = Math.max(32, Math.floor(Math.min(...room)));
  const [left, top] = [MARGIN.left + (room[0] - side) / 2, MARGIN.top + (room[1] - side) / 2];
  return { left: Math.round(left), top: Math.round(top), side };
}

/** Draw the scene. With `aiming`, a cross marks the centre, which the Enter key picks. */
export function drawFigure({ pen, width, height }, { menu, view, picture, picked }, aiming = false) {
  const frame = frameIn(width, height);
  const { left, top, side } = frame;
  const at = (x, y) => [left + x * side, top + (1 - y) * side];
  pen.fillStyle = INK.back;
  pen.fillRect(0, 0, width, height);
  const shown = picture?.scale && picture.shows(view);

  pen.save();
  pen.beginPath();
  pen.rect(left, top, side, side);
  pen.clip();
  if (shown) {
    const [x0, y0, x1, y1] = picture.placeIn(view);
    pen.imageSmoothingEnabled = (x1 - x0) * side * pen.getTransform().a < 2 * picture.view.size;
    pen.imageSmoothingQuality = "high";
    pen.drawImage(picture.painted(), ...at(x0, y1), (x1 - x0) * side, (y1 - y0) * side);
    picture.scale.attractors.forEach(({ state, colour }, number) => {
      const [across, up] = [view.x, view.y].map((axis) => sharesOf(menu, axis, new Map(state)));
      for (const x of across) for (const y of up) drawNumber(pen, at(x, y), number, colour);
    });
  }
  for (const [ink, lineWidth] of aiming ? [["#000", 3], ["#fff", 1]] : []) {
    const [x, y] = at(0.5, 0.5);
    stroke(pen, [[x - 6, y], [x + 6, y], [NaN, NaN], [x, y - 6], [x, y + 6]], ink, lineWidth);
  }
  if (picked) {
    const centre = at(shareOf(view.x, picked.at[0]), shareOf(view.y, picked.at[1]));
    for (const [strokeStyle, lineWidth] of [["#000", 4], ["#fff", 2]]) {
      pen.beginPath();
      pen.arc(...centre, 7, 0, 2 * Math.PI);
      Object.assign(pen, { strokeStyle, lineWidth }).stroke();
    }
  }
  pen.restore();
  Object.assign(pen, { strokeStyle: INK.line, lineWidth: 1 });
  pen.strokeRect(left - 0.5, top - 0.5, side + 1, side + 1);

  [view.x, view.y].forEach((axis, upward) => {
    const { label, kind } = menu.quantities.get(axis[0]);
    const most = Math.max(4, side / 80);
    const { offset, marks } = ticks(axis[1], axis[2], most, { angle: kind === "angle" });
    for (const [value, text] of marks) {
      const [x, y] = upward ? at(0, shareOf(axis, value)) : at(shareOf(axis, value), 0);
      stroke(pen, [[x, y], upward ? [x - 4, y] : [x, y + 4]], INK.faint);
      if (upward) write(pen, text, x - 8, y, { align: "right", most: 48 });
      else write(pen, text, x, y + 15);
    }
    const place = upward ? [left - 65, top + side / 2] : [left + side / 2, top + side + 37];
    const style = { colour: INK.text, size: 13, upward, most: upward ? side + 2 * MARGIN.top : side + 2 * MARGIN.left };
    write(pen, lessOffset(label, offset), ...place, style);
  });
  if (shown) {
    drawColourBar(pen, frame, picture, menu.measures.get(view.measure));
    drawKey(pen, frame, picture);
  }
}

/** Return where an attractor's state lies along an axis: for an angle, in each turn nearby. */
function sharesOf(menu, axis, state) {
  if (!state.has(axis[0])) return [];
  const turns = menu.quantities.get(axis[0]).kind === "angle" ? [-2, -1, 0, 1, 2] : [0];
  return turns.map((turn) => shareOf(axis, state.get(axis[0]) + 2 * Math.PI * turn));
}

function colour({ palette }, index) {
  const [red, green, blue] = new Uint8Array(palette.buffer, 4 * index, 3);
  return `rgb(${red} ${green} ${blue})`;
}

function drawColourBar(pen, frame, picture, label) {
  const { kind, low, high, log, levels } = picture.scale;
  const [x, top, length] = [frame.left + frame.side + BAR.gap, frame.top + 14, frame.side - 28];
  for (let k = 0; k < length; k++) {
    pen.fillStyle = colour(picture.scale, Math.floor((1 - (k + 0.5) / length) * levels));
    pen.fillRect(x, top + k, BAR.width, Math.min(2, length - k));
  }
  // A point at an end says that some values lie beyond it.
  const ends = [[picture.seen.above, levels - 1, top, -12], [picture.seen.below, 0, top + length, 12]];
  for (const [, index, y, way] of ends.filter(([beyond]) => beyond)) {
    pen.fillStyle = colour(picture.scale, index);
    pen.fill(new Path2D(`M ${x} ${y} h ${BAR.width} l ${-BAR.width / 2} ${way} z`));
  }
  const style = { angle: kind === "angle", whole: kind === "basin" };
  const most = Math.max(3, length / 70);
  const { offset, marks } = log ? logTicks(low, high, most) : ticks(low, high, most, style);
  for (const [value, text] of marks) {
    const y = top + (1 - (log ? picture.place(value) : (value - low) / (high - low))) * length;
    stroke(pen, [[x + BAR.width, y], [x + BAR.width + 4, y]], INK.faint);
    write(pen, text, x + BAR.width + 7, y, { align: "left", most: 44 });
  }
  const upward = { colour: INK.text, size: 13, upward: true, most: frame.side + 2 * MARGIN.top };
  write(pen, lessOffset(label, offset), x + 76, top + length / 2, upward);
}

function drawKey(pen, { left, top, side }, { scale, seen }) {
  let x = left + side;
  for (const [index, text] of scale.keys.filter(([index]) => seen.marks.has(index))) {
    x -= write(pen, text, x, top - 16, { align: "right" }) + 16;
    drawSwatch(pen, x, top - 16, colour(scale, index));
    x -= 14;
  }
}

export function drawSwatch(pen, x, y, fillStyle) {
  Object.assign(pen, { fillStyle, strokeStyle: INK.faint, lineWidth: 1 });
  pen.fillRect(x, y - 5, 10, 10);
  pen.strokeRect(x, y - 5, 10, 10);
}
