// A view, as the server takes it: how it moves, and how its points are named.
// An axis is [name, low, high], and `values` is a list of [name, value]. A null horizon is the
// measure's own.

const WIDEST = 1000; // times the first range
const LEAST_ROUNDINGS = 2; // between two pixels; the server refuses fewer than one

export const span = ([, low, high]) => high - low;
export const along = (axis, share) => axis[1] + share * span(axis);
export const shareOf = (axis, value) => (value - axis[1]) / span(axis);

/** Return the axes magnified by `factor` about a point, given as shares of its sides. */
export function zoomed(view, quantities, factor, about) {
  const limits = [view.x, view.y].map((axis) => {
    const { low, high } = quantities.get(axis[0]);
    const size = Math.max(-axis[1], axis[2], (high - low) / 2);
    const narrowest = LEAST_ROUNDINGS * view.size * size * Number.EPSILON;
    return [span(axis) / (WIDEST * (high - low)), span(axis) / narrowest];
  });
  const least = Math.min(1, Math.max(...limits.map(([out]) => out)));
  const most = Math.max(1, Math.min(...limits.map(([, inward]) => inward)));
  factor = Math.min(Math.max(factor, least), most);
  const [x, y] = [view.x, view.y].map((axis, k) => {
    const width = span(axis) / factor;
    return placed(axis[0], along(axis, about[k]) - about[k] * width, width, quantities);
  });
  return { x, y };
}

/** Return the axes moved by shares of the sides: in whole pixels, so that they can be kept. */
export function panned(view, quantities, by) {
  const [x, y] = [view.x, view.y].map((axis, k) => {
    const low = along(axis, Math.round(by[k] * view.size) / view.size);
    return placed(axis[0], low, span(axis), quantities);
  });
  return { x, y };
}

function placed(name, low, width, quantities) {
  if (quantities.get(name).sign) low = Math.max(low, 0);
  return [name, low, low + width];
}

/** Return the centre of the pixel at a point that is given as shares of the sides. */
export function pixelAt(view, shares) {
  const centre = (share) => (Math.floor(share * view.size) + 0.5) / view.size;
  return [along(view.x, centre(shares[0])), along(view.y, centre(shares[1]))];
}

/** Name a start with every digit, since in chaos a rounded one has another motion. */
export const describe = ({ x, y }, at) => `${x[0]} = ${at[0]}, ${y[0]} = ${at[1]}`;
