"""Run the examples of each page of the manual, in order, in an empty folder."""

import itertools
import re
import shlex
import shutil
import tomllib
from decimal import Decimal
from pathlib import Path

import nbformat
import numpy as np
import pytest
import typer
from PIL import Image

import jaxpend as jp
from jaxpend import cli
from jaxpend.systems._catalogue import BUILT_IN
from manual import api, notebooks, running
from manual.cells import cells_of

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
REFERENCE = [page for page in [ROOT / "README.md", *MANUAL] if page not in running.PAGES]
BLOCK = re.compile(r"^```(python|sh|toml|xml)\n(.*?)^```", flags=re.S | re.M)
NUMBER = re.compile(r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")
# Lines whose numbers come from rounding, from chaos or from chance.
ERRATIC = re.compile(
    r"^\s*(steps|energy|errors|proof|replay|trust|search|motion|out of bounds)\b"
    r"|λ\d|\bbears\b|NUTS|from upright|largest \|multiplier|^\s+theta = |^\s*values\s+lyapunov"
)
CURE = "The page is out of date. Run make manual, and read what has changed."
MODEL_PY = """
import jax.numpy as jnp
import jaxpend as jp

system = jp.System(
    lambda q, v, t, p: v[0] ** 2 / 2 + p["k"] * jnp.cos(q[0]), "theta", {"k": 10}, angles="theta"
)
"""


def record(system, q0, path):
    jp.simulate(system, q0, t=np.linspace(0, 5, 251)).save(path)


def film(path):
    from experiments.rendering import Film

    Film(size=(160, 120), seconds=4, rate=20).save(path)


# Files that a page takes the reader to have.
READERS_FILES = {
    "model.py": lambda path: Path(path).write_text(MODEL_PY),
    "periods.csv": lambda path: Path(path).write_text("L (cm),10T (s)\n25,10\n50,14.2\n100,20.1\n"),
    "swing.csv": lambda path: record(jp.systems.pendulum(l=0.5, b=0.02), [1.0], path),
    "swing.mp4": film,
    "recording.csv": lambda path: record(jp.load_model("spring.toml"), [1.1, 0.5], path),
}


def examples(page):
    """Yield each example's language and text; of the shell's, each jaxpend command."""
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            yield from (("sh", line) for line in lines if line.startswith("jaxpend "))
        else:
            yield language, text


def run_command(line):
    arguments = shlex.split(line, comments=True)[1:]
    if arguments[0] == "explore" or "--scheduler" in arguments:
        # One serves until it is stopped and the other needs a cluster; each has its own tests.
        command = typer.main.get_command(cli.app).commands[arguments[0]]
        command.make_context(arguments[0], arguments[1:])
        return
    if arguments[0] in ("map", "demo"):
        arguments = shlex.split(re.sub(r" --size \S+", "", shlex.join(arguments)) + " --size 24")
    outputs = [Path(arguments[k + 1]) for k, flag in enumerate(arguments) if flag == "-o"]
    for name, write in READERS_FILES.items():
        if name in line and Path(name) not in outputs and not Path(name).exists():
            write(name)
    with pytest.raises(SystemExit) as stop:
        cli.main(arguments)
    assert stop.value.code == 0 and all(path.exists() for path in outputs), line


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in REFERENCE if any(examples(x))], ids=lambda x: x.name)
def test_the_examples_run_and_succeed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in examples(page):
        if language == "toml":
            named = re.match(r"# (\S+\.toml)", text)
            Path(named[1] if named else "spring.toml").write_text(text, encoding="utf-8")
        elif language == "xml":
            Path(text.split()[1]).write_text(text, encoding="utf-8")  # named in a comment
        elif language == "python":
            exec(compile(text, f"an example in {page.name}", "exec"), names)
        else:
            run_command(text)
    results = {name: x for name, x in names.items() if hasattr(x, "save") and hasattr(x, "ok")}
    assert not [name for name, result in results.items() if not np.all(result.ok)]


def numbers_and_words(text):
    numbers = [Decimal(x.replace(",", "")) for x in NUMBER.findall(text)]
    return numbers, NUMBER.sub("", text).split()


def disagreements(shown, printed):
    """Return the lines that differ by more than another processor's rounding explains."""
    found = []
    for a, b in itertools.zip_longest(shown.splitlines(), printed.splitlines(), fillvalue=""):
        (old, old_words), (new, new_words) = numbers_and_words(a), numbers_and_words(b)
        same = old_words == new_words and len(old) == len(new)
        if same and not ERRATIC.search(a):
            last_digits = (Decimal(1).scaleb(min(x.as_tuple().exponent, -1)) for x in old)
            same = all(
                abs(x - y) <= abs(x) / 20 + 2 * digit
                for x, y, digit in zip(old, new, last_digits, strict=True)
            )
        found += [(a, b)] * (not same)
    return found


def test_a_report_with_another_value_or_verdict_is_out_of_date():
    assert not disagreements("  l = 0.6204 ± 0.0001\n", "  l = 0.6205 ± 0.0002\n")
    assert disagreements("l = 0.62", "l = 0.72") and disagreements("verdict ok", "verdict not ok")
    assert disagreements("40 of 40 starts", "31 of 40 starts") and disagreements("a\nb", "a")


@pytest.mark.slow
@pytest.mark.parametrize("page", running.PAGES, ids=lambda x: x.name)
def test_a_page_shows_what_its_code_prints_and_draws(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    if '"cc ' in text and not shutil.which("cc"):
        pytest.skip("there is no C compiler on PATH")
    for old, new in zip(cells_of(text), running.run(page, tmp_path), strict=True):
        assert [x.kind for x in old.outputs] == [x.kind for x in new.outputs], CURE
        for shown, made in zip(old.outputs, new.outputs, strict=True):
            if shown.kind == "picture":
                # Only the broad shape, since a chaotic path or a random cloud differs in detail.
                a, b = (Image.open(x / shown.content).convert("L") for x in (page.parent, tmp_path))
                a, b = (np.asarray(x.resize((24, 16), Image.Resampling.BOX), float) for x in (a, b))
                assert np.corrcoef(a.flat, b.flat)[0, 1] > 0.6, f"{shown.content}: {CURE}"
            elif shown.kind == "math":
                assert shown.content == made.content, CURE
            else:
                assert not disagreements(shown.content, made.content), CURE
    monkeypatch.chdir(tmp_path)
    for command in (x for language, x in examples(page) if language == "sh"):
        run_command(command)


@pytest.mark.parametrize("page", running.TUTORIALS, ids=lambda x: x.name)
def test_a_tutorial_has_a_notebook_with_its_code(page):
    text, file = page.read_text(encoding="utf-8"), page.with_suffix(".ipynb")
    assert file.read_text(encoding="utf-8") == notebooks.notebook(text), CURE
    nbformat.validate(notebook := nbformat.read(file, 4))
    code = [x.source for x in notebook.cells if x.cell_type == "code" and x.source[0] != "%"]
    assert code == [x.strip() for language, x in examples(page) if language == "python"]


@pytest.mark.slow
def test_the_api_reference_is_that_of_the_docstrings_and_has_every_public_name():
    pages = api.pages()
    assert not [x.name for x in pages if x.read_text(encoding="utf-8") != pages[x]], CURE
    listed = set(re.findall(r"^\| \[`jp\.([\w.]+)`", pages[ROOT / "docs/api.md"], flags=re.M))
    public = {*jp.__all__, *(f"systems.{name}" for name in jp.systems.__all__)}
    assert listed == public - {"systems", "__version__"}


def test_the_gallery_draws_every_built_in_system():
    gallery = (ROOT / "docs/gallery.md").read_text(encoding="utf-8")
    assert not [x for x in BUILT_IN if f"systems.{x.replace('-', '_')}(" not in gallery]


def test_every_page_is_in_the_readme_and_in_the_menu_of_the_site():
    menu = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert set(re.findall(r"[\w/-]+\.md", str(menu))) == pages
    linked = set(re.findall(r"\(docs/([\w/-]+\.md)", readme))
    assert linked == {page for page in pages if not page.startswith("api/")}
