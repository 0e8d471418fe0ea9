"""A differentiable simulator for pendulums and small mechanisms, from one Lagrangian."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so `jaxpend --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
