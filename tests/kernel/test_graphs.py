import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxpend.kernel.graph import Graph, reachable
from jaxpend.kernel.intervals import enclose, lower_bound
from jaxpend.kernel.simplify import cost, simplify
from tests.kernel.evaluation import interpret

ON_NUMBERS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a, b: -a,
    "sin": lambda a, b: wave("sin", a),
    "cos": lambda a, b: wave("cos", a),
    "abs": lambda a, b: wave("abs", a),
    "ratio": lambda a, b: a / (b * b + 1),
    "cc+ss": lambda a, b: wave("cos", a) * wave("cos", b) + wave("sin", a) * wave("sin", b),
    "cc-ss": lambda a, b: wave("cos", a) * wave("cos", b) - wave("sin", a) * wave("sin", b),
    "sc+cs": lambda a, b: wave("sin", a) * wave("cos", b) + wave("cos", a) * wave("sin", b),
    "sc-cs": lambda a, b: wave("sin", a) * wave("cos", b) - wave("cos", a) * wave("sin", b),
    "of a sum": lambda a, b: wave("sin", a + b) - wave("cos", a - b),
}
programs = st.lists(
    st.tuples(st.sampled_from(list(ON_NUMBERS)), st.integers(0, 99), st.integers(0, 99)),
    min_size=1,
    max_size=14,
)


def wave(op, x):
    return x.graph.apply(op, x) if hasattr(x, "graph") else getattr(np, op)(x)


def run(program, values):
    values = list(values)
    for op, i, j in program:
        values.append(ON_NUMBERS[op](values[i % len(values)], values[j % len(values)]))
    return values[-3:]


def build(program):
    graph = Graph()
    inputs = [*graph.inputs(3, varies=True), *graph.inputs(1, varies=False)]
    return inputs, run(program, [*inputs, *graph.constants([0, 1, -0.5])])


@settings(max_examples=400)
@given(programs)
def test_folding_and_simplifying_keep_every_value(program):
    inputs, roots = build(program)
    point, simple = [0.3, -1.2, 0.8, 0.6], simplify(roots)
    expected = run(program, [*point, 0, 1, -0.5])
    got = interpret(simple, zip(inputs, point, strict=True))
    np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-10)
    assert cost(simple) <= cost(roots)


@settings(max_examples=150)
@given(programs, st.floats(-7, 7), st.floats(0, 4))
def test_intervals_hold_every_value(program, low, width):
    inputs, roots = build(program)
    bounds = enclose(roots[-1], dict.fromkeys(inputs, (np.array(low), np.array(low + width))))
    points = np.random.default_rng(0).uniform(low, low + width, (4, 200))
    values = interpret(roots[-1:], zip(inputs, points, strict=True))
    assert bounds[0] <= values.min() and values.max() <= bounds[1]


def test_subdivision_makes_the_bound_tight():
    (x,) = Graph().inputs(1, varies=True)
    bound = lower_bound(wave("sin", x) + wave("cos", x), {x: (-4.0, 4.0)})
    assert -np.sqrt(2) - 1e-3 < bound <= -np.sqrt(2)


def test_a_power_of_a_difference_keeps_its_digits():
    (x,) = Graph().inputs(1, varies=True)
    (cube,) = simplify([(x - 1e6) * (x - 1e6) * (x - 1e6)])
    assert interpret([cube], {x: 1e6 + 2**-10}) == pytest.approx(2**-30, rel=1e-12, abs=0)


def test_the_pythagorean_identity_leaves_nothing_that_varies():
    graph = Graph()
    (x,), (m, l) = graph.inputs(1, varies=True), graph.inputs(2, varies=False)
    sin, cos = l * wave("sin", x), l * wave("cos", x)
    assert not any(node.varies for node in reachable(simplify([m * (sin * sin + cos * cos)])))


def test_the_sine_of_a_sum_follows_from_sines_that_are_taken_anyway():
    a, b = Graph().inputs(2, varies=True)
    alone = [wave("sin", a), wave("cos", b)]
    assert cost([*alone, wave("sin", a - b), wave("cos", a + b)]) < 1.25 * cost(alone)
    assert cost([wave("sin", a - b)]) < 0.6 * cost(alone)
