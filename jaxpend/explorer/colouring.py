"""A view's values and colours, as messages for the page to paint."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, to_hex

from jaxpend.chaos.result import ChaosMap
from jaxpend.explorer.view import View
from jaxpend.explorer.wire import Message, packed
from jaxpend.plot import colours
from jaxpend.results.maps import attractors_in


def keys(view: View, kind: str) -> dict[int, str]:
    """Return the meaning of each colour that is off the scale."""
    never = {"time": "no flip", "count": "no flip", "basin": "unsettled"}.get(kind)
    found = {
        colours.NEVER: f"{never} in {view.horizon:g} s" if never else "infinite",
        colours.FAILED: "failed",
        colours.EXCLUDED: "no start",
    }
    if kind == "multiplier":
        found |= {colours.NEVER: "stable", colours.FAILED: "failed, or not periodic"}
    return found


def attractors(chaos: ChaosMap, scale: colours.Colours) -> list[dict[str, Any]]:
    """Return each attractor's colour, its words, and its state if it is one point."""
    if scale.kind != "basin":
        return []
    return [
        {"colour": to_hex(scale.cmap(k)), "words": words, "state": [*(state or {}).items()]}
        for k, (words, state) in enumerate(attractors_in(chaos))
    ]


def scale_message(view: View, chaos: ChaosMap, scale: colours.Colours) -> Message:
    return {
        "type": "scale",
        "kind": scale.kind,
        "low": float(scale.norm.vmin or 0),
        "high": float(scale.norm.vmax or 0),
        "log": isinstance(scale.norm, LogNorm),
        "levels": colours.LEVELS,
        "palette": packed(scale.palette, "u1"),
        "keys": list(keys(view, scale.kind).items()),
        "attractors": attractors(chaos, scale),
    }


def marks(values: np.ndarray, excluded: np.ndarray | None, scale: colours.Colours) -> np.ndarray:
    """Return each pixel's colour if that is off the scale, and otherwise 0."""
    with np.errstate(over="ignore"):
        indices = scale.indices(values, excluded, None)
    return np.where(indices < colours.LEVELS, 0, indices)
