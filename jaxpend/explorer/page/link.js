// A view and its pick as the fragment of an address, and back.

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const MOST_QUOTED = 200; // characters of a link's own text

/**
 * Return the address bar's fragment, which holds only what was changed on the page. A reload then
 * follows an edited model or other options. A `shared` link holds the whole view, and every
 * parameter that is not the model's own.
 */
export function toLink(menu, view, picked, shared = false) {
  const { home, quantities } = menu;
  const parts = new URLSearchParams();
  if (shared || picked || !same([view.x, view.y], [home.x, home.y])) {
    for (const key of "xy") parts.set(key, view[key].join(":"));
  }
  for (const key of ["measure", "horizon", "size"]) {
    if (shared || view[key] !== home[key]) parts.set(key, view[key] ?? "auto");
  }
  for (const [name, value] of view.values) {
    const { kind, usual, value: first } = quantities.get(name);
    const held = shared && (kind !== "parameter" || value !== usual);
    if (held || value !== first) parts.append("set", `${name}:${value}`);
  }
  if (picked) parts.set("pick", picked.at.join(":"));
  for (const key of ["pixel", "tol"]) if (picked?.[key]) parts.set(key, picked[key]);
  parts.set("system", menu.source);
  parts.set("model", digest(menu, view));
  return `#${parts}`.replaceAll("%3A", ":");
}

/** Return the parts of a view that a link gives, which the server is to check, and the rest. */
export function fromLink(link) {
  const parts = new URLSearchParams(link.slice(1));
  const number = (text) => (text.trim() && Number.isFinite(Number(text)) ? Number(text) : text);
  const named = (text, count) => {
    const words = text.split(":");
    return [words.slice(0, -count).join(":"), ...words.slice(-count).map(number)];
  };
  const own = ["set", "pick", "pixel", "tol", "system", "model"];
  const view = { values: parts.getAll("set").map((text) => named(text, 1)) };
  for (const [key, text] of parts) {
    if (key === "x" || key === "y") view[key] = named(text, 2);
    else if (key === "measure") view[key] = text;
    else if (!own.includes(key)) view[key] = text === "auto" ? null : number(text);
  }
  const at = parts.get("pick")?.split(":").map(number);
  const [pixel, tol] = ["pixel", "tol"].map((key) => Number(parts.get(key)) || undefined);
  const picked = at?.length === 2 && at.every(Number.isFinite) ? { at, pixel, tol } : null;
  return { view, picked, system: parts.get("system"), model: parts.get("model") };
}

/** Say why the view that a link has given may not be the one that it was made on. */
export function doubtOf(menu, view, { system, model }, whole) {
  if (system && system !== menu.source) {
    const made = system.slice(0, MOST_QUOTED);
    return `This link was made for “${made}”, but the map is of “${menu.source}”.`;
  }
  if (!whole || !model || model === digest(menu, view)) return "";
  return "The model has changed since this link was made. The map is of the model as it is now.";
}

/** Return a checksum (FNV-1a) of the model's file and of the parameters. */
function digest(menu, view) {
  const values = view.values.filter(([name]) => menu.quantities.get(name).kind === "parameter");
  let sum = 0x811c9dc5;
  for (const byte of new TextEncoder().encode(JSON.stringify([menu.digest, values]))) {
    sum = Math.imul(sum ^ byte, 0x01000193);
  }
  return (sum >>> 0).toString(36);
}
