"""Run each study at its small size, by the command that a reader would use."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from experiments.command import UNAVAILABLE

ROOT = Path(__file__).parents[1]
STUDIES = {
    ".".join(path.relative_to(ROOT / "experiments").with_suffix("").parts): source
    for path in sorted(ROOT.glob("experiments/**/*.py"))
    if '"__main__"' in (source := path.read_text(encoding="utf-8"))
    and not path.name.startswith("heyoka_")  # a benchmark runs these in the peer's environment
}
RUN_ELSEWHERE = {"fit_then_swing_up"}  # by test_measured_data.py, which has made its fit already


@pytest.mark.parametrize("name", [name for name in STUDIES if name not in RUN_ELSEWHERE])
def test_a_study_runs_at_its_small_size_and_prints_figures(name, tmp_path):
    assert "command.parser(" in STUDIES[name], "It would ignore --small, and run at full size."
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    if data := os.environ.get("JAXPEND_DATA"):
        environment["JAXPEND_DATA"] = str(Path(data).resolve())
    command = [sys.executable, "-m", f"experiments.{name}", "--small"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    if done.returncode == UNAVAILABLE:
        pytest.skip(done.stderr.strip().splitlines()[-1])
    assert done.returncode == 0, done.stderr
    assert re.search(r"\d", done.stdout) and not re.search(r"\bnan\b", done.stdout), done.stdout
    assert all((tmp_path / x).exists() for x in re.findall(r"^Saving (.*)", done.stderr, re.M))


def test_the_manual_lists_every_study_and_no_other():
    manual = (ROOT / "docs" / "experiments.md").read_text(encoding="utf-8")
    table = manual.split("| NAME |")[1].split("\n\n")[0]
    assert set(re.findall(r"^\| `([\w.]+)` \|", table, flags=re.M)) == set(STUDIES)
