"""What a column's name and unit say that it holds."""

import re
import unicodedata
from typing import NamedTuple

from jaxpend.io.reading import units

_GREEK = {
    "θ": "theta",
    "ϑ": "theta",
    "φ": "phi",
    "ψ": "psi",
    "ω": "omega",
    "τ": "tau",
    "α": "alpha",
    "β": "beta",
}
_WORDS = {
    "time": "t time times timestamp elapsed zeit temps tiempo tempo tijd tid czas время 时间 時間",
    "count": "frame frames index idx sample step n no nr num number id bild unnamed",
    "run": "run trial trajectory",
    "angle": "theta th phi angle angles ang winkel angulo angolo hoek vinkel угол 角度",
    "angular rate": "omega w gyro gyroscope gyr gyroskop winkelgeschwindigkeit drehrate",
    "coordinate": "q pos position",
    "rate": "v vel velocity rate speed dq qd qdot",
    "torque": "tau torque drehmoment",
    "force": "force f kraft",
    "input": "u input",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
# Words of columns that are derived, or are of no use.
_ACCELERATIONS = {"acc", "accel", "acceleration", "accelerometer", "beschleunigung"}
_IGNORED = _ACCELERATIONS | {"ddot", "absolute", "abs", "error", "err", "std", "sigma"}
_IGNORED |= {"uncertainty"}
MEASURED = {"meas", "measured", "raw", "actual"}


class Meaning(NamedTuple):
    kind: str  # of _WORDS or of a unit, "other", or empty if nothing is known
    number: int | None
    words: tuple[str, ...]


def words(name: str) -> tuple[str, ...]:
    """Split a name into words and numbers, in lower case and without accents."""
    name = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)).casefold()
    name = re.sub(r"^(w|ω|gyro?)([xyz])$", r"\1 \2", name.replace("\u0307", " dot "))
    name = "".join(
        f" {_GREEK[x]} " if x in _GREEK else x for x in name if not unicodedata.combining(x)
    )
    return tuple(re.findall(r"[^\W\d_]+|\d{1,9}", name))


def meaning(name: str, unit: str) -> Meaning:
    parts = words(name)
    index = next((int(part) for part in reversed(parts) if part.isdigit()), None)
    found = [_word(part) for part in parts]
    # In "Y_id" or "run 1 angle", these words do not say what is held.
    counting = all(
        x in ("count", "run") or part.isdigit() for x, part in zip(found, parts, strict=True)
    )
    kind = next((x for x in found if x and (counting or x not in ("count", "run"))), "")
    if "dot" in parts or parts[:1] == ("d",) or "rate" in found or "angular rate" in found:
        angular = "angle" in found or "angular rate" in found or "angular" in parts
        kind = "angular rate" if angular else "rate" if kind or "dot" in parts else ""
    stated = units.find(unit)
    # Tracker names the directions of the velocity and of the acceleration θv and θa.
    if not _IGNORED.isdisjoint(parts) or parts in (("theta", "v"), ("theta", "a")):
        kind = "other"
    elif stated and stated.kind != "any":
        kind = stated.kind
    elif unit and not kind:
        kind = "other"
    return Meaning(kind, index, parts)


def is_acceleration(name: str, unit: str) -> bool:
    per_square = re.fullmatch(r"m/s\^?2", unicodedata.normalize("NFKC", unit))
    return bool(per_square) or not _ACCELERATIONS.isdisjoint(words(name))


def _word(word: str) -> str:
    if word in _KINDS:
        return _KINDS[word]
    inner = word.removeprefix("d").removesuffix("dot")
    return "angular rate" if _KINDS.get(inner) == "angle" else ""
