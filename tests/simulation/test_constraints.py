import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import ellipk

import jaxpend as jp
from tests.mechanics.mechanisms import CARTESIAN, falling, four_bar

ON_THE_CIRCLE = [np.sin(1), -np.cos(1)]


@pytest.mark.slow
def test_a_cartesian_pendulum_is_the_angle_form_and_keeps_its_length(engine):
    period = 4 * ellipk(np.sin(0.5) ** 2) / np.sqrt(9.81)
    t = np.r_[np.linspace(0, 10, 101), np.linspace(11, 1000 * period, 3000)]
    run = jp.simulate(CARTESIAN, ON_THE_CIRCLE, t=t, engine=engine)
    angle = jp.simulate(jp.systems.pendulum(), 1, t=t[:101], tol=1e-13)
    along = np.c_[np.sin(angle.q), -np.cos(angle.q)]
    assert_allclose(run.q[:101], along, atol=1e-8)
    assert_allclose(run.q[-1], ON_THE_CIRCLE, atol=1e-6)
    assert np.abs(np.hypot(*run.q.T) - 1).max() < 1e-14
    tension = 9.81 * np.cos(angle.q) + angle.v**2
    assert_allclose(run.constraint_force[:101], -tension * along, atol=1e-7)
    assert_allclose(run.multipliers[:101], -tension / 2, atol=1e-7)


def test_a_bead_on_a_turning_wire_flies_out_and_the_wire_does_the_work():
    wire = jp.System(
        falling,
        ("x", "y"),
        {"g": 0.0},
        constraint=lambda q, t, p: q[1] * jnp.cos(t) - q[0] * jnp.sin(t),
    )
    run = jp.simulate(wire, [1, 0], [0, 1], t=np.linspace(0, 2, 21))
    assert_allclose(np.hypot(*run.q.T), np.cosh(run.t), rtol=1e-9)
    assert_allclose(run.multipliers[:, 0], 2 * np.sinh(run.t), atol=1e-8)
    assert_allclose(run.work, np.sinh(2) ** 2, rtol=1e-9)


@pytest.mark.slow
def test_a_four_bar_linkage_follows_its_equation_in_the_crank_alone():
    def joints(crank):
        a = 0.7 * np.exp(1j * crank)
        d = abs(2 - a)
        return a, a + 2 * (2 - a) / d * np.exp(1j * np.arccos((4 + d * d - 2.25) / (4 * d)))

    def inertia_and_potential(crank, h=1e-4):
        a, b = joints(crank)
        da, db = (np.array(joints(crank + h)) - joints(crank - h)) / (2 * h)
        rods = (
            abs(x) ** 2 + abs(y) ** 2 + (x * y.conjugate()).real
            for x, y in [(0, da), (da, db), (0, db)]
        )
        return np.array([sum(rods) / 3, 9.81 * (a + b).imag])

    def rate(_, y, h=1e-4):
        dM, dV = (inertia_and_potential(y[0] + h) - inertia_and_potential(y[0] - h)) / (2 * h)
        return [y[1], -(dM * y[1] ** 2 / 2 + dV) / inertia_and_potential(y[0])[0]]

    run = jp.simulate(four_bar(), [0.5, 0.6, 1.4], t=[0, 0.5, 1, 2], project=True)
    expected = solve_ivp(rate, (0, 2), [run.q[0, 0], 0], t_eval=run.t, rtol=1e-8, atol=1e-9)
    assert_allclose(run.q[:, 0], expected.y[0], atol=1e-5)
    trust = run.check()
    assert trust.ok and 0 <= trust.constraint_error < 1e-14


def test_a_coordinate_without_mass_is_carried_by_the_constraints():
    geared = jp.System(
        lambda q, v, t, p: v[0] ** 2 / 2 - q[1] ** 2 / 2,
        ("a", "b"),
        constraint=lambda q, t, p: q[1] - 2 * q[0],
    )
    assert_allclose(jp.simulate(geared, [1, 2], t=[0, 1]).q[1, 0], np.cos(2), atol=1e-9)


def test_a_spherical_pendulum_passes_near_the_pole_and_straight_through_it():
    system, t = jp.systems.spherical_pendulum(), [0, 10]
    run = jp.simulate(system, *jp.systems.spherical_start(0.8, 0.5, azimuth_rate=0.1), t=t)
    assert_allclose(run.q[1], [0.15095678, 0.10173599, -0.98329133], atol=2e-8)
    through = jp.simulate(system, *jp.systems.spherical_start(2.0, 0.5, 8.0), t=t)
    angle = jp.simulate(jp.systems.pendulum(), 2.0, 8.0, t=t, tol=1e-13).q[1]
    assert_allclose(through.q[1], jp.systems.spherical_start(angle, 0.5)[0], atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["point", "rod"])
def test_a_double_pendulum_in_space_keeps_its_spin_and_its_plane(kind):
    params, t = {"m2": 0.6, "l1": 0.8}, np.linspace(0, 3, 31)
    system = jp.systems.spherical_pendulum(2, kind, **params)
    planar = jp.simulate(jp.systems.chain(2, kind, **params), [2, 1], [0, 1], t=t, tol=1e-13)
    run = jp.simulate(system, *jp.systems.spherical_start([2, 1], 0.7, [0, 1]), t=t, tol=1e-13)
    assert_allclose(run.q, jp.systems.spherical_start(planar.q, 0.7)[0], atol=1e-9)

    run = jp.simulate(system, *jp.systems.spherical_start([2, 1], [0, 2], 1, [3, -1]), t=10 * t)
    momenta = (run.v @ np.array(system.mass_matrix(run.q[0]))).reshape(-1, 2, 3)
    spin = np.cross(run.q.reshape(-1, 2, 3), momenta)[..., 2].sum(axis=1)
    assert abs(spin[0]) > 0.1 and np.ptp(spin) < 1e-7


@pytest.mark.slow
def test_a_start_off_the_constraints_is_refused_or_projected():
    for q0, v0, message in [
        ([1, -1], None, "position violates constraint 0 at the start.*project=True"),
        ([ON_THE_CIRCLE, [0, -1]], [[0, 0], [0, 1]], "rates violate constraint 0 at start 1"),
        ([0, 0], None, "configuration is singular"),
    ]:
        with pytest.raises(jp.Error, match=message):
            jp.simulate(CARTESIAN, q0, v0, t=[0, 1])
    run = jp.simulate(CARTESIAN.with_params(l=[1, 10]), [3, -4], [1, 0], t=[0, 1], project=True)
    assert_allclose(run.q[:, 0], [[0.6, -0.8], [6, -8]])
    assert_allclose(run.v[:, 0], [[0.64, 0.48]] * 2)
    with pytest.raises(jp.Error, match="No position that holds"):
        jp.simulate(four_bar().with_params(a=9), [0.5, 0.6, 1.4], t=[0, 1], project=True)


def test_redundant_constraints_are_named():
    twice = jp.System(
        falling,
        tuple("xyz"),
        {"g": 1.0},
        constraint=lambda q, t, p: [q[0] - q[1], (q[0] - q[1]) * (2 + q[2])],
    )
    with pytest.raises(jp.Error, match=r"redundant at the start.*number 1 follows"):
        jp.simulate(twice, [1, 1, 0], t=[0, 1])


def test_modes_and_equilibria_lie_on_the_constraints():
    found = jp.equilibria(CARTESIAN)
    assert_allclose([x.q for x in found], [[0, -1], [0, 1]], atol=1e-9)
    assert [x.stable for x in found] == [True, False]
    modes = jp.normal_modes(jp.systems.spherical_pendulum(2, g=1))
    assert_allclose(modes.omega_squared, np.repeat(2 + np.sqrt(2) * np.array([-1, 1]), 2))
    with pytest.raises(jp.Error, match="need no constraint"):
        jp.equations(CARTESIAN)


def test_the_forces_are_stored_and_exported(tmp_path):
    run = jp.simulate(CARTESIAN, ON_THE_CIRCLE, t=[0, 1])
    run.save(tmp_path / "run.nc")
    run.save(tmp_path / "run.csv")
    assert_allclose(jp.load(tmp_path / "run.nc").multipliers, run.multipliers, rtol=0)
    table = np.loadtxt(tmp_path / "run.csv", delimiter=",", skiprows=1)
    assert_allclose(table[0, -2:], CARTESIAN.constraint_force(ON_THE_CIRCLE, [0, 0]))


def test_a_default_position_keeps_its_angle_where_a_length_can_follow():
    crank = jp.System(
        lambda q, v, t, p: jnp.sum(v**2) / 2 + jnp.cos(q[0]),
        ("a", "x"),
        angles="a",
        constraint=lambda q, t, p: q[1] - 1 - jnp.sin(q[0]),
    )
    modes = jp.normal_modes(crank)
    assert_allclose([*modes.q, *modes.omega_squared], [0, 1, 0.5], atol=1e-12)
