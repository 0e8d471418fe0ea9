"""Ctrl-C for a solve. XLA cannot stop a loop, so the loop asks the host now and then."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import equinox.internal as eqxi
import jax
import numpy as np

_STEPS_BETWEEN_POLLS = 2048  # a poll takes as long as some fifty steps of a small system
_interrupted = threading.Event()


def poll(steps: jax.Array) -> jax.Array:
    """Tell whether the solve is to stop. Under `vmap` one poll serves the whole batch."""
    most, answer = eqxi.unvmap_max(steps), jax.ShapeDtypeStruct((), bool)

    def ask() -> jax.Array:
        return jax.pure_callback(lambda _: np.bool_(_interrupted.is_set()), answer, most)

    return jax.lax.cond(most % _STEPS_BETWEEN_POLLS == 0, ask, lambda: np.False_)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Let Ctrl-C end the solves within the block, and deliver it once they have ended."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: _interrupted.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if _interrupted.is_set():
            _interrupted.clear()
            signal.raise_signal(signal.SIGINT)
