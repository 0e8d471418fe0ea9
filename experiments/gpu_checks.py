"""The GPU tests, as plain functions, so that they run on a machine without pytest.

The test suite runs the kernel's checks on an emulated driver too.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import jaxpend as jp

RODS_AT_FIVE_SECONDS = [-2.0754226125, 12.7334305389, -3.2982248668, -4.2137608238]  # from (2, 2)


def _reaches_the_known_state(engine: str) -> None:
    q0 = np.full((300, 2), 2.0)
    run = jp.simulate(
        jp.systems.double_pendulum(), q0, t=[0, 5], tol=1e-13, engine=engine, device="gpu"
    )
    assert_equal((run.engine, run.device), (engine, "gpu"))
    assert_allclose(np.hstack([run.q_end, run.v_end]) - RODS_AT_FIVE_SECONDS, 0, atol=1e-8)


def kernel_reaches_the_known_state() -> None:
    _reaches_the_known_state("kernel")


def maps_equal_the_cpu_bit_for_bit() -> None:
    for dtype in ("float64", "float32"):
        on_gpu, on_cpu = (
            jp.chaos_map(
                jp.systems.double_pendulum(),
                shape=(40, 56),
                method="dop853",
                dtype=dtype,
                device=device,
                progress=False,
            )
            for device in ("gpu", "cpu")
        )
        assert_array_equal(on_gpu.values, on_cpu.values)
        assert_equal(on_gpu.stats, on_cpu.stats)


def inputs_events_and_failures_equal_the_cpu_bit_for_bit() -> None:
    def lagrangian(q: jax.Array, v: jax.Array, t: jax.Array, p: dict) -> jax.Array:
        wells = jnp.arctan(q[0] * jnp.exp(-t)) + jnp.log(2 + jnp.tanh(q[0])) ** 1.3
        return v[0] ** 2 / 2 - p["k"] * q[0] ** 4 - wells

    system = jp.System(lagrangian, "x", {"k": 1.0}, inputs="u", force=lambda q, v, t, p, u: u)
    rng = np.random.default_rng(0)
    system = system.with_params(k=rng.uniform(-0.3, 2, 500))  # those below zero blow up
    u, times = jp.interpolate([0, 1, 2.5], rng.normal(size=(500, 3, 1))), np.linspace(0, 8, 81)
    events = [jp.Event(lambda q, v, t, p: v[0]), jp.Event(lambda q, v, t, p: q[0] - 2, 1, True)]
    on_gpu, on_cpu = (
        jp.simulate(system, 0.5, t=times, u=u, events=events, method="dop853", device=device)
        for device in ("gpu", "cpu")
    )
    assert_equal(set(on_cpu.status.tolist()), {jp.Status.DONE, jp.Status.EVENT, jp.Status.DIVERGED})
    for ours, theirs in zip(jax.tree.leaves(on_gpu), jax.tree.leaves(on_cpu), strict=True):
        assert_array_equal(ours, theirs)


def a_long_chain_equals_the_cpu_bit_for_bit() -> None:
    """Its equations are too large to inline, so this goes through a call and local memory."""
    q0 = np.random.default_rng(0).normal(size=(20, 8))
    runs = [
        jp.simulate(jp.systems.chain(8), q0, t=[0, 0.1, 0.3], engine="kernel", device=d)
        for d in ("gpu", "cpu")
    ]
    assert_array_equal(runs[0].q, runs[1].q)


def diffrax_reaches_the_known_state() -> None:
    _reaches_the_known_state("diffrax")


def a_diffrax_map_agrees_with_the_kernel() -> None:
    ours, theirs = (
        jp.chaos_map(
            jp.systems.double_pendulum(),
            shape=32,
            horizon=2,
            tol=1e-11,
            engine=engine,
            device=device,
            progress=False,
        )
        for engine, device in (("diffrax", "gpu"), ("kernel", "cpu"))
    )
    assert_allclose(ours.values, theirs.values, atol=1e-6)


def a_gradient_agrees_with_finite_differences() -> None:
    def end_angle(length: float) -> jax.Array:
        return jp.simulate(jp.systems.pendulum(l=length), 1.0, t=[0, 2], tol=1e-12).q[-1, 0]

    slope = jax.jit(jax.grad(end_angle))(1.0)
    assert_equal({device.platform for device in slope.devices()}, {"gpu"})
    assert_allclose(slope, (end_angle(1 + 1e-5) - end_angle(1 - 1e-5)) / 2e-5, rtol=1e-6)


KERNEL_CHECKS = (
    kernel_reaches_the_known_state,
    maps_equal_the_cpu_bit_for_bit,
    inputs_events_and_failures_equal_the_cpu_bit_for_bit,
    a_long_chain_equals_the_cpu_bit_for_bit,
)
DIFFRAX_CHECKS = (
    diffrax_reaches_the_known_state,
    a_diffrax_map_agrees_with_the_kernel,
    a_gradient_agrees_with_finite_differences,
)
