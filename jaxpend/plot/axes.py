"""What the pictures share."""

import math
from fractions import Fraction
from typing import Any

from matplotlib.ticker import FuncFormatter, MultipleLocator


def new_axes(size: tuple[float, float]) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def literal(text: str) -> str:
    """Keep Matplotlib from reading a user's name as a formula."""
    return text.replace("$", r"\$")


def ticks_in_pi(axis: Any, low: float, high: float) -> None:
    """Mark multiples of π, where the range is wide enough to hold a few."""
    turns = (high - low) / math.pi
    if not 0.5 <= turns <= 64:
        return

    def text(value: float, _: Any) -> str:
        multiple = Fraction(value / math.pi).limit_denominator(8)
        count = {0: "0", 1: "π"}.get(abs(multiple.numerator), f"{abs(multiple.numerator)}π")
        return (
            "−" * (multiple < 0) + count + f"/{multiple.denominator}" * (multiple.denominator > 1)
        )

    axis.set_major_locator(MultipleLocator(math.pi * 2 ** math.floor(math.log2(turns / 3))))
    axis.set_major_formatter(FuncFormatter(text))
