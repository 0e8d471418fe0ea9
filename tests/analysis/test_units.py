"""The analysis gives the same answers in any units."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from numpy import pi
from numpy.testing import assert_allclose

import jaxpend as jp
from jaxpend.analysis.plant import Plant
from tests.analysis.scaled import MIXED, UNITS, scaled

PLATE = scaled(lambda q, v, t, p: (v[0] ** 2 - q[0] ** 2) / 2 + 0.1 / (1 - q[0]), ("x",))
SAGGING = scaled(
    lambda q, v, t, p: v[0] ** 2 / 2 - (q[0] + 0.1) ** 2 * 1.5 + p["g"] * q[0], ("x",), {"g": 0.3}
)
SPRUNG = scaled(
    lambda q, v, t, p: v @ v + jnp.cos(q[0] - q[1]) - q[1] ** 2, ("a", "b"), angles=("a", "b")
)
BEAD = scaled(
    lambda q, v, t, p: v @ v / 2 - q[1],
    ("x", "y"),
    constraint=lambda q, t, p: q @ q - p["L"] ** 2,
)


@pytest.mark.slow
@settings(max_examples=6)
@given(UNITS)
def test_the_equilibria_are_the_same_in_any_units(units):
    found = jp.equilibria(MIXED.with_params(**units))
    got = sorted((*(x.q / [units["L"], pi]).round(8), x.stable) for x in found)
    assert got == [(x, up, x != 0 and not up) for x in (-1, 0, 1) for up in (0, 1)]
    low, high = jp.equilibria(BEAD.with_params(**units))
    assert_allclose(np.array([low.q, high.q]) / units["L"], [[0, -1], [0, 1]], atol=1e-9)
    assert low.stable and not high.stable
    assert high.eigenvalues[0] * units["T"] == pytest.approx(1)


@pytest.mark.slow
@given(UNITS)
def test_the_modes_and_the_linearization_are_the_same_in_any_units(units):
    system, L, T = MIXED.with_params(**units), units["L"], units["T"]
    modes = jp.normal_modes(system, [L, 0])
    assert_allclose(modes.omega_squared * T**2, [2 - 2**0.5, 2 + 2**0.5])
    assert_allclose(modes.damped_frequencies, modes.frequencies)
    assert_allclose(modes.shapes[0] / L / modes.shapes[1], [0.5**0.5, -(0.5**0.5)])
    A = jp.linearize(system, [1.00001 * L, 3.1416]).A[2:, :2] * [L, 1] / [[L], [1]]
    assert_allclose(A * T**2, [[-2, 1], [-2, 2]], rtol=1e-3)
    bead = jp.normal_modes(BEAD.with_params(**units), [0, -L])
    assert_allclose(bead.omega_squared * T**2, [1])


@given(UNITS)
def test_a_position_away_from_rest_is_refused_in_any_units(units):
    L, x = units["L"], np.roots([1, -2, 1, -0.1]).min()
    modes = jp.normal_modes(PLATE.with_params(**units), [x * L])
    assert_allclose(modes.omega_squared * units["T"] ** 2, [1 - 0.2 / (1 - x) ** 3])
    jp.linearize(SAGGING.with_params(**units), [0.0])  # its forces cancel but for rounding
    away = [(PLATE, [0]), (SAGGING.with_params(g=0.31), [0]), (MIXED, [1.01 * L, 0])]
    for system, q in [*away, (MIXED, [L, 0.01])]:
        for job in (jp.normal_modes, jp.linearize):
            with pytest.raises(jp.Error, match="no equilibrium"):
                job(system.with_params(**units), q)
    with pytest.raises(jp.Error, match="no equilibrium"):
        jp.linearize(BEAD.with_params(**units), [0, -1.01 * L])


@given(UNITS)
def test_a_spring_keeps_an_angle_from_turning_in_any_units(units):
    assert Plant(SPRUNG.with_params(**units)).periodic().tolist() == [True, False]


@pytest.mark.slow
@given(UNITS)
def test_the_state_dependent_form_is_exact_and_the_same_in_any_units(units):
    x, L, T = np.array([0.7, 40, 0.3, -2]), units["L"], units["T"]
    size = np.array([L, 1, L / T, 1 / T])
    A = jp.sdc(MIXED.with_params(**units), *np.split(x * size, 2)).A * size / size[:, None] * T
    assert_allclose(A @ x, np.r_[x[2:], MIXED.acceleration(x[:2], x[2:])], atol=1e-11)
    assert_allclose(A, jp.sdc(MIXED, x[:2], x[2:]).A, atol=1e-11)
    plate = jp.sdc(PLATE.with_params(**units), [0.999 * L], [0]).A[1, 0] * T**2
    assert plate == pytest.approx((0.1 / 0.001**2 - 0.1) / 0.999 - 1)
