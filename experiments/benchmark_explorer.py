"""Time the explorer in Chromium, from a gesture to the frame that first shows the new view.

The double pendulum's flip times over 10 s, 768 pixels a side, with the kernel compiled. Each zoom
doubles, toward a point of the fractal's edge. A gesture comes either when the view before is done,
or while it is still being refined, so that its work must be dropped.
"""

import shutil
import statistics
import subprocess
import sys
from typing import Any

from playwright.sync_api import sync_playwright

from experiments import command

NEAR_THE_EDGE = "#x=theta1:0.4:3.4&y=theta2:-0.1:2.9"
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
PATIENCE = 300_000  # ms
LINGER = 500  # ms that a view is refined before it is left

# Makes a gesture, and returns the seconds until a frame holds its first tile, and that tile's side.
TIMED = """async ([gesture, k]) => {
  const map = document.getElementById("map");
  const press = (key) => map.dispatchEvent(new KeyboardEvent("keydown", { key }));
  const slider = document.querySelector('[aria-label="m2"]');
  const answered = new Promise((resolve) => {
    const watcher = new MutationObserver(() => {
      if (map.dataset.state !== "refining") return;
      watcher.disconnect();
      resolve(document.getElementById("status").textContent.match(/\\d+/)[0]);
    });
    watcher.observe(map, { attributes: true });
  });
  const began = performance.now();
  if (gesture === "zoom") press("+");
  if (gesture === "pan") press(k % 2 ? "ArrowLeft" : "ArrowDown");
  if (gesture === "slider") {
    slider.value = 1.05 + k / 20;
    slider.dispatchEvent(new Event("input"));
  }
  const side = Number(await answered);
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return [(performance.now() - began) / 1000, side];
}"""


def finish(page: Any) -> float:
    """Wait for the view to be done, and return the seconds that took."""
    began = page.evaluate("performance.now()")
    page.wait_for_selector("#map[data-state=done]", timeout=PATIENCE)
    return (page.evaluate("performance.now()") - began) / 1000


def report(page: Any, address: str, gesture: str, count: int, busy: bool) -> None:
    page.goto("about:blank")
    page.goto(address + NEAR_THE_EDGE)
    page.wait_for_selector("#map:is([data-state=refining], [data-state=done])", timeout=PATIENCE)
    rows, rests = [], []
    for k in range(count):
        if busy:
            page.wait_for_timeout(LINGER)
        elif k == 0:
            finish(page)
        rows.append(page.evaluate(TIMED, [gesture, k]))
        rests += [] if busy else [rows[-1][0] + finish(page)]
    seconds, sides = zip(*rows, strict=True)
    print(
        f"{gesture:<7}{'refining' if busy else 'done':<10}{count:>6}"
        f"{statistics.median(seconds):>9.3f}{max(seconds):>9.3f}{min(sides):>12}"
        + (f"{statistics.median(rests):>10.1f}" if rests else ""),
        flush=True,
    )


def main() -> None:
    small = command.parser(__doc__).parse_args().small
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        command.unavailable("This benchmark needs chromium on PATH. Install it.")
    cases = [("zoom", 2, True), ("slider", 1, False)]
    if not small:
        cases = [("zoom", 24, True), ("pan", 8, True), ("slider", 8, True), ("zoom", 3, False)]
    explore = [sys.executable, "-m", "jaxpend", "explore", "double-pendulum", "--no-browser"]
    explore += ["--port", "0", "--size", "128" if small else "768"]
    with subprocess.Popen(explore, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = server.stdout.readline().split()[-1]
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
                page = browser.new_page(viewport={"width": 1440, "height": 900})
                print("       last view  views  median s  worst s  least side  whole, s")
                for case in cases:
                    report(page, address, *case)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
