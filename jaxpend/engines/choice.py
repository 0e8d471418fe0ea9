"""The choice of engine and device."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from jaxpend._errors import DeviceError, InputError, UnsupportedError, check_choice
from jaxpend._internals import under_transform, untraced
from jaxpend.engines import devices
from jaxpend.kernel.problem import Problem

ENGINES = ("auto", "kernel", "diffrax")

# Straight-line code of this size takes LLVM about as long as Diffrax needs for a few solves.
_COST_THAT_NEEDS_A_BATCH = 20_000
_BATCH_THAT_PAYS = 64
_LONG_STATE = 32  # from here on the cost lies in the mechanism, which XLA compiles no faster
# One GPU thread is slower than one CPU lane, and fewer threads than this leave most of a GPU idle.
BATCH_FOR_A_GPU = 4096

T = TypeVar("T")


class Choice(NamedTuple):
    engine: str
    device: str
    note: str = ""  # why `auto` passed over the kernel


def run(
    engine: str, device: str, size: int, prepare: Callable[[], Problem], job: Callable[[Choice], T]
) -> tuple[T, Choice]:
    """Choose where `size` trajectories run, and do the job there.

    If the GPU kernel fails and neither it nor the GPU was asked for, Diffrax takes over on the GPU.
    """
    choice = choose(engine, device, size, prepare)
    try:
        return job(choice), choice
    except DeviceError as error:
        if (engine, device, choice.engine) != ("auto", "auto", "kernel"):
            raise
        message = f"Using Diffrax on the GPU, since the GPU kernel failed: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        choice = Choice("diffrax", "gpu", f"the GPU kernel failed: {error}")
    return job(choice), choice


def choose(engine: str, device: str, size: int, prepare: Callable[[], Problem]) -> Choice:
    check_choice("engine", engine, ENGINES)
    check_choice("device", device, devices.DEVICES)
    default = devices.default_platform()
    platform = default if device == "auto" else device
    if under_transform() and engine == "kernel":
        if device == "gpu":
            raise InputError(
                "Under jit, vmap or grad, the kernel runs on the CPU. Use engine='diffrax' for "
                "the GPU."
            )
        platform = "cpu"
    elif under_transform() and platform != default:
        devices.jax_devices(platform)
        raise InputError(
            f"Under jit, vmap or grad, JAX picks the device, and it is on the {default}. "
            f"Use jax.default_device around the call, in place of device={device!r}."
        )
    if engine == "diffrax":
        return Choice(engine, platform)
    try:
        if under_transform() and engine == "auto":
            return Choice("diffrax", platform, "under a transform, the kernel must be asked for")
        with untraced():
            problem = prepare()
    except UnsupportedError as error:
        if engine == "kernel":
            raise UnsupportedError(
                f"The kernel cannot run this system: {error}. Use engine='diffrax' or 'auto'."
            ) from None
        return Choice("diffrax", platform, f"the kernel cannot run this: {error}")
    large = problem.cost > _COST_THAT_NEEDS_A_BATCH and len(problem.state) < _LONG_STATE
    if engine == "auto" and size < _BATCH_THAT_PAYS and large:
        note = "compiling so large a kernel would not pay for so few trajectories"
        return Choice("diffrax", platform, note)
    on_gpu = device == "gpu" or (platform == "gpu" and size >= BATCH_FOR_A_GPU)
    return Choice("kernel", "gpu" if on_gpu else "cpu")


def to_numpy(tree: Any) -> Any:
    """Bring results to the host, unless a transform is tracing them."""
    return tree if under_transform() else jax.device_get(tree)
