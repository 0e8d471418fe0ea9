// The page: one view, and everything that shows or changes it.

import { buildControls, byId } from "./controls.js";
import { brief, cleared } from "./drawing.js";
import { drawFigure } from "./figure.js";
import { CENTRE, watchGestures } from "./gestures.js";
import { doubtOf, fromLink, toLink } from "./link.js";
import { Loader, notify } from "./loader.js";
import { Player } from "./player.js";
import { ask } from "./requests.js";
import { watchSaving } from "./saving.js";
import { describe, panned, pixelAt, span, zoomed } from "./view.js";

const SETTLE = 200; // ms after the last change, when the link and the motion follow it
const LONGEST_NUMBER = -Math.PI / 100;

const menu = await ask("menu").catch((error) => {
  notify("error", error.message);
  throw error;
});
menu.quantities = new Map(menu.quantities.map((quantity) => [quantity.name, quantity]));
menu.measures = new Map(menu.measures);
byId("name").textContent = menu.name;
document.title = `${menu.name} · jaxpend`;

// A pick is {at, pixel, tol}: its start, and the neighbour's distance and the tolerance there.
const scene = { menu, view: menu.home, picture: null, picked: null };
const controls = buildControls(menu, () => scene.view, change);
const loader = new Loader(scene, redraw, controls.showHorizon);
const player = new Player(menu, showLink);
const hurrySaving = watchSaving(scene, loader);
let [frame, hovered, settling, played] = [];

const sampleAt = (point) => scene.picture?.view === scene.view && scene.picture.read(point);

function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = null;
    drawFigure(cleared(byId("map")), scene, byId("map").matches(":focus-visible"));
    byId("readout").textContent = hovered ? readout(hovered) : "";
  });
}

function readout(point) {
  const { view, picture } = scene;
  const sample = sampleAt(point);
  if (!sample) return describe(view, pixelAt(view, point));
  const remarks = [!sample.fine && "coarse", sample.tol !== picture.tol && `tol ${brief(sample.tol)}`];
  return [`${sample.text} at ${describe(view, sample.at)}`, ...remarks].filter(Boolean).join(" · ");
}

function change(changes) {
  hurrySaving();
  const [old, view] = [scene.view, { ...scene.view, ...changes }];
  if (view.x[0] !== old.x[0] || view.y[0] !== old.y[0]) scene.picked = null;
  scene.view = view;
  notify("error", "");
  notify("doubt", "");
  controls.show(view);
  // The readout keeps the room for a long one, so that the map stays still under the pointer.
  const longest = describe(view, [LONGEST_NUMBER, LONGEST_NUMBER]);
  byId("readout").parentNode.dataset.room = `no flip in 1000 s at ${longest} · coarse`;
  loader.refresh();
  redraw();
  clearTimeout(settling);
  settling = setTimeout(settle, SETTLE);
}

function showLink() {
  history.replaceState(null, "", toLink(menu, scene.view, scene.picked));
}

function settle() {
  const { view, picked } = scene;
  showLink();
  const wanted = JSON.stringify([picked?.at, view.measure, view.horizon, view.values]);
  if (wanted !== played) player.show(view, picked);
  played = wanted;
}

async function followLink() {
  const link = fromLink(location.hash);
  const { view, refusals } = await ask("view", { view: link.view }).catch((error) => {
    return { view: menu.home, refusals: [error.message] };
  });
  change(view);
  const sameAxes = ["x", "y"].every((key) => (link.view[key] ?? view[key])[0] === view[key][0]);
  [scene.picked, played] = [sameAxes ? link.picked : null, null];
  if (refusals.length) notify("error", `Part of this link is left out. ${refusals.slice(0, 3).join(" ")}`);
  notify("doubt", doubtOf(menu, view, link, !refusals.length));
}

async function copy(what, text) {
  const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
  byId("copied-title").textContent = copied ? `Copied the ${what}` : `Copy the ${what} from here`;
  byId("copied-text").value = text;
  byId("copied").showModal();
  if (!copied) byId("copied-text").select();
}

const zoom = (factor, about) => change(zoomed(scene.view, menu.quantities, factor, about));

function whole(key) {
  const [name] = scene.view[key];
  const { low, high } = menu.quantities.get(name);
  return [menu.home.x, menu.home.y].find((axis) => axis[0] === name) ?? [name, low, high];
}

watchGestures(byId("map"), {
  view: () => scene.view,
  zoom,
  pan: (from, by) => change(panned(from, menu.quantities, by)),
  pick: (point) => {
    const [{ view }, sample] = [scene, sampleAt(point)];
    const { at, tol } = sample?.fine ? sample : { at: pixelAt(view, point) };
    [scene.picked, played] = [{ at, pixel: span(view.x) / view.size, tol }, null];
    settle();
    redraw();
  },
  hover: (point) => {
    hovered = point;
    redraw();
  },
});

const buttons = {
  "zoom-in": () => zoom(2, CENTRE),
  "zoom-out": () => zoom(0.5, CENTRE),
  whole: () => change({ x: whole("x"), y: whole("y") }),
  reset: () => {
    scene.picked = null;
    controls.forget();
    change(menu.home);
  },
  "copy-link": () => copy("link", new URL(toLink(menu, scene.view, scene.picked, true), location).href),
  "copy-command": async () => {
    const known = await loader.reaches("computing", "refining", "done");
    if (known) copy("command that makes this map at full size", loader.command);
  },
  "copy-pixel": () => copy("command that computes this pixel", player.command),
};
for (const [id, press] of Object.entries(buttons)) byId(id).addEventListener("click", press);
for (const type of ["focus", "blur"]) byId("map").addEventListener(type, redraw);
new ResizeObserver(redraw).observe(byId("stage"));
window.addEventListener("hashchange", followLink);
followLink();
