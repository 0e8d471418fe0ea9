"""Where JAX computes, and the settings under which a job runs."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar

import jax

from jaxpend._internals import default_device, under_transform

T = TypeVar("T")

_outside: ContextVar[str | None] = ContextVar("platform outside the job", default=None)


def default_platform() -> str:
    """Return where JAX computes unless told otherwise: "cpu", "gpu", or another accelerator."""
    chosen = default_device()
    return getattr(chosen, "platform", chosen) or jax.default_backend()


def users_platform() -> str:
    """Return the `default_platform` of the code that called the job."""
    return _outside.get() or default_platform()


@functools.cache
def has_cpu() -> bool:
    """Tell whether JAX can compute on the CPU, which JAX_PLATFORMS may rule out."""
    try:
        return bool(jax.local_devices(backend="cpu"))
    except RuntimeError:
        return False


def exact_products() -> Any:
    """Return a context, or a decorator, under which matrix products are traced in full precision.

    By default a GPU rounds float32 factors to ten bits. Step control sees that as noise.
    """
    return jax.default_matmul_precision("highest")


def job_settings() -> AbstractContextManager[object]:
    """Take `exact_products`, and outside a transform keep JAX's incidental work on the CPU.

    The first array on a GPU takes 75% of its memory. An engine sends large work there itself.
    """
    stays = _outside.get() or under_transform() or default_platform() == "cpu" or not has_cpu()
    return exact_products() if stays else _on_the_cpu()


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    token = _outside.set(default_platform())
    try:
        with exact_products(), jax.default_device("cpu"):
            yield
    finally:
        _outside.reset(token)


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # not above, which every job imports

    importlib.import_module("scipy.linalg")  # which has a BLAS of its own
    return ThreadpoolController()


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """Keep BLAS on one thread. On small matrices its others only wait, and hold the cores."""
    return _thread_pools().limit(limits=1)


def with_stack_room(work: Callable[[], T]) -> T:
    """Call a function with room for its frames, which makes JAX trace about a tenth faster.

    CPython keeps frames in blocks of 16 kB, and maps and unmaps one whenever the calls cross an
    edge. This frame claims just over 512 kB, so it gets a block of 1 MB, and the rest is free.
    """
    return work()


with_stack_room.__code__ = with_stack_room.__code__.replace(co_stacksize=2**16)
