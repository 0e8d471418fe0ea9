// The button that saves the figure, with a caption that says what is needed to make it again.

import { byId, make } from "./controls.js";
import { INK, brief, cleared, wrapped, write } from "./drawing.js";
import { MARGIN, drawFigure, drawSwatch } from "./figure.js";

const LINE = 17; // pixels
const SWATCH = "MMM"; // about as wide as one of the key's, with its gaps

/** A click saves the view once it is done. Returns the function that saves it sooner. */
export function watchSaving(scene, loader) {
  const [button, label] = [byId("save"), byId("save").textContent];
  let pending = false;

  function end(saves) {
    [pending, button.textContent] = [false, label];
    if (saves) saveFigure(scene);
  }
  function hurry() {
    if (pending && scene.picture?.view === scene.view && scene.picture.begun) end(true);
  }
  button.addEventListener("click", async () => {
    if (pending) return hurry();
    [pending, button.textContent] = [true, "Save unfinished"];
    const done = await loader.reaches("done");
    if (pending) end(done);
  });
  return hurry;
}

/** Return the lines under the figure, each as its text and the colour that it explains. */
function caption({ menu, view, picture }) {
  const changed = (parameters) =>
    view.values
      .filter(([name, value]) => {
        const { kind, usual } = menu.quantities.get(name);
        const isAxis = name === view.x[0] || name === view.y[0];
        return (kind === "parameter") === parameters && value !== usual && !isAxis;
      })
      .map(([name, value]) => `${name} = ${brief(value, 17)}`);
  const [parameters, start] = [changed(true), changed(false)];
  return [
    ...picture.scale.attractors.map(({ words, colour }, k) => [`${k}: ${words}`, colour]),
    [[menu.source, ...parameters, `tol ${brief(picture.tol)}`].join(", ")],
    ...(start.length ? [[`Start: ${start.join(", ")}`]] : []),
  ];
}

/** Download the figure, with a whole number of pixels for each of the map's. */
function saveFigure(scene) {
  const { menu, view, picture } = scene;
  const side = view.size * Math.ceil(512 / view.size);
  const [width, height] = [side + MARGIN.left + MARGIN.right, side + MARGIN.top + MARGIN.bottom];
  const canvas = document.createElement("canvas");
  const lines = (text, room, size) => wrapped(canvas.getContext("2d"), text, room, size);
  const time = view.measure === "floquet" ? "one period" : `${brief(picture.horizon)} s`;
  const title = `${menu.name}, ${time}${picture.complete ? "" : ", unfinished"}`;
  // The key shares the line over the map, so a long title goes above that.
  picture.painted();
  const keys = picture.scale.keys.filter(([index]) => picture.seen.marks.has(index));
  const withKey = [title, ...keys.map(([, text]) => text)].join(SWATCH);
  const fits = lines(withKey, side, 14).length === 1;
  const titles = fits ? [title] : lines(title, side, 14);
  const above = fits ? 0 : LINE * titles.length;
  const notes = caption(scene).flatMap(([text, colour]) =>
    lines(text, side + MARGIN.right / 2, 12).map((line, k) => [line, colour, !k]),
  );

  const whole = above + height + LINE * (notes.length + 0.5);
  const { pen } = cleared(canvas, width, whole, 2);
  pen.fillStyle = INK.back;
  pen.fillRect(0, 0, width, whole);
  pen.translate(0, above);
  drawFigure({ pen, width, height }, { ...scene, picked: null });
  titles.forEach((line, k) => {
    const y = MARGIN.top - 16 - above + k * LINE;
    write(pen, line, MARGIN.left, y, { align: "left", colour: INK.text, size: 14 });
  });
  notes.forEach(([line, colour, first], k) => {
    const y = height + (k + 0.5) * LINE;
    if (colour && first) drawSwatch(pen, MARGIN.left, y, colour);
    write(pen, line, MARGIN.left + (colour ? 16 : 0), y, { align: "left" });
  });
  canvas.toBlob((file) => {
    const [href, download] = [URL.createObjectURL(file), `${menu.name} ${view.measure}.png`];
    make("a", { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}
