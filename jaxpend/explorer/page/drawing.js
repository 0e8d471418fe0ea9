// What the canvases share: their colours, their resolution and their ticks.

export const INK = { back: "#14161c", line: "#2e333f", text: "#e6e8ee", faint: "#9aa1b2", mark: "#ff6b7a" };
export const SERIES = ["#ffa45c", "#5cc8ff", "#8ee08e", "#e08ee0", "#ffe066", "#ff6b7a"];

/** Clear a canvas, and return its context with the width and the height to draw in. */
export function cleared(canvas, width = canvas.clientWidth, height = canvas.clientHeight, ratio) {
  ratio ??= window.devicePixelRatio;
  const pixels = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
  if (canvas.width !== pixels.width || canvas.height !== pixels.height) {
    Object.assign(canvas, pixels);
  }
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.lineJoin = pen.lineCap = "round";
  return { pen, width, height };
}

const font = (size) => `${size}px system-ui, sans-serif`;

/** Write text, and return its width. */
export function write(pen, text, x, y, style = {}) {
  const { align = "center", colour = INK.faint, size = 12, upward = false, most } = style;
  pen.save();
  Object.assign(pen, { textAlign: align, textBaseline: "middle", fillStyle: colour });
  pen.font = font(size);
  pen.translate(x, y);
  if (upward) pen.rotate(-Math.PI / 2);
  pen.fillText(text, 0, 0, most);
  const { width } = pen.measureText(text);
  pen.restore();
  return Math.min(width, most ?? width);
}

/** Return the lines of a text that fit a width. It breaks after a comma or a space where it can. */
export function wrapped(pen, text, width, size) {
  pen.font = font(size);
  const fits = (line) => pen.measureText(line).width <= width;
  const split = (part, [at, ...finer]) =>
    fits(part) || !at ? [part] : part.split(at).flatMap((piece) => split(piece, finer));
  const lines = [""];
  for (const piece of split(text, [/(?<=, )/, /(?<= )/, /(?:)/u])) {
    if (fits(lines.at(-1) + piece)) lines[lines.length - 1] += piece;
    else lines.push(piece);
  }
  return lines;
}

/** Draw an attractor's number on a disc of its colour. */
export function drawNumber(pen, [x, y], number, colour) {
  pen.beginPath();
  pen.arc(x, y, 8, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: "#fff", strokeStyle: colour, lineWidth: 3 }).fill();
  pen.stroke();
  write(pen, `${number}`, x, y + 0.5, { colour: "#000", size: 11 });
}

/** Join points, but not across one that is not finite. */
export function stroke(pen, points, colour, lineWidth = 1, alpha = 1) {
  pen.beginPath();
  let down = false;
  for (const [x, y] of points) {
    const finite = Number.isFinite(x + y);
    if (finite) pen[down ? "lineTo" : "moveTo"](x, y);
    down = finite;
  }
  Object.assign(pen, { strokeStyle: colour, lineWidth, globalAlpha: alpha }).stroke();
  pen.globalAlpha = 1;
}

/** Return the least and the greatest finite number in some arrays. */
export function extent(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const array of arrays) {
    for (const x of array) if (Number.isFinite(x)) [low, high] = [Math.min(low, x), Math.max(high, x)];
  }
  return low <= high ? [low, high] : [0, 1];
}

export function brief(number, digits = 6) {
  const rounded = Number(number.toPrecision(digits));
  const plain = rounded === 0 || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e5);
  return (plain ? `${rounded}` : rounded.toExponential()).replace("e+", "e").replaceAll("-", "−");
}

/** Return a number with the digits that tell it from one `step` away, and at least `least`. */
export function precise(number, step, least = 1) {
  const digits = Math.ceil(Math.log10(Math.abs(number) / step)) + 1 || 1;
  return brief(number, Math.min(Math.max(digits, least), 17));
}

const multiples = (low, high, step) =>
  Array.from(
    { length: Math.max(0, Math.floor(high / step + 1e-9) - Math.ceil(low / step - 1e-9) + 1) },
    (_, k) => (Math.ceil(low / step - 1e-9) + k) * step,
  );

/** Return at most `most` ticks as [value, text], counted from `offset` in a narrow range. */
export function ticks(low, high, most, { angle = false, whole = false } = {}) {
  const least = Math.max((high - low) / most, whole ? 1 : 0);
  if (angle && high - low > Math.PI) {
    const step = 2 ** Math.ceil(Math.log2(least / Math.PI));
    const text = (turns) => {
      const parts = [1, 2, 4, 8].find((n) => Number.isInteger(turns * n));
      const count = brief(turns * parts).replace(/^(−?)1$/, "$1");
      return turns ? `${count}π${parts > 1 ? `/${parts}` : ""}` : "0";
    };
    const turns = multiples(low / Math.PI, high / Math.PI, step);
    return { offset: 0, marks: turns.map((x) => [x * Math.PI, text(x)]) };
  }
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = decade * [1, 2, 5, 10].find((x) => x * decade >= least);
  const middle = (low + high) / 2;
  const narrow = step < 1e-4 * Math.abs(middle);
  const offset = narrow ? Number(precise(middle, 10 * step).replaceAll("−", "-")) : 0;
  const values = multiples(low - offset, high - offset, step);
  return { offset, marks: values.map((x) => [offset + x, brief(x)]) };
}

export function logTicks(low, high, most) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  if (to - from < 0.7) return ticks(low, high, most);
  const stride = Math.ceil((to - from) / most);
  const leading = 3 * (to - from) <= most ? [1, 2, 5] : [1];
  const values = multiples(from - 1, to, stride).flatMap((k) => leading.map((x) => x * 10 ** k));
  const shown = values.filter((x) => x >= low * 0.999 && x <= high * 1.001);
  return { offset: 0, marks: shown.map((x) => [x, brief(x)]) };
}

/** Return an axis's label, with the offset that its ticks count from. */
export const lessOffset = (label, offset) =>
  offset ? `${label} ${offset > 0 ? "−" : "+"} ${Math.abs(offset)}` : label;
