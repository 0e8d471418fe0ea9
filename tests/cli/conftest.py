import shlex

import pytest

from jaxpend.cli import main

MODEL = """
import jaxpend as jp
print("chatter")
spring = jp.System(lambda q, v, t, p: v[0] ** 2 / 2 - p["k"] * q[0] ** 2 / 2, ("x",), {"k": 1})
"""


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "broken.py").write_text("import jaxpend\nprint(nothing)")

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return (stop.value.code, *capsys.readouterr())

    return run
