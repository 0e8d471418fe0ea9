import numpy as np
import pytest

from jaxpend.kernel.derivative import gradient, tangents
from jaxpend.kernel.graph import MEANING, Graph
from jaxpend.kernel.pointwise import Pointwise
from tests.kernel.evaluation import interpret


@pytest.mark.parametrize("op", MEANING)
def test_both_modes_agree_with_finite_differences(op):
    graph = Graph()
    x = list(graph.inputs(getattr(MEANING[op], "nin", 3), varies=True))
    y = graph.apply(op, *x) * graph.apply("sin", x[0])
    at = np.array([1.7 if op == "acosh" else 0.7, 0.3, 0.9])[: len(x)]

    def value(at):
        return interpret([y], dict(zip(x, at, strict=True)))[0]

    expected = [(value(at + h) - value(at - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    forward = [tangents([y], {node: graph.constant(1)})[0] for node in x]
    found = interpret(forward + gradient(y, x), dict(zip(x, at, strict=True)))
    np.testing.assert_allclose(found, expected * 2, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("count", [0, 1, 19])
def test_a_compiled_function_of_points_equals_numpy(count):
    graph = Graph()
    (p,), (x, y) = graph.inputs(1, varies=False), graph.inputs(2, varies=True)
    function = Pointwise([p], [x, y], [p * graph.apply("sin", x) + y, y, graph.constant(2)])
    points = np.random.default_rng(0).normal(size=(count, 2))
    expected = np.c_[3 * np.sin(points[:, 0]) + points[:, 1], points[:, 1], np.full(count, 2)]
    np.testing.assert_allclose(function(np.array([3.0]), points), expected, atol=1e-14)
