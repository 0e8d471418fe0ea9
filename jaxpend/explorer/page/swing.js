// Two motions at one time: the mechanism if the system can be drawn, and else its path.

import { INK, SERIES, cleared, extent, stroke, write } from "./drawing.js";
import { floats } from "./requests.js";

const TRAIL = 40; // frames
const COILS = 12;
const PADDING = 22;

/** Return the function that draws a motion at a time. */
export function swingOf(canvas, motion) {
  const drawn = motion.runs.every((run) => run.drawing);
  const tracks = motion.runs.map((run) => (drawn ? mechanism(run) : path(run, motion.horizon)));
  const ranges = [0, 1].map((axis) =>
    extent(tracks.flatMap((x) => [x.joints, x.springs].map((a) => a.filter((_, k) => k % 2 === axis)))),
  );
  const labels = motion.coords.length > 1 ? motion.coords : [...motion.coords, ...motion.rates];

  return (time) => {
    const { pen, width, height } = cleared(canvas);
    let scales = [width, height].map(
      (room, k) => (room - 2 * PADDING) / (ranges[k][1] - ranges[k][0] || 1e-9),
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
    for (const k of [1, 0]) {
      drawTrack(pen, tracks[k], time, onScreen, [SERIES[0], INK.text][k], k ? 0.55 : 1);
    }
  };
}

function mechanism({ drawing }) {
  const { frames, end } = drawing;
  return { frames, end, joints: floats(drawing.joints), springs: floats(drawing.springs), trail: TRAIL };
}

function path({ q, v }, end) {
  const [across, up] = [q[0], q[1] ?? v[0]];
  const joints = Float32Array.from({ length: 2 * across.length }, (_, k) => (k % 2 ? up : across)[k >> 1]);
  return { frames: across.length, end, joints, springs: [], trail: Infinity };
}

function drawTrack(pen, { frames, end, joints, springs, trail }, time, onScreen, colour, alpha) {
  const frame = Math.min(time / end, 1) * (frames - 1);
  const pointsAt = (array, when) => {
    const [count, k] = [array.length / frames, Math.min(Math.floor(when), frames - 2)];
    const at = (i) => array[k * count + i] * (k + 1 - when) + array[(k + 1) * count + i] * (when - k);
    return Array.from({ length: count / 2 }, (_, i) => onScreen(at(2 * i), at(2 * i + 1)));
  };
  const [points, tips] = [pointsAt(joints, frame), []];
  for (let k = Math.max(0, Math.ceil(frame - trail)); k < frame; k++) {
    tips.push(pointsAt(joints, k).at(-1));
  }
  stroke(pen, [...tips, points.at(-1)], colour, 1.2, alpha / 2);
  const ends = pointsAt(springs, frame);
  for (let k = 0; k < ends.length; k += 2) {
    stroke(pen, zigzag(ends[k], ends[k + 1]), colour, 1.5, alpha);
  }
  stroke(pen, points, colour, 3, alpha);
  for (const [x, y] of points) stroke(pen, [[x, y], [x + 0.01, y]], colour, 10, alpha);
}

function zigzag([x0, y0], [x1, y1]) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const length = Math.hypot(dx, dy) || 1;
  return Array.from({ length: COILS + 1 }, (_, k) => {
    const aside = k === 0 || k === COILS ? 0 : (k % 2 ? 5 : -5) / length;
    return [x0 + (dx * k) / COILS + aside * dy, y0 + (dy * k) / COILS - aside * dx];
  });
}
