"""A run uses the values that its functions read now, however they reach them."""

import dataclasses
import gc
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxpend as jp
from jaxpend.engines.kernel import batches
from jaxpend.mechanics import tape
from jaxpend.mechanics.tracing import trace

PENDULUM = jp.systems.pendulum(g=0)


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 1.0


def holders():
    frame, slotted, box, array = pd.DataFrame({"k": [1.0]}), Slotted(), [1.0], np.ones(5000)
    base = type("Base", (), {"k": 1.0})
    child, mapped = type("Child", (base,), {})(), jax.vmap(lambda x: box[0] * x)
    return {
        "pandas": (lambda: frame.loc[0, "k"], lambda k: frame.loc.__setitem__((0, "k"), k)),
        "slots": (lambda: slotted.k, lambda k: setattr(slotted, "k", k)),
        "base class": (lambda: child.k, lambda k: setattr(base, "k", k)),
        "vmap": (lambda: mapped(jnp.ones(1))[0], lambda k: box.__setitem__(0, k)),
        "array": (lambda: jnp.asarray(array)[4321], lambda k: array.__setitem__(4321, k)),
    }


@pytest.mark.parametrize("kind", holders())
def test_a_changed_value_is_read_wherever_it_is_kept(kind):
    get, change = holders()[kind]
    system = jp.System(lambda q, v, t, p: v[0] ** 2 / 2 - get() * q[0] ** 2 / 2, "x")
    for k in (1.0, 4.0, 1.0):
        change(k)
        assert jp.simulate(system, 1, t=[0, 1]).q[-1, 0] == pytest.approx(np.cos(k**0.5))


def test_bodies_inputs_controllers_and_events_are_read_anew():
    c = Slotted()
    falling = jp.System.from_bodies(lambda q, t, p: jp.Body(1, [0, c.k * q[0]]), "y", gravity=2)
    law, u = jp.Controller(lambda t, q, v: c.k, rate=10), lambda t, q, v: c.k
    mark = jp.Event(lambda q, v, t, p: t - 1 / c.k)
    for c.k in (1.0, 4.0):
        run = jp.simulate(falling, 0, t=[0, 2], events=[mark])
        assert_allclose([run.q[-1, 0], *run.event_times[0]], [-4 / c.k, 1 / c.k])
        for given in (law, u):
            run = jp.simulate(PENDULUM, 0, t=[0, 1], u=given)
            assert_allclose([run.v[-1, 0], run.u[-1, 0]], c.k)


def test_a_value_in_a_custom_derivative_is_read_anew():
    c, potential = Slotted(), jax.custom_jvp(lambda x: x)
    potential.defjvp(lambda x, dx: (x[0], c.k * dx[0]))
    system = jp.System(lambda q, v, t, p: v[0] ** 2 / 2 + potential(q[0]), "x")
    for c.k in (1.0, 4.0):
        assert jp.simulate(system, 0, t=[0, 1]).v[-1, 0] == pytest.approx(c.k)


def test_a_system_that_comes_to_read_the_time_is_seen_to():
    c = Slotted(0.0)
    system = jp.System(lambda q, v, t, p: v[0] ** 2 / 2 - (t if c.k else 1) * q[0] ** 2, "x")
    assert len(jp.equilibria(system)) == 1
    c.k = 1.0
    with pytest.raises(jp.Error, match="depends on the time"):
        jp.equilibria(system)


def test_code_that_is_compiled_late_keeps_the_values_of_its_trace():
    c = Slotted()
    early = trace("f(x)", lambda x: c.k * x, 0.0)
    c.k = 4.0
    assert early(2.0) == 2 and trace("f(x)", lambda x: c.k * x, 0.0)(2.0) == 8


def test_an_ordinary_lagrangian_is_taped_without_a_jaxpr():
    def taped(k):
        return tape.record(
            lambda q: [k * jnp.sum(jnp.cos(q) ** 2) - q[0]], [jax.typeof(np.ones(2))]
        )

    assert taped(2.0) is not None and taped(2.0) == taped(2.0) != taped(3.0)


def test_fresh_lambdas_and_new_lengths_of_t_compile_nothing_more():
    def run(count):
        u = lambda t, q, v: jnp.sin(t)  # noqa: E731
        return jp.simulate(PENDULUM, 0, t=np.linspace(0, 2, count), u=u)

    def kept():
        gc.collect()
        programs = jax.extend.backend.get_backend().live_executables()
        return len(programs), batches.prepare.cache_info().misses

    run(20)
    before = kept()
    for count in range(21, 1200, 97):
        last = run(count)
    assert kept() == before
    assert_allclose(last.u[:, 0], np.sin(last.t), atol=1e-15)


@pytest.mark.slow
def test_a_typed_key_serves_closed_over_and_traced():
    def speed(key):
        law = jp.Controller(lambda t, q, v: jax.random.normal(key, (1,)), rate=10)
        return jp.simulate(PENDULUM, 0, t=[0, 1], u=law).v[-1, 0]

    for key in map(jax.random.key, (0, 1)):
        assert speed(key) == pytest.approx(jax.random.normal(key, (1,))[0])
    assert jax.jit(speed)(key) == pytest.approx(jax.random.normal(key, (1,))[0])


def test_a_run_can_be_checked_after_a_tree_map_or_a_pickle_but_not_once_changed():
    run = jp.simulate(jp.systems.pendulum(), 1, t=[0, 1])
    assert jax.tree.map(lambda x: x, run).check().ok and pickle.loads(pickle.dumps(run)).check().ok
    with pytest.raises(jp.Error, match="loaded, changed"):
        jax.tree.map(lambda x: 2 * x, run).check()
