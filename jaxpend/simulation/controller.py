"""Feedback as a real rig applies it: limited, and perhaps sampled and late."""

import functools
import os
import types
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import (
    check_limit,
    is_traced,
    positive_number,
    real_number,
    shown,
)
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, Numbers, PyTree, Scalar, UserFunction, Vector
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.records import unchecked
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import Structure, flatten
from jaxpend.ode.drive import SAME_INSTANT, Law
from jaxpend.results.summary import Summarised, Table
from jaxpend.simulation.bounds import Excess, StateBounds
from jaxpend.simulation.loop import Loop
from jaxpend.simulation.sample import Estimator, Memory, Step, with_traced_law
from jaxpend.simulation.users_law import UsersLaw, check_state

MOST_DELAY = 100  # samples; each is held in the state


class Controller(Summarised, eqx.Module):
    """A feedback law, to pass to `jp.simulate` as `u`. Calling it gives the limited command.

    Args:
        law: `law(t, q, v)`, which returns the input. With a `state` it is `law(t, q, v, state)`,
            and returns the input and the state for the next sample. If it has a parameter named
            `z`, that gets the system's first-order states.
        max_input: The largest size of each input.
        rate: Samples a second, from the run's start; the input is held between them. By default
            the law acts continuously.
        delay: The time from a sample until its command acts, in s. Until the first does, the
            input is zero.
        state: The first value of what the law keeps from sample to sample: an array, or a pytree
            of arrays such as a dict. Booleans stay Booleans, and other numbers become floats.
        estimator: One from `jp.kalman`. The law then gets its estimate in place of the true
            state, for the time at which the command will act.

    Raises:
        jp.Error: A setting is out of range, or a state, a delay or an estimator has no rate.

    Examples:
        >>> damper = jp.Controller(lambda t, q, v: -5 * v, max_input=2, rate=100)
        >>> print(damper(0.0, [0.0], [1.0]))
        [-2.]
    """

    max_input: Any
    state: Any
    rate: float | None = eqx.field(static=True)
    delay: float = eqx.field(static=True)
    estimator: Estimator | None
    _law: Law
    _times: Any  # row k holds from time k − 1 to time k
    _rows: Any

    def __init__(
        self,
        law: UserFunction,
        *,
        max_input: ArrayLike | None = None,
        rate: float | None = None,
        delay: float = 0.0,
        state: PyTree = None,
        estimator: Estimator | None = None,
    ) -> None:
        if not callable(law):
            raise InputError(
                f"A controller needs a function law(t, q, v), not {type(law).__name__}."
            )
        state, flags = (None, ()) if state is None else check_state(state)
        self._set(UsersLaw(law, flags), max_input, rate, delay, state, estimator=estimator)

    def _set(
        self,
        law: Law,
        max_input: ArrayLike | None,
        rate: float | None,
        delay: float,
        state: PyTree = None,
        schedule: tuple[np.ndarray, np.ndarray] | None = None,
        estimator: Estimator | None = None,
    ) -> None:
        """Set the fields of every kind of controller. The state's leaves are arrays of floats."""
        self.rate, self.delay = check_timing(rate, delay, estimator)
        if state is not None and self.rate is None:
            raise InputError("A controller with a state is sampled. Give its rate, as in rate=500.")
        self.max_input = None if max_input is None else check_limit("max_input", max_input)
        self.state = np.zeros(0) if state is None else state
        self.estimator = estimator and estimator._timed(self.rate or 0.0, self.delay)
        if estimator and (own := getattr(self, "system", None)):
            _check_fits(own, "its estimator's system", estimator.system)
        self._law, (self._times, self._rows) = law, schedule or (np.zeros(0), np.zeros((1, 0)))

    @classmethod
    def _of(cls, *arguments: Any, **settings: Any) -> Self:
        """Return a controller from the arguments of `_set`, as for a law that wraps a `Step`."""
        fields: Any = types.SimpleNamespace()
        Controller._set(fields, *arguments, **settings)
        return unchecked(cls, **vars(fields))

    @property
    def _model(self) -> Definition | None:
        """The system that it was designed for, or its estimator's, if there is one."""
        return self.estimator.system if self.estimator else getattr(self, "system", None)

    @property
    def _ahead(self) -> float:
        """How long after a sample the law is evaluated: an estimator predicts across the delay."""
        return self.delay if self.estimator else 0.0

    @property
    def _memory(self) -> Memory:
        """The memory before the first sample."""
        return Memory(self.state, self.estimator and self.estimator._first())

    def _row(self, t: Any) -> Any:
        """Return the row of the table for a sample at the time t, or for each of many."""
        return self._row_at(t + self._ahead + (SAME_INSTANT / self.rate if self.rate else 0.0))

    def _row_at(self, t: Any) -> Any:
        xp = jnp if is_traced((self._rows, self._times, t)) else np
        return xp.asarray(self._rows)[xp.searchsorted(self._times, t, side="right")]

    def _step(self, system: Definition | None = None) -> Step:
        """Return the step on a plant, which is by default the `_model`. See `simulation.sample`."""
        system = system or self._model
        if system is None:
            raise InputError("A controller of your own does not know its system. Give system=.")
        model, size, limit = self._model or system, len(system.inputs), self.max_input
        if limit is not None and np.shape(limit) not in ((), (size,)):
            raise InputError(
                f"The controller limits {len(limit)} inputs, but the system has {size}."
            )
        _check_fits(model, "the system", system)
        n, k = len(model.coords), len(model.states)
        return Step(self._law, limit, self.estimator, self._ahead, n, k, size)

    def loop(self, system: Definition | None = None, t: float = 0.0) -> Loop:
        """Start the controller in a loop of your own, which gives it one sample at a time.

        Args:
            system: The plant. Only a law of your own that reads first-order states needs it.
            t: The time of the first sample, in s.

        Returns:
            The running controller. Its `step(measured)` returns the command, with no delay added,
            and its `state` and `estimate` are those after the last sample.

        Raises:
            jp.Error: The controller does not fit the system.

        Examples:
            >>> loop = jp.Controller(lambda t, q, v, s: (-s, s + q), rate=10, state=[1.0]).loop()
            >>> print(loop.step([2.0, 0.0]), loop.step([2.0, 0.0]), loop.t)
            [-1.] [-3.] 0.2
        """
        known = self._step(system) if system or self._model else None

        def step_for(size: int) -> Step:
            step = known or Step(self._law, self.max_input, None, 0.0, max(size // 2, 1), 0, None)
            return with_traced_law(step, self.state, self._rows.shape[1])

        return Loop(step_for, self._row, self._memory, self.rate, real_number("t", t))

    @in_float64
    def save(
        self,
        path: str | os.PathLike[str],
        system: Definition | None = None,
        *,
        dtype: DTypeLike = "float64",
        prefix: str = "jp",
    ) -> None:
        """Write the controller as source code that takes one sample a call, and needs no JAX.

        Args:
            path: A .c file, which is C99 and gets a header beside it, or a .py file for NumPy.
            system: The plant. Only a law of your own that has no estimator needs it.
            dtype: "float64" for C's `double`, or "float32" for `float`.
            prefix: What the names in C begin with, as in `jp_controller_step`.

        Raises:
            jp.Error: The file cannot be written, the law uses an operation that the kernel lacks,
                or it depends on the time and has no rate.

        Examples:
            >>> import runpy
            >>> jp.lqr(jp.systems.pendulum(), rate=200, max_input=3).save("balance.py")
            >>> runpy.run_path("balance.py")["Controller"]().step([2.5, 0.0])
            array([3.])
        """
        from jaxpend.simulation import exporting  # it loads the compiler

        exporting.save(self, path, system, dtype, prefix)

    def _table(self) -> Table:
        return Table("Controller", self._settings())

    def _settings(self) -> dict[str, str]:
        acts = "continuously" if self.rate is None else f"{self.rate:g} times a second"
        limits = [] if self.max_input is None else np.ravel(self.max_input)
        return {
            "acts": acts + f", {self.delay:g} s late" * bool(self.delay),
            "limit": ", ".join(f"{x:g}" for x in limits) if np.isfinite(limits).any() else "none",
        } | ({"measures": ", ".join(self.estimator.channels)} if self.estimator else {})

    @property
    def _watch(self) -> StateBounds | None:
        """The bounds whose excess `simulate` is to keep for `_review`."""
        return None

    def _review(self, t: np.ndarray, x: State, excess: Excess | None) -> str:
        """Return what the user should be warned of, given the motion that this law has made."""
        return ""

    @in_float64
    def __call__(self, t: ArrayLike, q: ArrayLike, v: ArrayLike, z: ArrayLike = ()) -> Vector:
        """Return the limited command at this time and state. z are the first-order states."""
        x, t = (
            State(*(jnp.atleast_1d(jnp.asarray(x, float)) for x in (q, v, z))),
            jnp.asarray(t, float),
        )
        row = self._row_at(t)
        parts = (self._law, self.state, self.max_input)
        if isinstance(self._law, UsersLaw) or not is_traced((t, x)):
            return _limited(*parts, t, x, row)
        return _unswitched_command(*flatten(parts), t, x, row)


def _check_fits(model: Definition, other: str, plant: Definition) -> None:
    """Raise unless the plant is like the model. It may have further first-order states."""
    (n, k, m), found = ((len(x.coords), len(x.states), len(x.inputs)) for x in (model, plant))
    if n != found[0] or (k not in (0, found[1]) and model.states != plant.states[:k]):
        raise InputError(
            f"The controller is for {n} coordinates and {k} first-order states, but {other} has "
            f"{found[0]} and {found[1]}."
        )
    if m != found[2]:
        raise InputError(
            f"The controller is for {m} input{'s' * (m != 1)}, but {other} has {found[2]}."
        )


def _limited(law: Law, state: Any, limit: Any, t: Scalar, x: State, row: Vector) -> Vector:
    u = jnp.atleast_1d(jnp.asarray(law(t, x, row, state)[0]))
    return u if limit is None else jnp.clip(u, -limit, limit)


@functools.partial(jax.jit, static_argnums=0)
def _unswitched_command(structure: Structure, numbers: list[Numbers], *at: Any) -> Vector:
    """Leave the switches of jaxpend's own laws to step control, inside a user's law too."""
    return _limited(*structure.combine(numbers), *at)


def check_timing(
    rate: float | None, delay: float, estimator: Estimator | None = None
) -> tuple[float | None, float]:
    if estimator is not None and not isinstance(estimator, Estimator):
        raise InputError(f"estimator must come from jp.kalman, and not be {shown(estimator)}.")
    if estimator is not None and rate is None:
        raise InputError(
            "A controller with an estimator is sampled. Give its rate, as in rate=500."
        )
    rate, delay = (
        None if rate is None else positive_number("rate", rate),
        real_number("delay", delay),
    )
    if delay < 0:
        raise InputError(f"delay cannot be negative, but is {delay:g}.")
    if delay and rate is None:
        raise InputError("A controller with a delay is sampled. Give its rate, as in rate=500.")
    if rate and delay * rate > MOST_DELAY:
        raise InputError(
            f"The delay is {delay * rate:g} samples, past the limit of {MOST_DELAY}. Lower the "
            "rate."
        )
    return rate, delay
