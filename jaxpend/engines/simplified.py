"""M and f in JAX again, after the kernel's simplifier, which leaves XLA far less to compile."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import UnsupportedError
from jaxpend.engines.functions import count, unflatten
from jaxpend.engines.structure import MOST_CACHED, Structure
from jaxpend.kernel.graph import MEANING, Graph, reachable
from jaxpend.kernel.simplify import simplify
from jaxpend.kernel.trace import trace
from jaxpend.mechanics.dynamics import equations_of_motion
from jaxpend.mechanics.system import System


@functools.lru_cache(MOST_CACHED)
def simplified_terms(structure: Structure, dtype: np.dtype) -> Callable[..., Any]:
    """Return (M, f) as a function of (p, q, v, t, u), with p the system's numbers as one vector."""
    system: System = unflatten(structure, np.zeros(count(structure)))
    n, graph = len(system.coords), Graph()

    def terms(p: Any, q: Any, v: Any, t: Any, u: Any) -> Any:
        return equations_of_motion(unflatten(structure, p), q, v, t, u)

    inputs = [graph.inputs(count(structure), varies=False)]
    inputs += [graph.inputs(shape, varies=True) for shape in (n, n, (), len(system.inputs))]
    try:
        M, f = trace(graph, terms, *inputs)
        roots = simplify([*M.ravel(), *f])
    except UnsupportedError:
        return terms

    def simple(*arguments: Any) -> Any:
        given = zip(inputs, arguments, strict=True)
        values: dict[Any, Any] = {
            nodes[k]: x[k] for nodes, x in given for k in np.ndindex(nodes.shape)
        }
        for node in reachable(roots, values):
            # jax.numpy has NumPy's names.
            function = getattr(jnp, MEANING[node.op].__name__) if node.args else None
            result = function(*(values[x] for x in node.args)) if function else node.value
            values[node] = jnp.asarray(result, dtype)
        whole = jnp.stack([values[root] for root in roots])
        return whole[:-n].reshape(n, n), whole[-n:]

    return jax.jit(simple)
