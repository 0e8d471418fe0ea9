"""No option is dropped, no input is replaced, and no encoding ends in a traceback."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxpend as jp

SPRING = 'coordinates = ["x"]\nlagrangian = "x_dot^2/2 - k*x^2/2"\n[parameters]\nk = 40.0\n'


def test_repeated_lists_add_up(cli):
    line = "map double-pendulum --size 4 --horizon 1 --measure flip_time --measure flips --json"
    assert json.loads(cli(line)[1])["measures"] == ["flip_time", "flips"]
    line = "equations double-pendulum --actuated 1 --actuated 2 --json"
    assert json.loads(cli(line)[1])["inputs"] == ["tau1", "tau2"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate pendulum --q0 1 --q0 2", "--q0 is given 2 times"),
        ("map pendulum -x theta:0:1 --x theta:0:2", "--x is given 2 times"),
        ("map pendulum --verify --no-verify", "--verify/--no-verify is given"),
        ("demo --size 8 --size 9", "--size is given"),
        ("simulate pendulum --set l=1 --set l=2", "gives l two values"),
        ("simulate pendulum --q0 theta=1,theta=2", "gives theta two values"),
        ("simulate pendulum --v0 theta=1,theta_dot=2", "gives theta_dot two values"),
        ("swing-up cart-pole --duration 2 --bounds x=-1:1 --bounds x=-2:2", "gives x two"),
        ("map pendulum --y l:1:2 --set l=3", "l is an axis"),
        ("map double-pendulum --q0 theta2=1", "theta2 is an axis"),
        ("bifurcation driven-pendulum --parameter A:1:2 --set A=3", "A is an axis"),
        ("poincare henon-heiles --q0 0,0.1 --orbits 5", "--orbits spreads"),
        ("equations pendulum --format c -o e.tex", "would go unused"),
        ("equations pendulum --format c --json", "would go unused"),
        ("simulate m.toml:other", "holds one system"),
    ],
)
def test_an_option_that_would_be_dropped_is_refused(cli, line, message):
    status, _, err = cli(line)
    assert status == 2 and message in err


@pytest.mark.parametrize(
    "line",
    [
        "simulate m.toml --set k=77 -o m.toml",
        "simulate m.toml -o deep/../m.toml",
        "modes m.toml -o soft.toml",
        "lyapunov soft.toml -o hard.csv",
        "simulate '~/m.toml' -o m.toml",
        "fit m.toml '~/a.csv' --free k -o a.csv",
        "fit m.toml a.csv --free k -o m.toml",
        "equations loader.py -o loader.py",
        "equations loader.py -o model_name.py",
        "simulate loader.py -o m.toml",
    ],
)
def test_no_command_replaces_what_it_reads(cli, line, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delitem(sys.modules, "model_name", raising=False)
    files = {
        "m.toml": SPRING,
        "a.csv": "t,x\n0,1\n0.1,0.8\n",
        "model_name.py": "NAME = 'm.toml'",
        "loader.py": "import jaxpend, model_name\nsystem = jaxpend.load_model(model_name.NAME)",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    os.mkdir("deep")
    os.symlink("m.toml", "soft.toml")
    os.link("m.toml", "hard.csv")
    status, _, err = cli(line)
    assert status == 2 and "would overwrite" in err
    assert {name: Path(name).read_text() for name in files} == files


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_what_an_encoding_lacks_is_spelled_in_ascii(cli, encoding):
    def printed(job):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with contextlib.redirect_stdout(stream):
            job()
        return stream.buffer.getvalue().decode(encoding, "replace")

    t, pendulum = np.linspace(0, 1, 20), jp.systems.pendulum()
    np.savetxt("a.csv", np.c_[t, np.cos(t)], header="t (s) θ (rad)", encoding="utf-8")
    assert "theta <- " in printed(lambda: jp.read("a.csv", pendulum))
    assert "M q_ddot + C q_dot" in printed(lambda: print(jp.equations(pendulum)))
    assert "Equations of pendulum: M q" in printed(lambda: cli("equations pendulum"))
    assert "Hz" in printed(lambda: cli("modes pendulum"))
