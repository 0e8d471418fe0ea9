"""Angles, which count modulo a whole turn."""

import math
from typing import Any


def wrap(angle: Any) -> Any:
    """Return the equal angle between −π and π."""
    return angle - math.tau * (angle / math.tau).round()
