"""Arrays and messages as the page reads them."""

import base64
import json
from typing import Any

import numpy as np

from jaxpend._types import ArrayLike

Message = dict[str, Any]


def packed(array: ArrayLike, dtype: str = "<f4") -> str:
    """Return an array's bytes as text. Unlike JSON's numbers, they can hold inf and NaN."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(array, dtype).tobytes()).decode()


def line(message: Message) -> bytes:
    return json.dumps(message, allow_nan=False).encode() + b"\n"
