import functools

import mpmath
import numpy as np
import pytest

from jaxpend.kernel.elementary import LARGEST_ANGLE
from jaxpend.kernel.graph import MEANING, Graph
from tests.kernel.evaluation import compile_nodes

BINARY = ("atan2", "pow", "rem", "min", "max", "div", "lt", "le", "eq")
OPS = [op for op in MEANING if op not in ("add", "sub", "mul", "select")]
pytestmark = pytest.mark.parametrize("dtype", ["float64", "float32"])


@functools.cache
def all_functions(dtype):
    graph = Graph()
    x, y = graph.inputs(2, varies=False)
    return compile_nodes(
        [x, y], [graph.apply(op, *[x, y][: 1 + (op in BINARY)]) for op in OPS], dtype
    )


def computed(op, dtype, x, y=1.0):
    return all_functions(dtype)(np.column_stack(np.broadcast_arrays(x, y)))[:, OPS.index(op)]


def spread(low, high, dtype, signed=True):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1] if signed else [1], 1500)
    return (signs * np.exp(rng.uniform(np.log(low), np.log(high), 1500))).astype(dtype)


def worst_ulps(op, dtype, x, *y):
    got = computed(op, dtype, x, *y)
    function = getattr(mpmath, {"pow": "power"}.get(op, op))
    with mpmath.workprec(200):
        exact = [function(*map(float, args)) for args in zip(x, *y, strict=True)]
        errors = np.array([float(abs(float(a) - b)) for a, b in zip(got, exact, strict=True)])
    return np.max(errors / np.spacing(np.abs(np.array(exact, float)).astype(dtype)))


@pytest.mark.parametrize("op", ["sin", "cos"])
def test_sine_and_cosine_are_within_two_ulp_up_to_the_largest_angle(op, dtype):
    near_zeros = (np.arange(1, 500) * np.pi / 2).astype(dtype)
    x = np.concatenate(
        [spread(1e-6, 10, dtype), spread(10, LARGEST_ANGLE[dtype], dtype), near_zeros]
    )
    assert worst_ulps(op, dtype, x) <= 2
    assert np.isnan(computed(op, dtype, [2 * LARGEST_ANGLE[dtype]])).all()


@pytest.mark.parametrize(
    ("op", "low", "high", "signed", "ulps"),
    [
        ("exp", 1e-8, 85, True, 2),
        ("log", 1e-42, 1e38, False, 2),
        ("log", 0.5, 2, False, 2),
        ("expm1", 1e-12, 85, True, 3),
        ("log1p", 1e-12, 0.999, True, 3),
        ("tan", 1e-6, 1e4, True, 4),
        ("tanh", 1e-9, 1e3, True, 4),
        ("sinh", 1e-9, 85, True, 4),
        ("cosh", 1e-9, 85, True, 4),
        ("asin", 1e-9, 1, True, 4),
        ("acos", 1e-9, 1, True, 4),
        ("asinh", 1e-9, 1e30, True, 4),
        ("acosh", 1, 1e30, False, 4),
        ("atanh", 1e-9, 0.9999, True, 4),
        ("cbrt", 1e-30, 1e30, False, 4),
    ],
)
def test_functions_are_within_a_few_ulp(op, low, high, signed, ulps, dtype):
    assert worst_ulps(op, dtype, spread(low, high, dtype, signed)) <= ulps


def test_functions_of_two_arguments_are_accurate(dtype):
    x = spread(1e-3, 1e3, dtype)
    assert worst_ulps("atan2", dtype, x, x[::-1]) <= 4
    assert worst_ulps("pow", dtype, np.abs(x), spread(0.1, 3, dtype)[::-1]) <= 40
    np.testing.assert_array_equal(computed("rem", dtype, x, x[::-1]), np.fmod(x, x[::-1]))


@pytest.mark.parametrize("op", OPS)
def test_zeros_infinities_and_nan_behave_as_in_numpy(op, dtype):
    special = np.array([0, 1, -1, 2, -3, 0.5, -2.5, 1e3, -1e3, np.inf, -np.inf, np.nan], dtype)
    x, y = (a.ravel() for a in np.meshgrid(special, special))
    with np.errstate(all="ignore"):
        expected = MEANING[op](*[x, y][: 1 + (op in BINARY)]).astype(dtype)
    np.testing.assert_allclose(computed(op, dtype, x, y), expected, rtol=500 * np.finfo(dtype).eps)
