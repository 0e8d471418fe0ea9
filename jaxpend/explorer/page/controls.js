// The lists and sliders. Names come from a model file, so they are only ever set as text.

import { brief } from "./drawing.js";

const SHORTEST_HORIZON = 0.1; // on the slider; the box beside it takes any

export const byId = (id) => document.getElementById(id);
export const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Return an entry of a key: some text beside a colour. */
export function keyEntry(text, colour) {
  const entry = make("li", { textContent: text });
  entry.style.setProperty("--colour", colour);
  return entry;
}

/** Build the controls. Returns the functions that show a view and its horizon, and `forget`. */
export function buildControls(menu, current, change) {
  const quantities = [...menu.quantities.values()];
  const axes = quantities.map(({ name }) => [name, name]);
  const sizes = menu.sizes.map((size) => [size, `${size} × ${size}`]);
  const lastAxes = new Map(); // so that an axis comes back with the range that it had
  const remember = ({ x, y }) => lastAxes.set(x[0], x).set(y[0], y);
  list("measure", [...menu.measures], (measure) => change({ measure }));
  list("size", sizes, (size) => change({ size: Number(size) }));
  for (const [key, other] of ["xy", "yx"]) {
    list(key, axes, (name) => {
      const view = current();
      const { low, high } = menu.quantities.get(name);
      if (name === view[other][0]) change({ x: view.y, y: view.x });
      else change({ [key]: lastAxes.get(name) ?? [name, low, high] });
    });
  }

  const times = { name: "Horizon (s)", low: SHORTEST_HORIZON, high: menu.longest, log: true };
  const choose = (horizon) => change({ horizon });
  const showHorizon = slider("horizon", times, choose, () => choose(null));
  const sliders = quantities.map((quantity) => {
    const set = (value) => {
      const edited = (pair) => (pair[0] === quantity.name ? [pair[0], value] : pair);
      change({ values: current().values.map(edited) });
    };
    const section = quantity.kind === "parameter" ? "parameters" : "start";
    return slider(section, quantity, set, () => set(quantity.value));
  });

  function show(view) {
    remember(view);
    const chosen = { measure: view.measure, size: view.size, x: view.x[0], y: view.y[0] };
    for (const [id, value] of Object.entries(chosen)) byId(id).value = value;
    if (view.horizon !== null) showHorizon(view.horizon);
    view.values.forEach(([name, value], k) => {
      sliders[k](value, name === chosen.x || name === chosen.y);
    });
  }
  remember(menu.home);
  return { show, showHorizon, forget: () => lastAxes.clear() };
}

/** Take a number that has been typed but not entered. */
export function commitTyping() {
  if (document.activeElement.type === "number") document.activeElement.blur();
}

function list(id, entries, choose) {
  byId(id).append(...entries.map(([value, text]) => new Option(text, value)));
  byId(id).addEventListener("change", (event) => choose(event.target.value));
}

/** Add a slider with its box. Emptying the box calls `restore`. */
function slider(id, { name, label = name, low, high, log = false }, choose, restore) {
  const [to, from] = log ? [Math.log, Math.exp] : [Number, Number];
  const range = make("input", { type: "range", min: to(low), max: to(high), step: "any" });
  const box = make("input", { type: "number", step: "any" });
  range.ariaLabel = name;
  box.ariaLabel = `${name} as a number`;
  const row = make("div", { className: "slider" });
  row.append(make("label", { textContent: name, title: label }), range, box);
  byId(id).append(row);

  // A slider gives round numbers, which keeps links and commands short.
  const step = 10 ** Math.floor(Math.log10((high - low) / 100));
  const round = (x) => Number(log ? x.toPrecision(2) : (Math.round(x / step) * step).toPrecision(6));
  let shown;
  function write(value) {
    box.value = brief(value, 17).replaceAll("−", "-");
    box.style.setProperty("--digits", box.value.length);
    shown = value;
  }
  range.addEventListener("input", () => choose(round(from(range.valueAsNumber))));
  box.addEventListener("change", () => {
    const [typed, emptied] = [box.valueAsNumber, !box.value && !box.validity.badInput];
    write(Number.isFinite(typed) ? typed : shown);
    if (Number.isFinite(typed)) choose(typed);
    else if (emptied) restore();
  });
  return (value, hidden = false) => {
    row.hidden = hidden;
    if (value !== shown) write(value);
    if (round(from(range.valueAsNumber)) !== value) range.value = to(value);
  };
}
