"""A fit in other units of length, mass and time is the same fit."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import jaxpend as jp

T = np.arange(0, 8, 0.04)
TRUTH = {"M": 2.0, "m": 0.5, "l": 0.4, "g": 9.81, "k": 30.0, "d": 0.3, "f": 1.5}
GUESS = TRUTH | {"l": 0.5, "k": 22.0, "d": 0.0, "f": 0.0}
FREE = ["l", "k", "d", "f"]
# Powers of length, mass and time.
DIMENSIONS = {"M": (0, 1, 0), "m": (0, 1, 0), "l": (1, 0, 0), "g": (1, 0, -2), "k": (0, 1, -2)}
DIMENSIONS |= {"d": (0, 1, -1), "f": (1, 1, -2)}


def lagrangian(q, v, t, p):
    """A pendulum on a sprung cart, which a steady force f pulls aside."""
    arm, cos = p["m"] * p["l"], jnp.cos(q[1])
    kinetic = (p["M"] + p["m"]) * v[0] ** 2 / 2 + arm * v[1] * (v[0] * cos + p["l"] * v[1] / 2)
    return kinetic + arm * p["g"] * cos - p["k"] * q[0] ** 2 / 2 + p["f"] * q[0]


def dissipation(q, v, t, p):
    return p["d"] * v[0] ** 2 / 2


def observe(q, v, p):
    return jnp.array([q[0], q[0] + p["l"] * jnp.sin(q[1]), v[1]])


@functools.cache
def motion():
    """Return x, θ and their rates from Newton's equations in SciPy, with noise."""
    M, m, l, g, k, d, f = TRUTH.values()

    def rate(t, y):
        (x, theta, v, omega), cos = y, np.cos(y[1])
        forces = [f - k * x - d * v + m * l * omega**2 * np.sin(theta), -g * np.sin(theta)]
        return [v, omega, *np.linalg.solve([[M + m, m * l * cos], [cos, l]], forces)]

    y = solve_ivp(rate, T[[0, -1]], [0.15, 0.5, 0, 0], "DOP853", T, rtol=1e-10, atol=1e-12).y.T
    return y + 0.01 * y.std(axis=0) * np.random.default_rng(0).normal(size=y.shape)


@functools.cache
def fitted(measured, powers):
    """Fit in other units. Return the fit, and its values and errors in SI."""
    length, _, time = units = 10.0 ** np.array(powers)
    unit = {name: np.prod(units**exponents) for name, exponents in DIMENSIONS.items()}
    params = {name: x * unit[name] for name, x in GUESS.items()}
    system = jp.System(lagrangian, ("x", "theta"), params, angles="theta", dissipation=dissipation)
    x, theta, v, omega = (motion() * [length, 1, length / time, 1 / time]).T
    columns = {
        "all": {"q": np.c_[x, theta], "v": np.c_[v, omega]},
        "cart": {"q": {"x": x}},
        "observed": {"y": np.c_[x, x + TRUTH["l"] * length * np.sin(theta), omega]},
    }[measured]
    data = jp.Data(T * time, **columns)
    fit = jp.fit(system, data, FREE, observe=observe if measured == "observed" else None)
    return fit, *(
        np.array([x[name] / unit[name] for name in FREE]) for x in (fit.params, fit.stderr)
    )


@pytest.mark.slow
@pytest.mark.parametrize("measured", ["all", "cart", "observed"])
@settings(max_examples=4)
@example((-12, 12, 12))
@example((12, -12, -12))
@given(st.tuples(*[st.integers(-12, 12)] * 3))
def test_a_fit_is_the_same_in_any_units(measured, powers):
    plain, values, errors = fitted(measured, (0, 0, 0))
    assert plain.ok and (np.abs(values - [TRUTH[name] for name in FREE]) < 4 * errors).all()
    fit, other_values, other_errors = fitted(measured, powers)
    assert fit.ok and fit.joined == plain.joined and fit.unidentifiable == ()
    assert (np.abs(other_values - values) < 0.05 * errors).all()
    assert other_errors == pytest.approx(errors, rel=0.01)
    assert fit.horizon / 10.0 ** powers[2] == pytest.approx(plain.horizon, rel=0.01)


@pytest.mark.parametrize("pixel", [1e-12, 1e12])
def test_a_camera_is_found_in_any_unit(pixel):
    theta = jp.simulate(jp.systems.pendulum(l=0.5), [0.6], t=T).q[:, 0]
    points = np.c_[3 + 2 * np.sin(theta), 1 - 2 * np.cos(theta)]
    points += np.random.default_rng(0).normal(0, 0.003, points.shape)
    fit = jp.fit(jp.systems.pendulum(), jp.Data(T, markers=pixel * points), ["l"])
    assert fit.ok and fit.params["l"] == pytest.approx(0.5, rel=1e-3)
    assert fit.sensor["radius1"][0] / pixel == pytest.approx(2, rel=0.01)
    assert "radius1 = (" in fit.summary()  # with a power of ten, and not as 0.000
