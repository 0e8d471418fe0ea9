import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.spatial.transform import Rotation
from numpy.testing import assert_allclose

import jaxpend as jp
from jaxpend.engines.functions import Function
from jaxpend.plot.animation import frames


def at_points(system, q, v):
    """M and the acceleration, compiled once: JAX would run each operation on its own."""
    n = len(q[0])

    def both(_, x):
        M, a = system.mass_matrix(x[:n]), system.acceleration(x[:n], x[n:])
        return jnp.concatenate([M.ravel(), a])

    values = Function(both, 0, 2 * n)(np.zeros(0), np.c_[q, v])
    return values[:, : n * n].reshape(-1, n, n), values[:, n * n :]


def by_mujoco(links, q, v):
    """Each link is its hinge's axis, its mass, its centre, its moments and its far end."""
    mujoco = pytest.importorskip("mujoco")
    xml, joint = "", np.zeros(3)
    for axis, mass, centre, moments, end in links:
        text = [
            " ".join(map(repr, np.ravel(x).tolist())) for x in (joint, axis, centre, mass, moments)
        ]
        form = '<body pos="{}"><joint axis="{}"/><inertial pos="{}" mass="{}" diaginertia="{}"/>'
        xml += form.format(*text)
        joint = end
    model = mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{xml}{'</body>' * len(links)}</worldbody></mujoco>"
    )
    data, found = mujoco.MjData(model), []
    for data.qpos[:], data.qvel[:] in zip(q, v, strict=True):
        mujoco.mj_forward(model, data)
        M = np.zeros((len(links), len(links)))
        for column, unit in zip(M, np.eye(len(links)), strict=True):
            mujoco.mj_mulM(model, data, column, unit)
        found.append((M, data.qacc.copy()))
    return map(np.array, zip(*found, strict=True))


@pytest.mark.slow
def test_five_links_in_a_plane_and_in_space_agree_with_mujoco():
    rng = np.random.default_rng(1)
    q, v = rng.uniform(-3, 3, (2, 6, 5))
    m, l, r, I = rng.uniform(0.3, 1, (4, 5))
    params = {
        f"{k}{i + 1}": x[i] for k, x in zip("mlrI", (m, l, r, I), strict=True) for i in range(5)
    }
    flat = [((0, -1, 0), m[i], (0, 0, -r[i]), [I[i]] * 3, (0, 0, -l[i])) for i in range(5)]
    axes = np.eye(3)[[0, 1, 2, 0, 1]]
    skew = list(
        zip(
            axes,
            m,
            rng.normal(size=(5, 3)),
            rng.uniform(0.5, 1, (5, 3)),
            rng.normal(size=(5, 3)),
            strict=True,
        )
    )

    def bodies(q, t, p):
        R, joint = jnp.eye(3), jnp.zeros(3)
        for angle, (axis, mass, centre, moments, end) in zip(q, skew, strict=True):
            cross = np.cross(np.eye(3), axis)
            R = R @ (jnp.eye(3) + jnp.sin(angle) * cross + (1 - jnp.cos(angle)) * cross @ cross)
            yield jp.Body(mass, joint + R @ centre, moments, R)
            joint += R @ end

    for system, links in [
        (jp.systems.chain(5, "body", relative=True, **params), flat),
        (jp.System.from_bodies(lambda *at: list(bodies(*at)), tuple("abcde")), skew),
    ]:
        for ours, theirs in zip(at_points(system, q, v), by_mujoco(links, q, v), strict=True):
            assert_allclose(ours, theirs, rtol=0, atol=1e-10)


def test_a_top_with_a_full_inertia_matrix_has_the_textbook_energy():
    turned = Rotation.from_rotvec(jnp.array([0.3, -0.5, 0.2]))
    inertia = turned.as_matrix() @ jnp.diag(jnp.array([2.0, 2.0, 3.0])) @ turned.as_matrix().T

    def top(q, t, p):
        R = Rotation.from_euler("ZXZ", q)
        return jp.Body(1.5, R.apply(jnp.array([0, 0, 0.4])), inertia, R * turned.inv())

    (_, theta, _), (a, b, c) = q, v = [0.3, 0.8, -1.0], [1.0, -0.7, 5.0]
    T = (2 + 1.5 * 0.16) * (b**2 + (a * np.sin(theta)) ** 2) + 3 * (c + a * np.cos(theta)) ** 2
    system = jp.System.from_bodies(top, ("phi", "theta", "psi"), {"g": 2.0})
    assert_allclose(system.energy(q, v), T / 2 + 1.5 * 2 * 0.4 * np.cos(theta), rtol=1e-13)


def test_a_body_on_a_spring_moves_like_the_elastic_pendulum_and_is_drawn():
    system = jp.System.from_bodies(
        lambda q, t, p: jp.Body(1.0, q, outline=[q]),
        ("x", "y"),
        springs=lambda q, t, p: [jp.Spring([0, 0], q, 40.0, 1.0)],
        gravity=[0, -9.81],
    )
    t = np.linspace(0, 3, 31)
    run = jp.simulate(system, 1.2 * np.array([np.sin(0.5), -np.cos(0.5)]), t=t)
    r, theta = jp.simulate(jp.systems.elastic_pendulum(), [1.2, 0.5], t=t).q.T
    assert_allclose(run.q, np.c_[r * np.sin(theta), -r * np.cos(theta)], atol=1e-7)
    orange = (next(frames(run)) == [255, 127, 14]).all(axis=-1)
    assert orange.sum() > 50


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        (lambda q, t, p: [q], "list of jp.Body"),
        (lambda q, t, p: jp.Body(1.0, q[0]), r"must be \(x, y\)"),
        (lambda q, t, p: jp.Body(1.0, [q[0], 0], 1.0), "orientation too"),
        (lambda q, t, p: jp.Body(1.0, [q[0], 0, 0], 1.0, q[0]), "three moments"),
        (lambda q, t, p: jp.Body(p["mass"], [q[0], 0]), "Unknown parameter 'mass'"),
    ],
)
def test_a_faulty_body_is_named(bodies, message):
    with pytest.raises(jp.Error, match=message):
        jp.System.from_bodies(bodies, "x")
