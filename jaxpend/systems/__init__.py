"""The built-in systems. Each is a Lagrangian like any that a user writes."""

from jaxpend.systems._chain import acrobot, cart_pole, chain, double_pendulum, pendubot
from jaxpend.systems._furuta import furuta
from jaxpend.systems._pendulum import pendulum

__all__ = ["acrobot", "cart_pole", "chain", "double_pendulum", "furuta", "pendubot", "pendulum"]
