"""The built-in systems. Each is a Lagrangian like any that a user writes."""

from jaxpend.systems._chain import chain, double_pendulum
from jaxpend.systems._pendulum import pendulum

__all__ = ["chain", "double_pendulum", "pendulum"]
