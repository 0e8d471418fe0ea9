"""The symbols of a system, and what users put in the place of some."""

import graphlib
import numbers
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr, Symbol

from jaxpend._errors import InputError, check_choice
from jaxpend._types import ArrayLike
from jaxpend.mechanics.formulas import Formula
from jaxpend.mechanics.parameters import array_leaves
from jaxpend.mechanics.system import System
from jaxpend.symbolic.conversion import exact

MOST_PARAMETERS = 2000
Constants = float | str | Expr | Sequence[float | str | Expr] | ArrayLike  # numbers or formulas
Replacements = Mapping[str, Constants]


class Symbols(NamedTuple):
    q: list[Symbol]
    v: list[Symbol]
    a: list[Symbol]
    z: list[Symbol]
    u: list[Symbol]
    t: Symbol
    params: dict[str, Symbol]  # those that remain
    values: dict[str, float]  # their numbers in the system; NaN for one that a formula brought in
    entries: dict[str, list[Expr]]  # the expression for each number of each parameter


def symbols_of(system: System, replace: Replacements | None) -> Symbols:
    taken = {*system.variables, *system.params}

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    params, values, names = {}, {}, {}
    for name, shapes, sign in system._declarations:
        flat = [float(x) for leaf in array_leaves(system.params[name]) for x in np.ravel(leaf)]
        if len(values) + len(flat) > MOST_PARAMETERS:
            raise InputError(
                f"Equations may have {MOST_PARAMETERS:,} parameters, and {name} takes them past "
                "that."
            )
        names[name] = (
            [name] if shapes == ((),) else [fresh(f"{name}_{k}") for k in range(len(flat))]
        )
        params |= {key: sympy.Symbol(key, **{sign or "real": True}) for key in names[name]}
        values |= zip(names[name], flat, strict=True)
    u, t = [fresh(name) for name in system.inputs], fresh("t")
    a = [fresh(name + "_ddot") for name in system.coords]
    q, v, a, z, u, (t,) = (
        [sympy.Symbol(x, real=True) for x in group]
        for group in (system.coords, system.rates, a, system.states, u, [t])
    )

    replaced = _replacements(replace, names, params, moving=taken - params.keys())
    in_use = params | replaced
    entries = {name: [in_use[key] for key in keys] for name, keys in names.items()}
    params = {key: symbol for key, symbol in params.items() if key not in replaced}
    return Symbols(
        q, v, a, z, u, t, params, {key: values.get(key, np.nan) for key in params}, entries
    )


def _replacements(
    replace: Replacements | None,
    names: dict[str, list[str]],
    params: dict[str, Symbol],
    moving: set[str],
) -> dict[str, Expr]:
    """Return each replacement in the symbols that remain. New ones are added to `params`."""
    if not isinstance(replace, Mapping | None):
        raise InputError("replace must be a dict of numbers or formulas, as in {'r1': 'l1/2'}.")
    found, known = {}, [*names, *params]
    for name, value in (replace or {}).items():
        check_choice("parameter", name, dict.fromkeys(known))
        keys = names.get(name, [name])
        values = np.ravel(np.array(value, dtype=object))
        if len(values) != len(keys):
            raise InputError(f"{name} has {len(keys)} number(s), but is given {len(values)}.")
        found |= {
            key: expression(key, x, params, moving) for key, x in zip(keys, values, strict=True)
        }
    needs = {
        key: {x.name for x in value.free_symbols} & found.keys() for key, value in found.items()
    }
    try:
        for key in graphlib.TopologicalSorter(needs).static_order():
            found[key] = found[key].subs({params[other]: found[other] for other in needs[key]})
    except graphlib.CycleError as error:
        raise InputError(
            f"The replacements go round in a circle: {' → '.join(error.args[1])}."
        ) from None
    for key, value in found.items():
        if value.has(sympy.zoo, sympy.nan, sympy.oo, -sympy.oo, sympy.I):
            raise InputError(f"The replacement of {key} is not a finite real number.")
        if value.is_negative and params[key].is_nonnegative:
            raise InputError(f"Parameter {key} cannot be negative, but is replaced by {value}.")
    return found


def expression(what: str, value: object, params: dict[str, Symbol], moving: set[str]) -> Expr:
    """Return a number, a formula or a SymPy expression in the parameters' own symbols."""

    def symbol(name: str) -> Expr:
        if name in moving:
            raise InputError(f"{what} must be a constant, but {name} is not one parameter.")
        return params.setdefault(name, sympy.Symbol(name, real=True))

    if isinstance(value, str):
        formula = Formula(value)
        names = {
            x: sympy.pi if x == "pi" and x not in params else symbol(x)
            for x in sorted(formula.names)
        }
        spelled = {"abs": "Abs", "min": "Min", "max": "Max"}
        return formula.evaluate(names, sympy.Rational, lambda x: getattr(sympy, spelled.get(x, x)))
    if isinstance(value, sympy.Expr):
        value = value.xreplace({x: exact(float(x)) for x in value.atoms(sympy.Float)})
        return value.xreplace({x: symbol(str(x)) for x in sorted(value.free_symbols, key=str)})
    number = isinstance(value, numbers.Real) or hasattr(value, "dtype")
    if not number or isinstance(value, bool | np.bool_):
        raise InputError(f"{what} must be a number or a formula, not {value!r}.")
    return exact(float(value))  # pyright: ignore[reportArgumentType]
