"""Ctrl-C for a solve. XLA cannot stop a loop, so the loop asks the host now and then."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._internals import largest_in_batch
from jaxpend._platform import has_cpu, job_settings, with_stack_room
from jaxpend._precision import x64_enabled

_STEPS_BETWEEN_POLLS = 2048  # a poll takes as long as some fifty steps of a small system
_interrupted = threading.Event()

T = TypeVar("T")


def poll(steps: jax.Array) -> jax.Array:
    """Tell whether the solve is to stop. Under `vmap` one poll serves the whole batch."""
    if not has_cpu():  # on which JAX would run the callback
        return jnp.zeros((), bool)
    most, answer = largest_in_batch(steps), jax.ShapeDtypeStruct((), bool)

    def ask() -> jax.Array:
        return jax.pure_callback(lambda _: np.bool_(_interrupted.is_set()), answer, most)

    return jax.lax.cond(most % _STEPS_BETWEEN_POLLS == 0, ask, lambda: np.False_)


def interruptible(solve: Callable[[], T]) -> T:
    """Run a solve on another thread, so that this one is free to take a signal and end it."""
    if threading.current_thread() is not threading.main_thread():
        return solve()
    x64 = x64_enabled()

    def as_on_this_thread() -> T:
        with jax.enable_x64(x64), job_settings():
            return with_stack_room(solve)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(as_on_this_thread)
        try:
            return running.result()
        finally:
            if not running.done():
                _interrupted.set()
                running.add_done_callback(lambda _: _interrupted.clear())
