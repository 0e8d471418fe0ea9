// Two motions at one time: the mechanism if the system can be drawn, and else its path.
// Only computed frames are drawn, since a straight line between two would shorten a link.

import { INK, SERIES, cleared, drawNumber, extent, stroke, write } from "./drawing.js";
import { floats } from "./requests.js";

const TRAIL = 40; // frames
const COILS = 12;
const PADDING = 22;

/** Return the function that draws a motion at a time. */
export function swingOf(canvas, motion) {
  const drawn = motion.runs.every((run) => run.drawing);
  const tracks = motion.runs.map((run) => (drawn ? mechanism(run) : path(run)));
  const rests = motion.rests.map((rest) => ({ ...rest, at: floats(rest.at) }));
  const seen = [...tracks.flatMap((x) => [x.joints, x.springs]), ...rests.map((x) => x.at)];
  const ranges = [0, 1].map((axis) => extent(seen.map((a) => a.filter((_, k) => k % 2 === axis))));
  const labels = motion.coords.length > 1 ? motion.coords : [...motion.coords, ...motion.rates];
  const last = motion.runs[0].q[0].length - 1;

  return (time) => {
    const { pen, width, height } = cleared(canvas);
    let scales = [width, height].map(
      (room, k) => (room - 2 * PADDING) / (ranges[k][1] - ranges[k][0] || 1e-300),
    );
    if (drawn) scales = scales.map(() => Math.min(...scales));
    const onScreen = (x, y) => [
      width / 2 + (x - (ranges[0][0] + ranges[0][1]) / 2) * scales[0],
      height / 2 - (y - (ranges[1][0] + ranges[1][1]) / 2) * scales[1],
    ];
    if (!drawn) {
      write(pen, labels[0], width / 2, height - 10, { most: width });
      write(pen, labels[1], 10, height / 2, { upward: true, most: height });
    }
    const frame = Math.round((time / motion.horizon) * last);
    for (const { at, number, colour } of rests) drawNumber(pen, onScreen(...at), number, colour);
    for (const k of [1, 0]) {
      drawTrack(pen, tracks[k], frame, onScreen, [SERIES[0], INK.text][k], k ? 0.55 : 1);
    }
    if (motion.flip !== null && time >= motion.flip) {
      write(pen, "flipped", width - 8, 12, { align: "right", colour: INK.mark });
    }
  };
}

function mechanism({ drawing }) {
  const { frames } = drawing;
  return { frames, joints: floats(drawing.joints), springs: floats(drawing.springs), trail: TRAIL };
}

function path({ q, v }) {
  const [across, up] = [q[0], q[1] ?? v[0]];
  const joints = Float32Array.from({ length: 2 * across.length }, (_, k) => (k % 2 ? up : across)[k >> 1]);
  return { frames: across.length, joints, springs: [], trail: Infinity };
}

function drawTrack(pen, { frames, joints, springs, trail }, wanted, onScreen, colour, alpha) {
  const frame = Math.min(wanted, frames - 1);
  const pointsAt = (array, k) => {
    const count = array.length / frames;
    const point = (_, i) => onScreen(array[k * count + 2 * i], array[k * count + 2 * i + 1]);
    return Array.from({ length: count / 2 }, point);
  };
  const [points, tips, count] = [pointsAt(joints, frame), [], joints.length / frames];
  for (let k = Math.max(0, frame - trail); k <= frame; k++) {
    tips.push(onScreen(joints[(k + 1) * count - 2], joints[(k + 1) * count - 1]));
  }
  stroke(pen, tips, colour, 1.2, alpha / 2);
  const ends = pointsAt(springs, frame);
  for (let k = 0; k < ends.length; k += 2) {
    stroke(pen, zigzag(ends[k], ends[k + 1]), colour, 1.5, alpha);
  }
  // A point that is joined to no other and does not move, such as a magnet, is scenery.
  const [first, final] = [pointsAt(joints, 0), pointsAt(joints, frames - 1)];
  const isGap = (i) => !Number.isFinite(points[i]?.[0]);
  const isFixed = (i) => i < points.length - 1 && `${first[i]}` === `${final[i]}`;
  const scenery = points.filter((_, i) => isGap(i - 1) && isGap(i + 1) && isFixed(i));
  pen.fillStyle = INK.faint;
  for (const [x, y] of scenery) pen.fillRect(x - 7, y - 3, 14, 6);
  stroke(pen, points, colour, 3, alpha);
  for (const [x, y] of points.filter((point) => !scenery.includes(point))) {
    stroke(pen, [[x, y], [x + 0.01, y]], colour, 10, alpha);
  }
}

function zigzag([x0, y0], [x1, y1]) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const length = Math.hypot(dx, dy) || 1;
  return Array.from({ length: COILS + 1 }, (_, k) => {
    const aside = k === 0 || k === COILS ? 0 : (k % 2 ? 5 : -5) / length;
    return [x0 + (dx * k) / COILS + aside * dy, y0 + (dy * k) / COILS - aside * dx];
  });
}
