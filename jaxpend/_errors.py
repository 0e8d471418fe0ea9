"""The errors that a user can cause."""

import difflib
from collections.abc import Iterable

_MOST_NAMES_LISTED = 24


class Error(Exception):
    """Base of every error that a user can cause. The message names the cause and the cure.

    Examples:
        >>> try:
        ...     jp.systems.pendulum().with_params(l=-1)
        ... except jp.Error as error:
        ...     print("refused:", error)
        refused: ...
    """


class InputError(Error, ValueError):
    """An argument, a model or a file that cannot be used as it is."""


class UnsupportedError(Error):
    """A valid JAX function that the kernel cannot compile. Diffrax can run it."""


class DeviceError(Error):
    """A GPU that is missing, too small or faulty."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among `known`, with the nearest one suggested."""
    known = list(known)
    if not known:
        return InputError(f"Unknown {kind} {name!r}: there are none.")
    by_lower_case = {other.lower(): other for other in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.6)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(known[:_MOST_NAMES_LISTED])
    more = ", …" if len(known) > _MOST_NAMES_LISTED else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}{more}.")


def check_choice(kind: str, name: object, known: Iterable[str]) -> None:
    """Raise unless `name` is one of `known`."""
    known = list(known)
    if not isinstance(name, str) or name not in known:
        raise unknown_name(kind, name, known)
