// The mouse, fingers and keys on the map. Points are shares of its sides, counted from lower left.

import { commitTyping } from "./controls.js";
import { frameIn } from "./figure.js";

const SLACK = 4; // screen pixels that a click may move
const WHEEL = 400; // of scrolling, to zoom by e
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
export const CENTRE = [0.5, 0.5];

/** `on` has `view()`, `pan(from, by)`, `zoom(factor, about)`, `pick(point)` and `hover(point)`. */
export function watchGestures(canvas, on) {
  const pointers = new Map();
  let grip = null; // where a drag began, and on which view

  function pointOf({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    const { left, top, side } = frameIn(box.width, box.height);
    return [(clientX - box.left - left) / side, 1 - (clientY - box.top - top) / side];
  }
  const inside = (point) => point.every((share) => share >= 0 && share < 1);
  const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !inside(pointOf(event))) return;
    commitTyping();
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    grip = pointers.size === 1 ? { event, view: on.view(), moved: false } : null;
  });

  canvas.addEventListener("pointermove", (event) => {
    const [before, point] = [pointers.get(event.pointerId), pointOf(event)];
    if (before) pointers.set(event.pointerId, event);
    if (before && pointers.size === 2) {
      const other = [...pointers.values()].find((x) => x !== event);
      on.zoom((apart(event, other) + 1) / (apart(before, other) + 1), pointOf(other));
    } else if (before && grip && (grip.moved ||= apart(event, grip.event) > SLACK)) {
      on.pan(grip.view, pointOf(grip.event).map((share, k) => share - point[k]));
    }
    on.hover(inside(point) ? point : null);
  });

  for (const type of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(type, (event) => {
      if (type === "pointerup" && grip && !grip.moved) on.pick(pointOf(grip.event));
      pointers.delete(event.pointerId);
      grip = null;
    });
  }
  canvas.addEventListener("pointerleave", () => on.hover(null));

  function wheel(event) {
    if (!inside(pointOf(event)) || grip) return;
    event.preventDefault();
    commitTyping();
    // A wheel may count in lines, and a pinch on a touchpad comes as a short scroll with Ctrl.
    const distance = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 4 : 1);
    on.zoom(Math.exp(-distance / WHEEL), pointOf(event));
  }
  canvas.addEventListener("wheel", wheel, { passive: false });

  canvas.addEventListener("keydown", (event) => {
    const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) on.pan(on.view(), ARROWS[event.key].map((way) => way / 8));
    else if (factor) on.zoom(factor, CENTRE);
    else if (event.key === "Enter") on.pick(CENTRE);
    else return;
    event.preventDefault();
  });
}
