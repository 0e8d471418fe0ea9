"""The one way to name a system on the command line: a built-in, a model file or file.py:name."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxpend as jp
from jaxpend._errors import InputError, check_choice, unknown_name
from jaxpend.cli import values
from jaxpend.cli.spelling import BadSystemFile
from jaxpend.io.files import STORED
from jaxpend.io.models.files import load_model
from jaxpend.io.models.robots import reading as robots
from jaxpend.mechanics.actuator import LAG
from jaxpend.mechanics.system import System
from jaxpend.systems import _catalogue

_STRUCTURE = {
    "pendulum": (),
    "torsion-pendulum": (),
    "spherical-pendulum": ("links", "kind"),
    "double-pendulum": ("kind", "zero", "relative", "cart", "actuated"),
    "cart-pole": ("kind", "zero", "cart"),
    "pendubot": ("kind", "zero", "relative"),
    "acrobot": ("kind", "zero", "relative"),
    "chain": ("links", "kind", "zero", "relative", "cart", "actuated"),
}
_STRUCTURE = {k: x if k == "spherical-pendulum" else (*x, "stick") for k, x in _STRUCTURE.items()}
_ROBOTS, ONLY_OF_ROBOTS = (*robots.SUFFIXES, ".xacro", ".sdf"), ("limits", "collisions")
_OF_ROBOTS = ("actuated", "stick", *ONLY_OF_ROBOTS)


def find_system(
    name: str, structure: dict[str, Any], settings: list[str], fitted: Path | None = None
) -> System:
    """Return the named system, shaped by `structure`, with `fitted` and each --set applied."""
    structure = {
        flag: value
        for flag, value in structure.items()
        if value not in (None, []) and value is not False
    }
    lag = values.numbers("--lag", structure.pop(LAG, None))
    path, attribute = file_of(name)
    if path is None:
        name = name.replace("_", "-")
        check_choice(
            "system", name, [*_catalogue.BUILT_IN, "MODEL.toml", "ROBOT.urdf", "FILE.py:NAME"]
        )
    is_robot = path is not None and path.suffix.lower() in _ROBOTS
    if stray := sorted(structure.keys() - (_OF_ROBOTS if is_robot else _STRUCTURE.get(name, ()))):
        shaped = "a URDF or an MJCF file" if stray[0] in ONLY_OF_ROBOTS else "the built-in chain"
        raise InputError(f"--{stray[0]} does not apply to {name}. It shapes {shaped}.")

    if "actuated" in structure and is_robot:
        structure["actuated"] = [x.strip() for x in ",".join(structure["actuated"]).split(",")]
    elif "actuated" in structure:
        structure["actuated"] = values.numbers("--actuated", ",".join(structure["actuated"]))
    if "links" in _STRUCTURE.get(name, ()):
        structure["n"] = structure.pop("links", 3 if name == "chain" else 1)
    if structure.pop("stick", False):
        structure["dry_friction"] = "stick"
    system = _from_file(path, attribute, structure) if path else _catalogue.build(name, structure)
    stored = jp.load(fitted).params if fitted else {}
    if fitted and not (lag and LAG in stored):
        system = jp.load(fitted, _catalogue.with_terms(system, stored)).system
    if lag and LAG in system.params:
        raise InputError(f"{system.name} has a lag already. Change it with --set lag={lag[0]:g}.")
    if lag:
        structure[LAG] = lag if lag[1:] else lag[0]
        system = system.with_actuator(lag=structure[LAG])
    if fitted and lag and LAG in stored:  # the fit had this flag too
        system = jp.load(fitted, _catalogue.with_terms(system, stored)).system
    assignments = values.once_each("--set", map(values.assignment, settings))
    system = _catalogue.with_terms(system, assignments)
    changes = dict(_change(system, *assignment) for assignment in assignments.items())
    if path or fitted:
        return system.with_params(**changes)
    # A built-in is built anew, since some of its defaults follow from other parameters.
    return _catalogue.build(name, structure | changes)


def is_stored(name: str | Path) -> bool:
    """Tell whether a name is that of a stored result, which stands for its system."""
    return Path(name).suffix.lower() in STORED


def _stored_system(path: Path) -> System:
    if (system := jp.load(path).system) is None:
        raise InputError(
            f"{path} does not hold its system. If that was written in Python, name it, as in "
            f"FILE.py:NAME --fitted {path}."
        )
    return system


def file_of(name: str) -> tuple[Path | None, str]:
    """Return the file that holds the system, if it is no built-in, and its name in there."""
    if name.lower().endswith((".py", ".toml", *_ROBOTS)) or is_stored(name):
        return Path(name).expanduser(), ""
    path, colon, attribute = name.rpartition(":")
    return Path(path).expanduser() if colon else None, attribute


def _change(system: System, name: str, numbers: list[float]) -> tuple[str, np.ndarray]:
    check_choice("parameter", name, system.params)
    shape = getattr(system.params[name], "shape", None)
    if shape is None:
        raise InputError(f"--set {name}: this parameter is a pytree. Set it in the Python file.")
    if len(numbers) != np.prod(shape):
        raise InputError(
            f"--set {name} takes {np.prod(shape, dtype=int)} value{'s' * bool(shape)}, not "
            f"{len(numbers)}. Commas separate values; the decimal mark is a point."
        )
    return name, np.reshape(numbers, shape)


def _from_file(path: Path, attribute: str, options: dict[str, Any]) -> System:
    """Read a model, or run the user's Python file, as Python would, and pick the system out."""
    if path.suffix.lower() in (".toml", *_ROBOTS):
        if attribute:
            raise InputError(f"{path} holds one system. Leave out :{attribute}.")
        try:
            return load_model(path, **options)
        except InputError as error:
            raise BadSystemFile(str(error)) from error
    if is_stored(path):
        return _stored_system(path)
    with running(path):
        names = runpy.run_path(str(path))
        found = names.get(attribute)
        if callable(found):
            found = found()

    systems = [key for key, value in names.items() if isinstance(value, System)]
    if not attribute and len(systems) == 1:
        return names[systems[0]]
    if isinstance(found, System):
        return found
    if not systems:
        raise InputError(f"{path} defines no jp.System. Add one, as in system = jp.System(...).")
    if not attribute:
        raise InputError(f"{path} defines several systems. Name one, as in {path}:{systems[0]}.")
    raise unknown_name(f"system in {path}:", attribute, systems)


@contextlib.contextmanager
def running(path: Path) -> Iterator[None]:
    """Run a user's Python file in this block, and report its faults in its own terms."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name a file and what it defines as FILE.py:NAME.")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # keep --json's output clean
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
        line = f", line {lines[-1]}" if lines else ""
        cause = str(error).partition("\n")[0]
        raise BadSystemFile(f"{path}{line}: {type(error).__name__}: {cause}") from error
