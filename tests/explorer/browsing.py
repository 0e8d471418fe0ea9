"""What a user does on the explorer's page, and reads from it."""

import re
from urllib.parse import parse_qs, urlsplit

import numpy as np
from playwright.sync_api import expect

PATIENCE = 60_000  # ms; only a failure waits that long
expect.set_options(timeout=PATIENCE)

# Notes each line and each text that is drawn on a canvas.
_WATCH = """() => {
  const pen = CanvasRenderingContext2D.prototype;
  let path;
  window.strokes = [];
  window.texts = [];
  const after = (name, note) => {
    const own = pen[name];
    pen[name] = function (...given) { own.apply(this, given); note.apply(this, given); };
  };
  after("beginPath", () => (path = []));
  for (const name of ["moveTo", "lineTo"]) after(name, (x, y) => path.push([x, y]));
  after("stroke", function () { strokes.push([this.canvas.id, this.lineWidth, path]); });
  after("fillText", function (text) {
    const { a, e } = this.getTransform();
    const right = (e + (this.textAlign === "left" ? a * this.measureText(text).width : 0));
    texts.push([this.canvas.id, text, right <= this.canvas.width]);
  });
}"""


def finish(page):
    expect(page.locator("#map")).to_have_attribute("data-state", "done")


def visit(page, address):
    page.goto("about:blank")
    page.goto(address)
    finish(page)
    return page


def reload(page, holding):
    """Reload, once the address has caught up with the page and matches this pattern."""
    expect(page).to_have_url(re.compile(holding))
    page.reload()
    finish(page)


def box(page, name):
    return page.get_by_role("spinbutton", name=f"{name} as a number", exact=True)


def type_in(page, name, text):
    box(page, name).click()
    page.keyboard.press("Control+a")
    page.keyboard.type(text)


def enter(page, name, text):
    type_in(page, name, text)
    page.keyboard.press("Enter")


def copied(page, button):
    page.click(button)
    return closed_dialog(page)


def closed_dialog(page):
    expect(page.locator("#copied")).to_be_visible()  # a closed dialog keeps its last title
    expect(page.locator("#copied-title")).to_contain_text("Copied")
    text = page.input_value("#copied-text")
    if page.context.browser.browser_type.name == "chromium":  # Firefox asks before it lets us read
        assert page.evaluate("navigator.clipboard.readText()") == text
    page.keyboard.press("Escape")
    return text


def linked(page):
    return parse_qs(urlsplit(copied(page, "#copy-link")).fragment)


def ends(link, axis):
    return np.array(link[axis][0].rsplit(":", 2)[1:], float)


def middle(page, element="#map"):
    place = page.locator(element).bounding_box()
    return round(place["x"] + place["width"] / 2), round(place["y"] + place["height"] / 2)


def next_frame(page):
    page.evaluate("new Promise(requestAnimationFrame)")


def drawn(page, canvas):
    next_frame(page)
    return page.locator(canvas).evaluate("canvas => canvas.toDataURL()")


def watch_canvases(page):
    page.evaluate(_WATCH)


def written(page, canvas):
    """Return the texts on a canvas since the last call. A saved picture's has no name."""
    next_frame(page)
    texts = [x for x in page.evaluate("texts") if x[0] == canvas]
    page.evaluate("canvas => { texts = texts.filter((x) => x[0] !== canvas); }", canvas)
    assert all(fits for _, _, fits in texts)
    return [text for _, text, _ in texts]
