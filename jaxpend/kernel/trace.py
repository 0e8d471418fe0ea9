"""Run a JAX function on arrays of graph nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var
from numpy.typing import ArrayLike, DTypeLike

from jaxpend._errors import UnsupportedError
from jaxpend._internals import Tracer, expansion, scan_operands
from jaxpend._platform import with_stack_room
from jaxpend._types import PyTree
from jaxpend.kernel import arithmetic, linalg, movement
from jaxpend.kernel.arithmetic import Rule, dtype_of, elementwise, equal, select, shape_of
from jaxpend.kernel.custom import with_own_derivative
from jaxpend.kernel.deferred import transformed
from jaxpend.kernel.graph import Graph, Node
from jaxpend.kernel.iteration import repeated
from jaxpend.kernel.movement import constant_values

LONGEST_LOOP = 1024  # loops are unrolled


def trace(graph: Graph, function: Callable[..., Any], *arguments: PyTree) -> Any:
    """Return `function(*arguments)`, where the leaves on both sides are arrays of nodes.

    Raises:
        UnsupportedError: The function uses a primitive that has no scalar form here.
    """
    leaves, structure = jax.tree.flatten(arguments)
    arrays = [np.asarray(leaf, dtype=object) for leaf in leaves]
    shapes = [jax.ShapeDtypeStruct(array.shape, jnp.result_type(float)) for array in arrays]
    traced = jax.make_jaxpr(
        lambda *flat: function(*jax.tree.unflatten(structure, flat)), return_shape=True
    )
    jaxpr, result = with_stack_room(lambda: traced(*shapes))
    with np.errstate(invalid="ignore"):  # NumPy sees the flag that comparing a NaN constant sets
        return jax.tree.unflatten(jax.tree.structure(result), _run(graph, jaxpr, arrays))


def _run(graph: Graph, closed: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Interpret a jaxpr, closed or not."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values |= {x: _constants(graph, c) for x, c in zip(jaxpr.constvars, consts, strict=True)}

    def read(x: Var | Literal) -> np.ndarray:
        return _constants(graph, x.val) if isinstance(x, Literal) else values[x]

    for eqn in _needed(jaxpr):
        results = _apply(graph, eqn, [read(x) for x in eqn.invars])
        for x, result in zip(eqn.outvars, results, strict=True):
            array, shape = np.asarray(result, dtype=object), shape_of(x)
            values[x] = array if array.shape == shape else np.broadcast_to(array, shape)
    return [read(x) for x in jaxpr.outvars]


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """Return the equations that the outputs depend on."""
    live = {x for x in jaxpr.outvars if not isinstance(x, Literal)}
    needed = []
    for eqn in reversed(jaxpr.eqns):
        if not live.isdisjoint(eqn.outvars):
            needed.append(eqn)
            live.update(x for x in eqn.invars if not isinstance(x, Literal))
    return needed[::-1]


def _constants(graph: Graph, value: ArrayLike) -> np.ndarray:
    if isinstance(value, Tracer):
        raise UnsupportedError("a function reads a traced value that is not a parameter")
    _check_real(jax.typeof(value).dtype)
    return graph.constants(value)


def _check_real(dtype: DTypeLike) -> None:
    if getattr(dtype, "kind", "") not in ("b", "i", "u", "f"):
        raise UnsupportedError(f"it has no values of type {dtype}")


def _apply(graph: Graph, eqn: JaxprEqn, arrays: list[np.ndarray]) -> list[Any]:
    for x in eqn.outvars:
        _check_real(dtype_of(x))
    rule = _RULES.get(eqn.primitive.name, _evaluate)
    try:
        results = rule(graph, eqn, *arrays)
    except KeyError as error:  # a later JAX has renamed a parameter
        raise UnsupportedError(
            f"its rule for the primitive '{eqn.primitive.name}' does not fit JAX {jax.__version__}"
        ) from error
    return results if eqn.primitive.multiple_results else [results]


def _evaluate(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> Any:
    """Leave a primitive without a rule to JAX, which works if its arguments are constants."""
    values = [constant_values(array) for array in arrays]
    if eqn.effects or any(value is None for value in values):
        raise UnsupportedError(f"it has no rule for the JAX primitive '{eqn.primitive.name}'")
    typed = [jnp.asarray(value, dtype_of(x)) for value, x in zip(values, eqn.invars, strict=True)]
    results = eqn.primitive.bind(*typed, **eqn.params)
    return jax.tree.map(lambda result: _constants(graph, result), results)


def _call(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> list[np.ndarray]:
    return _run(graph, eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], arrays)


def _custom(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> list[np.ndarray]:
    return with_own_derivative(graph, trace, eqn, arrays, _call(graph, eqn, *arrays))


def _deferred(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> list[np.ndarray]:
    return transformed(graph, _run, eqn, arrays)


def _expand(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> list[np.ndarray]:
    """Run a primitive that JAX defines in terms of simpler ones."""
    shapes = [jax.ShapeDtypeStruct(shape_of(x), dtype_of(x)) for x in eqn.invars]
    return _run(graph, jax.make_jaxpr(expansion(eqn))(*shapes), arrays)


def _linear_solve(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> list[np.ndarray]:
    lengths = eqn.params["const_lengths"]
    first = lengths.matvec + lengths.vecmat
    arguments = [*arrays[first : first + lengths.solve], *arrays[sum(lengths) :]]
    return _run(graph, eqn.params["jaxprs"].solve, arguments)


def _cond(graph: Graph, eqn: JaxprEqn, index: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    which: Node = index.item()
    branches = eqn.params["branches"]
    if which.is_constant():
        return _run(graph, branches[int(which.value)], arrays)
    chosen = _run(graph, branches[0], arrays)
    for k in range(1, len(branches)):
        pairs = zip(_run(graph, branches[k], arrays), chosen, strict=True)
        chosen = [elementwise(select, equal(which, k), new, old) for new, old in pairs]
    return chosen


def _scan(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> list[np.ndarray]:
    length, (fixed, carried) = eqn.params["length"], scan_operands(eqn)
    if length > LONGEST_LOOP:
        raise UnsupportedError(f"its 'scan' has {length} steps, more than {LONGEST_LOOP}")
    carry = list(arrays[fixed : fixed + carried])
    stacked = [np.empty(shape_of(x), dtype=object) for x in eqn.outvars[carried:]]
    for k in range(length)[:: -1 if eqn.params["reverse"] else 1]:
        slices = [array[k, ...] for array in arrays[fixed + carried :]]
        results = _run(graph, eqn.params["jaxpr"], [*arrays[:fixed], *carry, *slices])
        carry = results[:carried]
        for stack, result in zip(stacked, results[carried:], strict=True):
            stack[k, ...] = result
    return carry + stacked


def _while(graph: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> list[np.ndarray]:
    for_test = eqn.params["cond_nconsts"]
    fixed = for_test + eqn.params["body_nconsts"]
    carry = list(arrays[fixed:])
    for _ in range(LONGEST_LOOP + 1):
        (test,) = _run(graph, eqn.params["cond_jaxpr"], [*arrays[:for_test], *carry])
        if test.ndim or not test.item().is_constant():
            if test.ndim or not graph.open_loops:
                break
            return repeated(
                lambda *x: _run(graph, eqn.params["cond_jaxpr"], [*arrays[:for_test], *x])[
                    0
                ].item(),
                lambda *x: _run(graph, eqn.params["body_jaxpr"], [*arrays[for_test:fixed], *x]),
                carry,
                LONGEST_LOOP,
            )
        if not test.item().value:
            return carry
        carry = _run(graph, eqn.params["body_jaxpr"], [*arrays[for_test:fixed], *carry])
    raise UnsupportedError(
        f"its 'while' loop does not end after a fixed count of at most {LONGEST_LOOP} turns"
    )


_CALLS = "jit closed_call eval_jaxpr checkpoint remat2"
_RULES: dict[str, Rule] = arithmetic.RULES | movement.RULES | linalg.RULES
_RULES |= dict.fromkeys(_CALLS.split(), _call)
_RULES |= {"call_hi_primitive": _expand, "custom_jvp_call": _custom, "custom_vjp_call": _custom}
_RULES |= {"deferred": _deferred}
_RULES |= {"cond": _cond, "custom_linear_solve": _linear_solve, "scan": _scan, "while": _while}
