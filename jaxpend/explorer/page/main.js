// The page: one view, and everything that shows or changes it.

import { buildControls, byId } from "./controls.js";
import { cleared } from "./drawing.js";
import { drawFigure, saveFigure } from "./figure.js";
import { CENTRE, watchGestures } from "./gestures.js";
import { Loader, notify } from "./loader.js";
import { Player, describe } from "./player.js";
import { ask } from "./requests.js";
import { fromLink, panned, pixelAt, toLink, zoomed } from "./view.js";

const SETTLE = 200; // ms after the last change, when the link and the motion follow it

const menu = await ask("menu").catch((error) => {
  notify("error", error.message);
  throw error;
});
menu.quantities = new Map(menu.quantities.map((quantity) => [quantity.name, quantity]));
menu.measures = new Map(menu.measures);
byId("name").textContent = menu.name;
document.title = `${menu.name} · jaxpend`;

const scene = { menu, view: menu.home, picture: null, picked: null };
const loader = new Loader(scene, redraw);
const player = new Player();
const showControls = buildControls(menu, () => scene.view, change);
let [frame, hovered, settling, played] = [];

function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = null;
    drawFigure(cleared(byId("map")), scene);
    const { view, picture } = scene;
    const reading = hovered && picture?.view === view && picture.read(hovered);
    const parts = [reading, hovered && describe(view, pixelAt(view, hovered))];
    byId("readout").textContent = parts.filter(Boolean).join(" at ");
  });
}

function change(changes) {
  const [old, view] = [scene.view, { ...scene.view, ...changes }];
  if (view.x[0] !== old.x[0] || view.y[0] !== old.y[0]) scene.picked = null;
  scene.view = view;
  notify("error", "");
  showControls(view);
  loader.refresh();
  redraw();
  clearTimeout(settling);
  settling = setTimeout(settle, SETTLE);
}

function settle() {
  const { view, picked } = scene;
  history.replaceState(null, "", toLink(view, picked));
  const wanted = JSON.stringify([picked, view.horizon, view.values]);
  if (wanted !== played) player.show(view, picked);
  played = wanted;
}

async function followLink() {
  const { view, picked } = fromLink(location.hash);
  try {
    // The link's own values come last, and so count.
    const wanted = { ...menu.home, ...view, values: [...menu.home.values, ...view.values] };
    change(await ask("view", { view: wanted }));
    scene.picked = picked;
  } catch (error) {
    change(menu.home);
    notify("error", `This link does not fit ${menu.name}, so the first view is shown. ${error.message}`);
  }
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
    [scene.picked, played] = [pixelAt(scene.view, point), null];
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
    change(menu.home);
  },
  save: () => saveFigure(scene),
  "copy-link": () => copy("link", new URL(toLink(scene.view, scene.picked), location).href),
  "copy-command": () => copy("command that makes this map at full size", loader.command),
};
for (const [id, press] of Object.entries(buttons)) byId(id).addEventListener("click", press);
new ResizeObserver(redraw).observe(byId("stage"));
window.addEventListener("hashchange", followLink);
followLink();
