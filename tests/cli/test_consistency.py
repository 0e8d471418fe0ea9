"""What all the commands share: flags, the spelling of advice, and the keys of --json."""

import inspect
import json
import math

import numpy as np
import pytest
import typer

import jaxpend as jp
from jaxpend.cli import app
from jaxpend.cli.spelling import as_flags
from jaxpend.ode.methods import METHODS

SOLVER = {"tol", "method", "dt", "order", "engine", "device", "threads", "dtype"}
SOLVER |= {"max_dt", "max_steps"}
SOLVING = [
    "simulate pendulum --duration 1",
    "map pendulum --y theta_dot:0:9 --size 4",
    "lyapunov pendulum --horizon 10",
    "poincare pendulum --section theta=0 --horizon 10",
    "bifurcation pendulum --parameter g:1:2 --count 2 --horizon 40",
]
FUNCTIONS = {"simulate": jp.simulate, "map": jp.chaos_map, "lyapunov": jp.lyapunov}
FUNCTIONS |= {"poincare": jp.poincare, "bifurcation": jp.bifurcation}


@pytest.mark.parametrize("command", FUNCTIONS)
def test_a_command_has_a_flag_for_each_solver_argument_of_its_function(command):
    flags = {option.name for option in typer.main.get_command(app).commands[command].params}
    assert flags & SOLVER == inspect.signature(FUNCTIONS[command]).parameters.keys() & SOLVER


@pytest.mark.parametrize("line", SOLVING)
def test_a_command_describes_its_methods_and_hands_over_the_chosen_one(cli, line):
    command = line.split()[0]
    described = cli(f"{command} --help")[1], FUNCTIONS[command].__doc__
    for method in set(METHODS) - ({"symplectic"} if command == "lyapunov" else set()):
        assert all(method in text for text in described)
    status, out, _ = cli(f"{line} --method dop853")
    assert status == 0 and "float64, dop853, tol" in out


@pytest.mark.parametrize("line", [*SOLVING, "equations pendulum", "modes pendulum"])
def test_every_job_prints_the_same_keys(cli, line):
    status, out, _ = cli(f"{line} --json")
    found = json.loads(out)
    assert (status, found["ok"], found["problems"], found["files"]) == (0, True, [], [])
    assert (found["system"], found["coords"], found["inputs"]) == ("pendulum", ["theta"], ["tau"])
    assert found["params"] == jp.systems.pendulum().params


def test_a_position_is_numbers_names_or_a_word(cli):
    for options, start in {
        "--q0 theta2=90deg --v0 theta1=2": ([0, math.pi / 2], [2, 0]),
        "--q0 upright --v0 theta2_dot=3": ([math.pi, math.pi], [0, 3]),
    }.items():
        found = json.loads(cli(f"simulate double-pendulum {options} --duration 0.1 --json")[1])
        assert (found["q0"], found["v0"]) == start
    assert "Did you mean 'theta" in cli("simulate double-pendulum --q0 theta=1")[2]


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("give rate=30.", "give --rate 30."),
        ("pass split=True.", "pass --split."),
        ("as in columns={'theta': 'Angle 1'}.", "as in --columns 'theta=Angle 1'."),
        ("columns={'theta_dot': ['x', 'y', 'z']}", "--columns theta_dot=x,y,z"),
        ("the free swing: between=(2.5, 30.0).", "the free swing: --between 2.5:30.0."),
        ("Set max_steps to go on", "Set --max-steps to go on"),
        ("the rate of 'max_steps' in max_steps.csv", "the rate of 'max_steps' in max_steps.csv"),
        ("give force=", "give force="),
    ],
)
def test_advice_is_respelled_as_flags_and_the_users_text_is_not(python, shell):
    assert as_flags(python, ["rate", "split", "columns", "between", "max_steps"]) == shell


def test_the_librarys_advice_names_the_flag_and_a_files_fault_keeps_its_terms(cli, tmp_path):
    (tmp_path / "two.csv").write_text("t,theta\n0,1\n0.1,0.9\n0.2,0.8\n0,1\n0.1,0.9\n")
    assert "pass --split." in cli("fit pendulum two.csv --free l")[2]
    (tmp_path / "own.py").write_text("raise ValueError('max_steps is wrong')")
    assert "ValueError: max_steps is wrong" in cli("simulate own.py:system")[2]


def test_equations_do_not_overwrite_the_systems_file(cli, tmp_path):
    before = (tmp_path / "model.py").read_text()
    status, _, error = cli("equations model.py:spring -o model.py")
    assert status == 2 and "would overwrite" in error
    assert (tmp_path / "model.py").read_text() == before


@pytest.mark.parametrize(
    ("line", "warned"),
    [
        ("simulate pendulum --duration 1 --q0 30", True),
        ("simulate pendulum --duration 1 --q0 theta=30", True),
        ("map pendulum --x theta:-30:30 --y theta_dot:0:9 --size 4", True),
        ("simulate pendulum --duration 1 --q0 900deg --v0 30", False),
        ("map pendulum --y theta_dot:0:30 --size 4", False),
        ("simulate model.py:spring --duration 1 --q0 30", False),
    ],
)
def test_an_angle_that_looks_like_degrees_gets_a_warning(cli, line, warned):
    status, _, error = cli(line)
    assert status == 0 and ("For degrees write 30deg" in error) == warned


def test_the_default_start_of_a_spectrum_yields_to_its_energy(cli):
    status, out, _ = cli("lyapunov henon-heiles --energy 1/8 --horizon 20 --json")
    (x, y), v = json.loads(out)["q0"], json.loads(out)["v0"]
    energy = (math.hypot(*v) ** 2 + x**2 + y**2) / 2 + x**2 * y - y**3 / 3
    assert status == 0 and x and y and energy == pytest.approx(1 / 8)
    assert "cannot have the energy" in cli("lyapunov henon-heiles --energy -1")[2]


def test_a_summary_names_the_start_that_nobody_typed(cli):
    for line in (SOLVING[0], *SOLVING[2:]):
        assert "start    theta = 1, at rest" in cli(line)[1]
    out = cli("simulate model.py:spring --duration 1")[1]
    assert f"end      x = {math.cos(1):.6g}, x_dot = {-math.sin(1):.6g}" in out


@pytest.mark.parametrize(
    "options", ["--lag 0.5 --z0 3", "--lag 9 --set lag=0.5 --z0 tau_applied=3"]
)
def test_a_lagging_input_relaxes_from_its_start(cli, options):
    found = json.loads(cli(f"simulate pendulum {options} --input 1 --duration 1 --json")[1])
    assert found["states"] == ["tau_applied"]
    assert found["z_end"] == pytest.approx([1 + 2 * math.exp(-2)])


@pytest.mark.slow
@pytest.mark.parametrize("line", SOLVING[1:])
def test_a_chaos_command_hands_over_the_start_of_the_states(cli, line):
    assert set(np.ravel(json.loads(cli(f"{line} --lag 0.5 --z0 0.25 --json")[1])["z0"])) == {0.25}


def test_the_modes_command_finds_the_steady_states(cli):
    found = json.loads(cli("modes pendulum --lag 0.5 --input 2 --json")[1])
    assert [*found["q"], *found["z"]] == pytest.approx([math.asin(2 / 9.81), 2])


def test_the_flags_of_states_are_refused_where_they_do_not_apply(cli):
    assert "has no first-order states" in cli("simulate pendulum --z0 1")[2]
    assert "has no input to lag" in cli("simulate kapitza --lag 1")[2]
    assert "has 1 state (tau_applied)" in cli("simulate pendulum --lag 1 --z0 1,2")[2]
    assert "G[1,1] = 1" in cli("equations pendulum --lag 1")[1]
