"""The optional laws of friction of the built-in systems, as terms of Rayleigh's function."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import jax.numpy as jnp

from jaxpend._arguments import flag
from jaxpend._errors import check_choice
from jaxpend._types import Params, Scalar
from jaxpend.mechanics.dynamics import DEFAULT_SLIP_SPEED, SLIP_SPEED


@dataclass(frozen=True)
class Friction:
    """Which terms a system has. One that is left out costs nothing."""

    dry_friction: str | None
    quadratic_drag: bool

    @classmethod
    def of(cls, dry_friction: str | None, quadratic_drag: bool, names: Iterable[str]) -> "Friction":
        """Return the terms that were asked for, by their option or by naming a parameter."""
        letters = {name[0] for name in names if re.fullmatch(rf"[ac]\d*|{SLIP_SPEED}", name)}
        if dry_friction is not None:
            check_choice("dry_friction", dry_friction, ("smooth", "stick"))
        elif letters - {"a"}:
            dry_friction = "smooth"
        return cls(dry_friction, flag("quadratic_drag", quadratic_drag) or "a" in letters)

    def params(self, joints: Iterable[int | str], links: Iterable[int | str]) -> Params:
        """Return the terms' parameters, with their defaults."""
        dry = {f"c{i}": 0.0 for i in joints}
        dry |= {SLIP_SPEED: DEFAULT_SLIP_SPEED} if self.dry_friction == "smooth" else {}
        drag = {f"a{i}": 0.0 for i in links}
        return (dry if self.dry_friction else {}) | (drag if self.quadratic_drag else {})

    def dry(self, p: Params, joint: int | str, rate: Scalar) -> Scalar | float:
        """Give the force −c v / √(v² + v_slip²)."""
        if self.dry_friction != "smooth":
            return 0.0
        return p[f"c{joint}"] * jnp.sqrt(rate**2 + p[SLIP_SPEED] ** 2)

    def drag(self, p: Params, link: int | str, rate: Scalar) -> Scalar | float:
        """Give the force −a v |v|."""
        return p[f"a{link}"] * jnp.abs(rate) ** 3 / 3 if self.quadratic_drag else 0.0
