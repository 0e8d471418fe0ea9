"""Each export is run, and must give the system's own acceleration."""

import ctypes
import functools
import re
import shutil
import subprocess

import numpy as np
import pytest
import sympy
from sympy.parsing.mathematica import parse_mathematica

import jaxpend as jp
from tests.symbolic import cases

ODD = ("int", 'λ */ *) """ %$&_{\\input')
SYSTEMS = {
    "chain": lambda: cases.chain(4, c1=0, a1=0),
    "everything, with odd names": lambda: cases.user_system(range(len(cases.TERMS)), ODD),
    "no inputs or parameters": lambda: jp.System(
        lambda q, v, t, p: v[0] ** 2 - 1e12 * np.pi * q[0] ** 4, ("end",)
    ),
}
pytestmark = pytest.mark.parametrize("name", SYSTEMS)


@functools.cache
def case(name):
    system = SYSTEMS[name]()
    at = cases.states(system)
    return jp.equations(system), list(zip(*at, strict=True)), cases.accelerations(system, *at)


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"needs {program}")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


def test_numpy(name):
    (eq, states, expected), module = case(name), {}
    exec(eq.export("numpy"), module)
    assert_close([module["acceleration"](*state) for state in states], expected)
    for (q, v, u, t), a in zip(states, expected, strict=True):
        A, B, c = module["sdc"](q, v, t)
        assert_close(A @ np.r_[q, v] + B @ u + c, np.r_[v, a])


@needs("cc")
def test_c(name, tmp_path):
    eq, states, expected = case(name)
    eq.save(tmp_path / "a.c")
    flags = "-std=c99 -pedantic -Wall -Wextra -Werror -shared -fPIC a.c -o a.so -lm"
    subprocess.run(["cc", *flags.split()], cwd=tmp_path, check=True)
    library, found = ctypes.CDLL(str(tmp_path / "a.so")), np.zeros(np.shape(expected))
    p = ctypes.byref(ctypes.c_double.in_dll(library, "jp_params"))
    for (q, v, u, t), a in zip(states, found, strict=True):
        library.jp_acceleration(q.ctypes, v.ctypes, u.ctypes, ctypes.c_double(t), p, a.ctypes)
    assert_close(found, expected)


@needs("octave-cli")
def test_matlab(name, tmp_path):
    eq, states, expected = case(name)
    eq.save(tmp_path / "rig.m")
    calls = [
        f"q = {q.tolist()}'; v = {v.tolist()}'; u = reshape({u.tolist()}, [], 1);"
        f"[a, ~, ~, ~, ~, ~, A, B, c] = rig(q, v, u, {t}); printf('%.17g ', a, A*[q; v] + B*u + c);"
        for q, v, u, t in states
    ]
    out = subprocess.check_output(["octave-cli", "-qf", "--eval", "".join(calls)], cwd=tmp_path)
    rates = [v for _, v, _, _ in states]
    assert_close(np.array(out.split(), float), np.c_[expected, rates, expected].ravel())


def test_wolfram_as_sympy_parses_it(name):
    eq, states, expected = case(name)
    text = eq.export("wolfram")
    assert text.count("(*") == text.count("*)") == 3
    body = re.search(r"Module\[\{.*?\},\n(.*?)\n\];", text, re.S)[1].replace("$", "X")
    *steps, result = body.split(";\n")
    q, v, u, t = states[-1]
    given, known = {"q": q, "v": v, "p": list(eq.values.values())}, {sympy.Symbol("t"): t}

    def value(code):
        parsed = parse_mathematica(" ".join(code.split())).xreplace(known)
        parsed = parsed.replace(
            sympy.Function("Piecewise"),
            lambda cases, other: sympy.Piecewise(*map(tuple, cases), (other, True)),
        )
        return parsed.replace(sympy.Function("Sinc"), sympy.sinc).replace(
            sympy.Function("Abs"), abs
        )

    for step in steps:
        symbol, code = step.strip().split(" = ", 1)
        part = re.fullmatch(r"(\w)\[\[(\d+)\]\]", code)
        known[sympy.Symbol(symbol)] = (
            sympy.Float(given[part[1]][int(part[2]) - 1]) if part else value(code)
        )
    M, C, K, F, r, q0 = (np.array(x, float) for x in value(result.replace("{}", "{0}")))
    assert_close(np.linalg.solve(M, F[:, : len(u)] @ u - C @ v - K @ (q - q0) - r), expected[-1])


@needs("pdflatex")
def test_latex(name, tmp_path):
    eq = case(name)[0]
    eq.save(tmp_path / "a.tex")
    command = [
        "pdflatex",
        "-halt-on-error",
        "-no-shell-escape",
        "-interaction=nonstopmode",
        "a.tex",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]
    assert "\\input" not in eq.export("latex") and eq._repr_latex_().count("$") == 4
