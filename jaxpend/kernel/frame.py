"""The calling convention of a kernel, the same on every target.

A launch takes a bounded number of steps, so that the caller can show progress and be interrupted.
Each lane then parks its trajectory in the workspace, and the next launch takes it up.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir

from jaxpend.kernel.lanes import DOUBLE, INDEX, POINTER, Lanes, Value, Variable
from jaxpend.kernel.problem import Batch, Outputs, Problem

INPUTS = ("shared", "columns", "rows", "times", "breaks", "pieces")
OUTPUTS = ("reports", "saved", "event_times")
# `queue` counts the trajectories handed out. `workspace` is (slots, all lanes) of 8 bytes each,
# zero at first.
POINTERS = (*INPUTS, *OUTPUTS, "queue", "workspace")
INTEGERS = (
    *("size", "n_columns", "n_times", "n_breaks", "piece_stride", "max_steps", "max_events"),
    *("all_lanes", "budget"),
)
REALS = ("tol", "max_dt")

PARAMETERS = (*POINTERS, *INTEGERS, *REALS)
TYPES = [POINTER] * len(POINTERS) + [INDEX] * len(INTEGERS) + [DOUBLE] * len(REALS)
C_TYPES = (
    [ctypes.c_void_p] * len(POINTERS)
    + [ctypes.c_int64] * len(INTEGERS)
    + [ctypes.c_double] * len(REALS)
)

# Slots of the workspace that the caller reads. The totals follow, as float64.
BUSY_SLOT = 0  # not zero while the lane has more to do
ENDED_SLOT = 1  # trajectories that the lane has ended
FIRST_TOTAL_SLOT = 2


def input_arrays(batch: Batch, dtype: np.dtype) -> dict[str, np.ndarray]:
    return {name: np.ascontiguousarray(getattr(batch, name), dtype) for name in INPUTS}


def output_shapes(problem: Problem, batch: Batch) -> dict[str, tuple[int, ...]]:
    return {
        "reports": (batch.size, len(problem.report)),
        "saved": (batch.size, len(batch.times), problem.saved),
        "event_times": (batch.size, len(problem.crossings), batch.max_events),
    }


def settings(batch: Batch) -> dict[str, Any]:
    return {
        "size": batch.size,
        "n_columns": len(batch.columns),
        "n_times": len(batch.times),
        "n_breaks": len(batch.breaks),
        "piece_stride": batch.pieces[0].size if len(batch.pieces) > 1 else 0,
        "max_steps": min(batch.max_steps or 0, 2**62),
        "max_events": batch.max_events,
        "tol": batch.tol,
        "max_dt": batch.max_dt,
    }


def collect(problem: Problem, arrays: dict[str, np.ndarray], workspace: np.ndarray) -> Outputs:
    """Return the outputs, with the totals combined over the lanes of `workspace`."""
    by_lane = workspace[FIRST_TOTAL_SLOT:].view(np.float64)
    totals = [getattr(by_lane[k], total.combine)() for k, total in enumerate(problem.totals)]
    return Outputs(**{name: arrays[name] for name in OUTPUTS}, totals=np.array(totals))


class Frame:
    """A running kernel's view of its parameters and of its lanes' places in the workspace."""

    def __init__(self, lanes: Lanes, first_lane: Any) -> None:
        self.lanes, self._first_lane = lanes, first_lane
        self.parameters = dict(zip(PARAMETERS, lanes.function.args, strict=False))
        self._kept: list[tuple[Variable, Any]] = []
        for name in POINTERS:
            if name != "queue":
                self.parameters[name].add_attribute("noalias")

    def __getitem__(self, name: str) -> Value:
        """Return an integer or real parameter in every lane."""
        scalar = self.parameters[name]
        if name in REALS and self.lanes.real != DOUBLE:
            scalar = self.lanes.builder.fptrunc(scalar, self.lanes.real)
        return self.lanes.splat(scalar)

    @property
    def slots(self) -> int:
        return len(self._kept)

    def new(self, element: Any = None) -> Variable:
        """Return a variable that lasts from one launch to the next."""
        return self.keep([self.lanes.variable(element)])[0]

    def new_vector(self, count: int, element: Any = None) -> list[Variable]:
        return self.keep(self.lanes.variables(count, element))

    def keep(self, variables: list[Variable]) -> list[Variable]:
        """Give each variable the next slot, and load what the last launch left there."""
        builder = self.lanes.builder
        for variable in variables:
            offset = builder.mul(self.parameters["all_lanes"], INDEX(self.slots))
            index = builder.add(offset, self._first_lane)
            place = self.lanes.address(self.parameters["workspace"], index, INDEX)
            vector = ir.VectorType(variable.element, self.lanes.width)
            variable.set(Value(self.lanes, builder.load(place, typ=vector, align=8)))
            self._kept.append((variable, place))
        return variables

    def park(self) -> None:
        for variable, place in self._kept:
            self.lanes.builder.store(variable.value.ir, place, align=8)

    def claim(self, wanted: Value) -> Value:
        """Take the next trajectories off the queue, one for each lane in the mask."""
        lanes, builder = self.lanes, self.lanes.builder
        bits = builder.zext(lanes.packed(wanted), INDEX)
        first = builder.atomic_rmw(
            "add", self.parameters["queue"], builder.ctpop(bits), "monotonic"
        )
        lower_lanes = (lanes.constant(1, INDEX) << lanes.numbering()) - 1
        return lanes.splat(first) + lanes.intrinsic("ctpop", lanes.splat(bits) & lower_lanes)
