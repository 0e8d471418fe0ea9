"""Six swing-up problems, from hanging to upright at rest, for the least ∫u² dt.

The best known costs come from CasADi with IPOPT: Hermite–Simpson collocation from many random
starts, refined on a finer grid. They are not proven optima.
"""

import math
from typing import Any, NamedTuple

import jaxpend as jp

ARM: dict[str, Any] = {
    "m1": 0.5235, "l1": 0.2, "r1": 0.2, "I1": 0.01095,
    "m2": 0.6256, "l2": 0.3, "r2": 0.2557, "I2": 0.00997,
}  # fmt: skip


class Problem(NamedTuple):
    system: jp.System
    options: dict[str, Any]  # of jp.swing_up
    best_known: float


def problems(small: bool = False) -> dict[str, Problem]:
    """Return all six, or only the quickest."""

    def rods(n: int, size: float) -> jp.System:
        sizes: dict[str, Any] = {f"{key}{i + 1}": size for key in "ml" for i in range(n)}
        return jp.systems.chain(n, cart=True, **sizes)

    def task(duration: float, force: float, track: float | None = None) -> dict[str, Any]:
        bounds = {"bounds": {"x": (-track, track)}} if track else {}
        return {"duration": duration, "max_input": force} | bounds

    cart_pole = jp.systems.cart_pole(m1=0.3, l1=0.5)
    six = {
        "pendulum": Problem(jp.systems.pendulum(b=0.1), task(10, 2.5), 13.787),
        "cart-pole": Problem(cart_pole, task(2, 20, 2) | {"goal": (1, math.pi)}, 57.945),
        "pendubot": Problem(jp.systems.pendubot(**ARM), task(3, 6), 0.7628),
        "acrobot": Problem(jp.systems.acrobot(**ARM), task(3, 6), 0.3768),
        "double on a cart": Problem(rods(2, 0.5), task(3, 40, 1.5), 109.76),
        "triple on a cart": Problem(rods(3, 0.3), task(3.5, 60, 1.5), 110.84),
    }
    return {"cart-pole": six["cart-pole"]} if small else six
