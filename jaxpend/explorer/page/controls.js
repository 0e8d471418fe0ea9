// The lists and sliders. Names come from a model file, so they are only ever set as text.

const SHORTEST_HORIZON = 0.1; // on the slider; the box beside it takes any

export const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Build the controls, and return the function that makes them show a view. */
export function buildControls(menu, current, change) {
  const quantities = [...menu.quantities.values()];
  const axes = quantities.map(({ name }) => [name, name]);
  const sizes = menu.sizes.map((size) => [size, `${size} × ${size}`]);
  list("measure", [...menu.measures], (measure) => change({ measure }));
  list("size", sizes, (size) => change({ size: Number(size) }));
  for (const [key, other] of ["xy", "yx"]) {
    list(key, axes, (name) => {
      const view = current();
      const { low, high } = menu.quantities.get(name);
      if (name === view[other][0]) change({ x: view.y, y: view.x });
      else change({ [key]: [name, low, high] });
    });
  }

  const times = { name: "Horizon (s)", low: SHORTEST_HORIZON, high: menu.longest, log: true };
  const showHorizon = slider("horizon", times, (horizon) => change({ horizon }));
  const sliders = quantities.map((quantity) =>
    slider(quantity.kind === "parameter" ? "parameters" : "start", quantity, (value) => {
      const edited = (pair) => (pair[0] === quantity.name ? [pair[0], value] : pair);
      change({ values: current().values.map(edited) });
    }),
  );

  return (view) => {
    const chosen = { measure: view.measure, size: view.size, x: view.x[0], y: view.y[0] };
    for (const [id, value] of Object.entries(chosen)) byId(id).value = value;
    showHorizon(view.horizon);
    view.values.forEach(([name, value], k) => {
      sliders[k](value, name === chosen.x || name === chosen.y);
    });
  };
}

function list(id, entries, choose) {
  byId(id).append(...entries.map(([value, text]) => new Option(text, value)));
  byId(id).addEventListener("change", (event) => choose(event.target.value));
}

function slider(id, { name, label = name, low, high, log = false }, choose) {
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
  range.addEventListener("input", () => choose(round(from(range.valueAsNumber))));
  box.addEventListener("change", () => {
    if (Number.isFinite(box.valueAsNumber)) choose(box.valueAsNumber);
    else box.value = shown;
  });
  return (value, hidden = false) => {
    row.hidden = hidden;
    if (value === shown) return;
    box.value = shown = value;
    if (round(from(range.valueAsNumber)) !== value) range.value = to(value);
  };
}
