"""Where each engine runs."""

from typing import Any

import jax

from jaxpend._errors import DeviceError
from jaxpend._internals import default_device
from jaxpend.kernel import cuda, ptx
from jaxpend.kernel.cuda import Gpu

DEVICES = ("auto", "cpu", "gpu")


def default_platform() -> str:
    """Return where JAX computes unless told otherwise: "cpu", "gpu", or another accelerator."""
    chosen = default_device()
    return getattr(chosen, "platform", chosen) or jax.default_backend()


def _jax_gpus() -> list[Any]:
    try:
        return jax.local_devices(backend="gpu")
    except RuntimeError:
        return []


def jax_devices(platform: str) -> tuple[Any, ...]:
    """Return the local devices over which Diffrax shards a batch."""
    if platform != "gpu":
        return tuple(jax.local_devices(backend=platform))
    if found := _jax_gpus():
        return tuple(found)
    name = cuda.gpus()[0].name  # raises if the driver or the GPU is what is missing
    raise DeviceError(
        f"JAX does not see the {name}: it lacks its CUDA plugin, or JAX_PLATFORMS rules it out. "
        f"{cuda.INSTALL}"
    )


def kernel_gpus() -> tuple[Gpu, ...]:
    """Return the GPUs for the kernel: those that JAX has in this process, or else all."""
    ordinals = {device.local_hardware_id for device in _jax_gpus()}
    found = [gpu for gpu in cuda.gpus() if gpu.ordinal in ordinals] or cuda.gpus()
    usable = tuple(gpu for gpu in found if gpu.capability >= ptx.OLDEST_GPU)
    if not usable:
        raise DeviceError(
            f"The {found[0].name} is too old: the kernel needs compute capability "
            f"{ptx.OLDEST_GPU[0]}.{ptx.OLDEST_GPU[1]} or later. Use device='cpu'."
        )
    return usable
