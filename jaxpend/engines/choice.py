"""The choice of engine and device, and the only fallback from one to another."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax

from jaxpend._errors import DeviceError, InputError, UnsupportedError, check_choice
from jaxpend._internals import under_transform, untraced
from jaxpend._platform import default_platform
from jaxpend.engines import devices
from jaxpend.engines.base import Choice, Engine, NotWorthwhileError, passing_over
from jaxpend.engines.kernel.engine import KernelEngine
from jaxpend.kernel import cuda

ENGINES = ("auto", "kernel", "diffrax")
_TITLES = {"kernel": "the kernel", "diffrax": "Diffrax"}

T = TypeVar("T")


class Where(NamedTuple):
    """What the user asked for."""

    engine: str = "auto"
    device: str = "auto"
    threads: int | None = None


def run(job: Callable[[Engine], T], where: Where, size: int = 1) -> tuple[T, Choice]:
    """Do a job of `size` trajectories on the first engine that can.

    If a GPU that was not asked for fails, the CPU takes over, since a fault there is JAX's too.
    Under a transform the job cannot move, and Diffrax takes over from a kernel that is not usable.
    """
    check_choice("engine", where.engine, ENGINES)
    check_choice("device", where.device, devices.DEVICES)
    device = _of_the_program(where.device) if under_transform() else where.device
    names, note = [where.engine], ""
    if where.engine == "auto" and device not in devices.DEVICES:
        names, note = ["diffrax", "kernel"], f"the kernel does not run on a {device.upper()}"
    elif where.engine == "auto":
        names = ["kernel", "diffrax"]
    refusals: list[str] = []
    for name in names:
        engine = _kind(name)(device, where.threads, size, optional=name != names[-1])
        try:
            return job(engine), Choice(name, engine.device, note)
        except NotWorthwhileError as error:
            note = str(error)
        except UnsupportedError as error:
            note = f"{_TITLES[name]} cannot run this: {error}"
        except DeviceError as error:
            if device == "auto" and engine.device == "gpu":
                note = passing_over("the GPU", "the CPU", error)
                found, choice = run(job, where._replace(device="cpu"), size)
                return found, choice._replace(note=note)
            if not (under_transform() and engine.optional):
                raise
            cuda.check_alive()
            note = passing_over("the GPU kernel", "Diffrax", error)
        refusals.append(note[0].upper() + note[1:] + ".")
    other = "kernel" if where.engine == "diffrax" else "diffrax"
    cure = "Simplify the system." if len(names) > 1 else f"Use engine={other!r} or 'auto'."
    raise UnsupportedError(" ".join([*refusals, cure]))


class JobSeries:
    """Jobs on one engine, which take the GPU from the first that is large enough until it fails.

    Values that are compared then come from the same code.

    Attributes:
        choice: That of the last job, with the last note of any.
        devices: Those that have been used.
    """

    def __init__(self, compiled: Choice, device: str) -> None:
        self.choice, self.devices = compiled, set[str]()
        self.where, self._size = Where(compiled.engine, device), 0

    def run(self, job: Callable[[Engine], T], size: int) -> T:
        self._size = max(self._size, size)
        found, chosen = run(job, self.where, self._size)
        if chosen.note:
            self.where = self.where._replace(device="cpu")
        self.choice = chosen._replace(note=chosen.note or self.choice.note)
        self.devices.add(chosen.device)
        return found


def compile_on_cpu(job: Callable[[Engine], T]) -> tuple[T, Choice]:
    """Prepare work that is done on plain numbers, whether or not a transform is tracing."""
    with untraced():
        return run(job, Where(device="cpu"))


def _of_the_program(asked: str) -> str:
    """Return the platform of the program that a transform is tracing."""
    if asked not in ("auto", platform := default_platform()):
        devices.jax_devices(asked)
        raise InputError(
            f"Under jit, vmap or grad, JAX picks the device, and it is on the {platform}. "
            f"Use jax.default_device around the call, in place of device={asked!r}."
        )
    return platform


def _kind(name: str) -> type[Engine]:
    if name == "kernel":
        return KernelEngine
    from jaxpend.engines.diffrax.engine import DiffraxEngine  # importing Diffrax takes a second

    return DiffraxEngine


def to_numpy(tree: T) -> T:
    """Bring results to the host, unless a transform is tracing them."""
    return tree if under_transform() else jax.device_get(tree)
