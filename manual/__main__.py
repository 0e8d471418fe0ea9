"""Make the manual's generated parts anew: `python -m manual [NAME ...]`.

A name is that of a page that is run, such as `gallery`, or `api`, or `samples`. Without any it
makes all but the samples.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib

from manual import DOCS, api, notebooks, running, samples


def refresh(page: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cells = running.run(page, Path(folder))
        for output in (x for cell in cells for x in cell.outputs if x.kind == "picture"):
            shutil.copy(Path(folder, output.content), page.parent)
    page.write_text(text := "".join(cell.markdown() for cell in cells), encoding="utf-8")
    if page in running.TUTORIALS:
        page.with_suffix(".ipynb").write_text(notebooks.notebook(text), encoding="utf-8")


def main() -> None:
    pages = {page.stem: page for page in running.PAGES}
    if unknown := {*sys.argv[1:]} - {*pages, "api", "samples"}:
        sys.exit(f"There is no {min(unknown)}. Name some of: {', '.join(pages)}, api, samples.")
    matplotlib.use("Agg")
    for name in sys.argv[1:] or [*pages, "api"]:
        print(name, flush=True)
        if name == "samples":
            samples.write(DOCS / "tutorials")
        elif name == "api":
            for path, text in api.pages().items():
                path.write_text(text, encoding="utf-8")
        else:
            refresh(pages[name])


main()
