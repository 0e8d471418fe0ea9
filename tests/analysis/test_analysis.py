import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpend as jp
from tests.symbolic import cases

pendulum, chain = jp.systems.pendulum, jp.systems.chain


@pytest.mark.parametrize(
    ("m", "l", "torque", "angle"), [(0.5, 1, 2, 0.41998548), (0.8, 0.5, 1.5, 0.39224405)]
)
def test_a_torque_moves_both_equilibria_until_there_are_none(m, l, torque, angle):
    system = pendulum(m=m, l=l)
    stable, unstable = jp.equilibria(system, torque)
    assert stable.stable and not unstable.stable
    assert (stable.q[0], unstable.q[0]) == pytest.approx((angle, np.pi - angle), abs=1e-8)
    (merged,) = jp.equilibria(system, m * 9.81 * l)
    assert not merged.stable and merged.q[0] == pytest.approx(np.pi / 2, abs=1e-5)
    none = jp.equilibria(system, 1.001 * m * 9.81 * l)
    assert none == [] and "No equilibrium" in repr(none)


def test_a_chain_on_a_cart_rests_with_each_link_up_or_down():
    found = jp.equilibria(chain(3, cart=True))
    assert sorted(tuple(x.q / np.pi) for x in found) == [(0, *x) for x in np.ndindex(2, 2, 2)]
    assert [x.stable for x in found] == [True] + [False] * 7 and found[0].neutral == ("x",)


@pytest.mark.parametrize(
    ("potential", "places", "stable"),
    [
        (lambda q: q[0] ** 4, [0], [True]),
        (lambda q: -(q[0] ** 4), [0], [False]),
        (lambda q: (q[0] ** 2 - 25) ** 2 * (1 + 0 * q[0]), [-5, 0, 5], [True, False, True]),
        (
            lambda q: q[0] ** 4 / 4 - 1001 * q[0] ** 3 / 3 + 500 * q[0] ** 2,
            [0, 1, 1000],
            [True, False, True],
        ),
        (lambda q: -jnp.exp(-((q[0] - 2) ** 2)), [2], [True]),
    ],
)
def test_flat_distant_and_fading_potentials(potential, places, stable):
    found = sorted(
        jp.equilibria(jp.System(lambda q, v, t, p: v[0] ** 2 - potential(q), ("x",))),
        key=lambda x: x.q[0],
    )
    assert [x.q[0] for x in found] == pytest.approx(places, abs=1e-3)
    assert [x.stable for x in found] == stable


def test_a_ring_of_equilibria_is_named_once():
    system = jp.System(lambda q, v, t, p: v @ v - (q @ q - 1) ** 2, ("x", "y"))
    ring, top = jp.equilibria(system)
    assert not ring.isolated and np.linalg.norm(ring.q) == pytest.approx(1) and not top.stable


@pytest.mark.parametrize(
    ("n", "kind", "squares"),
    [
        (2, "point", [2 - 2**0.5, 2 + 2**0.5]),
        (2, "rod", [0.73221316, 5.26778684]),
        (3, "point", [0.41577456, 2.29428036, 6.28994508]),
    ],
)
def test_the_frequencies_are_the_known_ones(n, kind, squares):
    modes = jp.normal_modes(chain(n, kind, g=1), np.zeros(n))
    assert modes.omega_squared == pytest.approx(squares, abs=1e-8)
    assert not modes.damping_ratios.any()


@pytest.mark.slow
def test_shapes_and_damping_have_their_closed_forms(tmp_path):
    modes = jp.normal_modes(chain(2, "point"))
    np.testing.assert_allclose(modes.shapes, [[0.5**0.5, -(0.5**0.5)], [1, 1]])
    for b in (0.4, 20):
        assert jp.normal_modes(pendulum(b=b, g=4)).damping_ratios == pytest.approx([b / 4])
    falling = jp.normal_modes(jp.systems.cart_pole(), [0, np.pi])
    assert (
        falling.omega_squared == pytest.approx([-2 * 9.81, 0]) and "falls over" in falling.summary()
    )
    for suffix in ("nc", "csv", "png"):
        falling.save(tmp_path / f"modes.{suffix}")
    assert jp.load(tmp_path / "modes.nc").summary() == falling.summary()


@pytest.mark.slow
def test_python_control_takes_the_linearization():
    linear = jp.linearize(pendulum(m=2, l=0.5), [np.pi])
    np.testing.assert_allclose(
        control.lqr(control.ss(*linear), np.eye(2), 1)[0], [[19.67083668, 4.54651918]]
    )
    slope = jax.grad(lambda l: jp.linearize(pendulum(l=l), [np.pi]).A[1, 0])
    assert jax.jit(slope)(0.5) == pytest.approx(-9.81 / 0.25)


@pytest.mark.slow
@pytest.mark.parametrize(
    "system",
    [cases.chain(1), cases.chain(6), cases.user_system(range(len(cases.TERMS)))],
    ids=["1", "6", "user"],
)
def test_the_state_dependent_form_is_exact(system):
    at = cases.states(system)
    for a, q, v, u, t in zip(cases.accelerations(system, *at), *at, strict=True):
        A, B, c = jp.sdc(system, q, v, t=t)
        np.testing.assert_allclose(A @ np.r_[q, v] + B @ u + c, np.r_[v, a], atol=1e-10, rtol=0)


@pytest.mark.slow
def test_at_an_equilibrium_it_is_the_linearization_and_has_the_right_gradient():
    system, top = jp.systems.cart_pole(b1=0.1), np.array([0, np.pi])
    found, linear = jp.sdc(system, top, [0, 0], about=top), jp.linearize(system, top)
    np.testing.assert_allclose(
        np.c_[found.A, found.B, found.c], np.c_[linear.A, linear.B, np.zeros(4)], atol=1e-12
    )

    def total(x):
        return jnp.sum(jp.sdc(system, x[:2], x[2:]).A * np.arange(16).reshape(4, 4))

    gradient = jax.jit(jax.grad(total))
    for x in (np.zeros(4), np.full(4, 1e-9), np.full(4, 0.7)):
        expected = [(total(x + h) - total(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
        np.testing.assert_allclose(gradient(x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.linearize(pendulum(), [1.0]), "no equilibrium: theta accelerates"),
        (lambda: jp.normal_modes(pendulum(), [0.0], 1.0), "no equilibrium"),
        (lambda: jp.linearize(pendulum(m=0), [0.0]), "singular"),
        (lambda: jp.sdc(pendulum(m=0), [0.0], [0.0]), "singular"),
        (lambda: jp.equilibria(pendulum(m=0)), "singular"),
        (lambda: jp.equilibria(pendulum(), [1, 2]), "u has 2 values"),
        (lambda: jp.equilibria(cases.user_system([4])), "Give t="),
        (lambda: jp.sdre(pendulum(), [1.0]), "no equilibrium"),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, message):
    with pytest.raises(jp.Error, match=message):
        call()


def test_narrow_wells_are_all_found():
    found = jp.equilibria(jp.systems.magnetic_pendulum(d=0.1))
    wells = np.array([complex(*x.q) for x in found if x.stable])
    np.testing.assert_allclose(
        np.sort(np.angle(wells)), [-2 * np.pi / 3, 0, 2 * np.pi / 3], atol=1e-9
    )
