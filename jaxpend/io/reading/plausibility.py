"""Stop where a column states no unit, and its values speak against SI."""

import numpy as np

from jaxpend._errors import InputError
from jaxpend.io.reading import layouts
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System

_LARGEST_STEP = 1.0  # rad between samples, for most of them
_WIDEST_SWING = 2.5 * np.pi


def counts(t: np.ndarray) -> bool:
    t = t[np.isfinite(t)]
    return len(t) > 2 and bool((t == t.round()).all())


def check(
    source: str, system: System, t: np.ndarray, values: dict[str, np.ndarray], assumed: list[str]
) -> None:
    """Ask for the unit of one of the `assumed` roles, if need be."""

    def ask(role: str, why: str, examples: tuple[str, str]) -> InputError:
        return InputError(
            f"{source}: {role} has no unit, and {why}. State it, as in "
            f"units={{{role!r}: {examples[0]!r}}} or units={{{role!r}: {examples[1]!r}}}."
        )

    if "t" in assumed and len(t) > 10 and (counts(t) or np.median(np.diff(t)) > 2):
        raise ask("t", "steps by whole seconds; if it counts frames, give rate=", ("ms", "s"))
    angles = {
        k: x[np.isfinite(x)] for k, x in values.items() if k in assumed and k in system.angles
    }
    for role, angle in angles.items():
        if len(angle) > 2 and np.quantile(np.abs(wrap(np.diff(angle))), 0.8) > _LARGEST_STEP:
            raise ask(role, "jumps by whole radians between samples", ("deg", "rad"))
    if angles and all(_swing(angle) > _WIDEST_SWING for angle in angles.values()):
        raise ask(next(iter(angles)), "swings to and fro by more than a turn", ("deg", "rad"))
    for coord, rate in zip(system.coords, system.rates, strict=True):
        if coord in values and rate in values and {coord, rate, "t"} & set(assumed):
            ratio, correlation = layouts.rate_ratio(t, values[coord], values[rate])
            if correlation > 0.9 and not 0.4 < ratio < 2.5:
                role = next(
                    x
                    for x in ((rate, coord, "t") if ratio > 1 else (coord, "t", rate))
                    if x in assumed
                )
                examples = {rate: ("deg/s", "rpm"), coord: ("deg", "mm"), "t": ("ms", "s")}[role]
                raise ask(role, f"{rate} is {ratio:.3g} times the rate of {coord}", examples)


def _swing(angle: np.ndarray) -> float:
    """Return the usual way from one turning point to the next, if there are several."""
    angle = np.unwrap(angle)
    moving = np.diff(angle)
    ways = np.split(moving, np.flatnonzero(np.diff(np.sign(moving))) + 1)
    sizes = np.abs([way.sum() for way in ways])
    sizes = sizes[sizes > 0.05 * sizes.max(initial=0)]
    regular = len(sizes) >= 4 and np.ptp(angle) < 1.2 * sizes.max()  # unlike a link that tumbles
    return float(np.median(sizes)) if regular else 0.0
