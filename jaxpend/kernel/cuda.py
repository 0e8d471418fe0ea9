"""The CUDA driver, through NVIDIA's `cuda.bindings`. Every call to it is in this file.

Work runs in each device's primary context, which JAX uses too, and on a stream of its own. A
context is current for one thread, so it is pushed for each use and popped afterwards.
"""

import contextlib
import importlib
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from jaxpend._errors import DeviceError

OLDEST_DRIVER = 12000  # CUDA 12.0, as cuDriverGetVersion counts
INSTALL = (
    'Run pip install ".[cuda13]" in the jaxpend checkout, or ".[cuda12]" for a driver below 580.'
)
OUT_OF_MEMORY = (
    "JAX takes 75% of a GPU's memory by default: set XLA_PYTHON_CLIENT_PREALLOCATE=false, close "
    "other programs on the GPU, or ask for a smaller output."
)
_NO_DRIVER = "No NVIDIA driver was found. Install one, or use device='cpu'."
_NO_GPU = "The NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
_TOO_OLD = (
    "The NVIDIA driver is too old{}. Update it to 525 or later for cuda12, or 580 for cuda13."
)
_EXPLANATIONS = {
    "CUDA_ERROR_NO_DEVICE": _NO_GPU,
    "CUDA_ERROR_STUB_LIBRARY": _NO_DRIVER,
    "CUDA_ERROR_OUT_OF_MEMORY": f"The GPU has too little free memory. {OUT_OF_MEMORY}",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": _TOO_OLD.format(" for the kernel's PTX"),
    "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER": _TOO_OLD.format(""),
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The NVIDIA driver's library and its kernel module differ "
    "in version. Restart the machine.",
}


def _driver() -> Any:
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError:
        raise DeviceError(
            f"NVIDIA's Python bindings, cuda-bindings, are missing. {INSTALL}"
        ) from None


def _call(name: str, *arguments: object) -> Any:
    """Call the driver, and return its result if it has one, or a tuple if it has several."""
    try:
        status, *results = getattr(_driver(), name)(*arguments)
    except RuntimeError as error:  # the bindings could not load the library, or this function
        missing = name != "cuDriverGetVersion"
        raise DeviceError(_TOO_OLD.format(f" to have {name}") if missing else _NO_DRIVER) from error
    if int(status):
        cause = getattr(status, "name", status)
        general = f"The NVIDIA driver failed in {name} with {cause}. Try device='cpu'."
        raise DeviceError(_EXPLANATIONS.get(cause, general))
    return results[0] if len(results) == 1 else tuple(results)


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    memory: int  # bytes
    clock: float  # Hz


def driver_version() -> str:
    """Return the newest CUDA version that the driver supports."""
    version = _call("cuDriverGetVersion")
    text = f"{version // 1000}.{version % 1000 // 10}"
    if version < OLDEST_DRIVER:
        raise DeviceError(_TOO_OLD.format(f": it supports only CUDA {text}"))
    return text


@cache
def gpus() -> tuple[Gpu, ...]:
    """Return the local GPUs, at least one, or raise a DeviceError that says why there is none."""
    driver_version()
    _call("cuInit", 0)
    found = tuple(_describe(ordinal) for ordinal in range(_call("cuDeviceGetCount")))
    if not found:
        raise DeviceError(_NO_GPU)
    return found


def _describe(ordinal: int) -> Gpu:
    device = _call("cuDeviceGet", ordinal)

    def attribute(name: str) -> int:
        key = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _call("cuDeviceGetAttribute", key, device)

    return Gpu(
        ordinal,
        name=_call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace"),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        memory=_call("cuDeviceTotalMem", device),
        clock=1e3 * attribute("CLOCK_RATE"),
    )


@cache
def _primary_context(gpu: Gpu) -> Any:
    """Retain the context for good, since loaded kernels live in it."""
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", gpu.ordinal))


@contextlib.contextmanager
def _current(gpu: Gpu) -> Iterator[None]:
    _call("cuCtxPushCurrent", _primary_context(gpu))
    try:
        yield
    finally:
        _clean_up("cuCtxPopCurrent")


def _clean_up(name: str, *arguments: object) -> None:
    """After a fault every call fails with the same error, which has already been raised."""
    with contextlib.suppress(DeviceError):
        _call(name, *arguments)


def free_memory(gpu: Gpu) -> int:
    with _current(gpu):
        return _call("cuMemGetInfo")[0]


class LoadedFunction:
    """A kernel that the driver has compiled for one GPU."""

    def __init__(self, gpu: Gpu, ptx: str, entry: str, block: int) -> None:
        self.block = block
        with _current(gpu):
            module = _call("cuModuleLoadData", ptx.encode() + b"\0")
            weakref.finalize(self, _unload, gpu, module).atexit = False
            self.handle = _call("cuModuleGetFunction", module, entry.encode())
            resident = _call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self.handle, block, 0)
        self.most_blocks = max(1, resident) * gpu.multiprocessors


def _unload(gpu: Gpu, module: object) -> None:
    with contextlib.suppress(DeviceError), _current(gpu):
        _call("cuModuleUnload", module)


class Stream:
    """Ordered work on one GPU, for one thread. Made by `stream`, which frees its memory."""

    def __init__(self, handle: Any, cleanup: contextlib.ExitStack) -> None:
        self._handle, self._cleanup = handle, cleanup

    def allocate(self, size: int, fill: int | None = None) -> int:
        """Return the address of `size` bytes set to `fill`. The driver refuses a size of 0."""
        if not size:
            return 0
        address = int(_call("cuMemAlloc", size))
        self._cleanup.callback(_clean_up, "cuMemFree", address)
        if fill is not None:
            _call("cuMemsetD8Async", address, fill, size, self._handle)
        return address

    def upload(self, array: np.ndarray) -> int:
        address = self.allocate(array.nbytes)
        self._copy("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes)
        return address

    def download(self, address: int, array: np.ndarray) -> None:
        """Wait for the work so far, and fill the contiguous `array` from `address`."""
        self._copy("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes)

    def _copy(self, name: str, target: int, source: int, size: int) -> None:
        if size:
            _call(name, target, source, size, self._handle)
            _call("cuStreamSynchronize", self._handle)

    def launch(
        self, function: LoadedFunction, blocks: int, values: Sequence[Any], types: Sequence[Any]
    ) -> None:
        grid, block, shared_memory = (blocks, 1, 1), (function.block, 1, 1), 0
        parameters = (tuple(values), tuple(types))
        _call(
            "cuLaunchKernel",
            function.handle,
            *grid,
            *block,
            shared_memory,
            self._handle,
            parameters,
            0,
        )


@contextlib.contextmanager
def stream(gpu: Gpu) -> Iterator[Stream]:
    with _current(gpu), contextlib.ExitStack() as cleanup:
        handle = _call("cuStreamCreate", int(_driver().CUstream_flags.CU_STREAM_NON_BLOCKING))
        cleanup.callback(_clean_up, "cuStreamDestroy", handle)
        try:
            yield Stream(handle, cleanup)
        finally:
            _clean_up("cuStreamSynchronize", handle)  # nothing may still use what is freed next
