import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxpend as jp
from jaxpend.cli import main
from jaxpend.io.models.files import from_text, write
from jaxpend.mechanics.formulas import Formula
from jaxpend.mechanics.model import value_of
from tests.symbolic.cases import dc_motor

SWING = """\
# A swing
coordinates = ["θ"]
angles = ["θ"]
inputs = ["tau"]
lagrangian = "T - m*g*y"
dissipation = "b*θ_dot^2/2"
points = [[0, 0], ["x", "y"]]
positive = ["l"]

[parameters]
m = 2
l = 0.5  # by ruler
b = "1/10"
g = 9.81

[expressions]
T = "m*(x_dot^2 + y_dot^2)/2"
x = "l*sin(θ)"
y = "-l*cos(θ)"

[forces]
"θ" = "tau"
"""

PUCK = """\
coordinates = ["x", "y"]
lagrangian = "(x_dot^2 + y_dot^2)/2"
constraints = ["y - 2*x"]
[[friction]]
rate = "x_dot"
limit = 5
[[events]]
when = "1 - x"
direction = -1
set = { x_dot = "-x_dot/2", y_dot = "-y_dot/2" }
"""


def test_a_model_moves_like_the_built_in_and_is_restored_with_its_result(tmp_path):
    (tmp_path / "swing.toml").write_bytes(SWING.replace("\n", "\r\n").encode("utf-16"))
    system, options = jp.load_model(tmp_path / "swing.toml"), {"t": [0, 3], "u": 0.4}
    run = jp.simulate(system, 2, **options)
    assert system.name == "swing" and run.engine == "kernel"
    assert_allclose(run.q, jp.simulate(jp.systems.pendulum(2, 0.5, 0.1), 2, **options).q, atol=1e-9)
    run.save(tmp_path / "run.nc")
    assert_allclose(jp.simulate(jp.load(tmp_path / "run.nc").system, 2, **options).q, run.q, rtol=0)
    assert str(jp.equations(system).M[0, 0]) == "l**2*m"


def test_a_model_has_constraints_friction_and_impacts():
    run = jp.simulate(from_text(PUCK, "puck.toml", "puck"), [0, 0], [2, 4], t=[0, 9])
    assert_allclose(run.event_times[0], [2 - np.sqrt(2)])
    assert_allclose(run.q[1], [0.75, 1.5])


def test_the_fit_command_writes_the_fitted_model_and_keeps_its_comments(tmp_path, capsys):
    model, data, fitted = (str(tmp_path / x) for x in ("swing.toml", "data.csv", "fitted.toml"))
    first = tmp_path / "first.toml"
    (tmp_path / "swing.toml").write_text(SWING, encoding="utf-8")
    for command in (
        f"simulate {model} --set l=0.4 --check -o {data}",
        f"fit {model} {data} --free l --json -o {first}",
        f"fit {first} {data} --free l -o {fitted}",
    ):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        assert stop.value.code == 0
    printed = capsys.readouterr().out
    assert "believed to the end" in printed
    assert json.loads(next(x for x in printed.splitlines() if x[0] == "{"))["ok"]
    assert jp.load_model(fitted).params["l"] == pytest.approx(0.4, abs=1e-7)
    lines = (tmp_path / "fitted.toml").read_text(encoding="utf-8").splitlines()
    (changed,) = set(lines) - {*SWING.splitlines(), "format = 1"}
    assert changed.count("# fitted, ± ") == changed.count("±") == 1 and changed.endswith(
        "; by ruler"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dissipation", "disipation", "line 6: .*Did you mean 'dissipation'"),
        ("l*sin(θ)", "L*sin(θ)", "line 18: expressions.x: Unknown name 'L'. Did you mean 'l'"),
        ("l*sin(θ)", "l*sine(θ)", "line 18: .*Unknown function 'sine'"),
        ("l*sin(θ)", "l sin(θ)", "line 18: .*product with"),
        ("l*sin(θ)", "l*sin(θ", "line 18: .*brackets do not match"),
        ("l*sin(θ)", "T", "line 1[78]: .*defined by itself: . → . → ."),
        ("l*sin(θ)", "θ_dot", "line 17: .*x_dot is not known"),
        ("l*sin(θ)", "l^9^9^9", "line 18: .*powers go past 64"),
        ("l*sin(θ)", "-" * 200 + "l", "line 18: .*nested more than 100"),
        ("l*sin(θ)", "(" * 3000 + "l" + ")" * 3000, "line 18: .*nested more than 100"),
        ("l*sin(θ)", "__import__('os').system('true')", "line 18: .*only numbers, names"),
        ('"l*sin(θ)"', '"a^64"\na = "c^64"\nc = "l^64"', "line 18: .*go past 4,096"),
        ('"l*sin(θ)"', "l*sin(θ)", "line 18: .*with the quotes"),
        ("T - m", "tau - m", "line 5: .*may not depend on an input"),
        ('["x", "y"]', '["x", "T"]', "line 7: .*may not depend on a rate"),
        ("m = 2", "m = 2,5", "line 11: .*decimal mark"),
        ("m = 2", "m = 2\nm = 3", "line 12: .*defined twice"),
        ("m = 2", "m = 2\nt = 3", "line 12: .*'t' is taken"),
        ("m = 2", 'm = "2*l"', r"line 11: .*go in \[expressions\]"),
        ("m = 2", "m = nan", "line 11: .*finite"),
        ("m = 2", "m = " + "[" * 5000, "nested too deep"),
        ("l = 0.5", "l = -0.5", "line 12: .*must be positive"),
        ("[forces]", "[force]", "line 21: .*Did you mean 'forces'"),
        ("# A swing", "format = 2", "line 1: .*Upgrade"),
        ("# A swing", "#" * 300_000, "limit of 200,000"),
    ],
    ids=lambda x: x[:20],
)
def test_a_fault_gets_its_line_and_its_cause(old, new, message):
    with pytest.raises(jp.Error, match=f"^swing.toml.*{message}"):
        from_text(SWING.replace(old, new, 1), "swing.toml", "swing")


def test_a_model_that_was_copied_from_a_page_reads_like_the_typed_one():
    copied = (
        SWING.replace(" = ", "\u00a0= ").replace(" - ", " – ").replace("^2", "²").replace("*", "·")
    )
    system = from_text(f"```toml\n{copied}```\n", "swing.toml", "swing")
    assert_allclose(system.energy(0, 3), 2 * 1.5**2 / 2 - 9.81)


def test_a_long_sum_is_not_deep():
    assert value_of(Formula("+".join(["x"] * 1500)), {"x": 2.0}) == 3000


PIECES = [*"xt12.e+-*/^(),[]'\"\\#=<@:_ \n\0π", "**", "sin(", "1e999", "lambda", "if", "True", "1j"]


@settings(max_examples=400)
@given(st.one_of(st.text(max_size=20), st.lists(st.sampled_from(PIECES), max_size=9).map("".join)))
def test_junk_is_a_formula_or_a_short_error(text):
    try:
        formula = Formula(text)
    except jp.Error as error:
        assert len(str(error)) < 700
    else:
        assert np.shape(value_of(formula, dict.fromkeys(formula.names, 0.5))) == ()


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_model_is_a_system_or_an_error_that_names_the_file(data):
    lines = data.draw(st.sampled_from([SWING, PUCK])).splitlines()
    k = data.draw(st.integers(0, len(lines) - 1))
    junk = data.draw(
        st.sampled_from(["", "[]", "{}", "[[1]]", "[{}]", "true", "1", '""', "1979-05-27"])
    )
    lines[k] = junk and f"{lines[k].partition('=')[0].strip('[]# ')} = {junk}"
    try:
        assert from_text("\n".join(lines), "model.toml", "model").coords
    except jp.Error as error:
        assert str(error).startswith("model.toml")


MOTOR = """\
coordinates = ["theta"]
inputs = ["volts"]
states = ["current"]
lagrangian = "J*theta_dot^2/2 + w*cos(theta)"
parameters = { J = 0.3, w = 2, K = 0.5, R = 1.5, L = 0.1 }
expressions = { torque = "K*current" }
forces = { theta = "torque" }
[rates]
current = "(volts - R*current - K*theta_dot)/L"
"""


def test_a_model_with_a_state_moves_like_the_system_written_in_python():
    runs = [
        jp.simulate(system, 1, t=[0, 0.1, 2], u=3, z0=[0.4])
        for system in (from_text(MOTOR, "motor.toml", "motor"), dc_motor())
    ]
    assert_allclose(*(np.c_[run.q, run.v, run.z] for run in runs), atol=1e-8)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("w*cos", "torque*cos", "line 4: .*reads torque, but may not depend on a state"),
        ("\ncurrent =", "\ncurent =", "line 9: .*Did you mean 'current'"),
        ('["current"]', '["current", "heat"]', 'line 8: rates: heat = "…" is missing'),
        ("states", "lag = -1\nstates", "line 3: lag: .*must be positive"),
        ("states", "lag = []\nstates", "line 3: lag: .*volts"),
        ("forces = {", "lag = 1\n# {", "line 7: lag: there is no input to lag"),
        ("parameters = {", "lag = 1\nparameters = { lag = 1,", "line 5: lag: .*Rename"),
    ],
)
def test_a_fault_in_the_states_gets_its_line_and_its_cause(old, new, message):
    with pytest.raises(jp.Error, match=f"^motor.toml, {message}"):
        from_text(MOTOR.replace(old, new, 1), "motor.toml", "motor")


@pytest.mark.parametrize(
    ("head", "lag"), [("lag = 0.5  # s\n", 0.02), ("", 0.02), ("", [0.02])], ids=str
)
def test_a_model_with_an_actuator_is_written_with_its_lag(head, lag, tmp_path):
    system = from_text(head + SWING, "swing.toml", "swing")
    system = system.with_params(lag=lag) if head else system.with_actuator(lag=lag)
    write(system, {}, tmp_path / "slow.toml")
    again = jp.load_model(tmp_path / "slow.toml")
    assert again.states == ("tau_applied",) and again.params["lag"].tolist() == lag
    assert_allclose(again.acceleration(0, 0, 9, z=[1]), 1 / (2 * 0.5**2))
