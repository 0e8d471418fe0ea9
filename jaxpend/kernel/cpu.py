"""Compile the stepper for this machine's vector unit, and run it on all cores."""

import ctypes
import math
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from jaxpend.kernel import frame
from jaxpend.kernel.lanes import INDEX, Lanes
from jaxpend.kernel.problem import Batch, Outputs, Problem
from jaxpend.kernel.stepper import Stepper

_FIRST_LAUNCH_WORK = 200_000  # graph operations per stage; a few milliseconds
_CACHE_LINE = 64  # bytes
_INLINE_COST = 400  # past this, twelve copies of the rate cost more to compile than they save


class Processor(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        """Return the width of AVX-512, of AVX, or of NEON and SSE."""
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


@cache
def host() -> Processor:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the name then implies them
        features = ""
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def available_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@cache
def initialize_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(processor: Processor) -> llvm.TargetMachine:
    initialize_llvm()
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name, features=processor.features, opt=2, jit=True
    )


def loaded(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> llvm.ExecutionEngine:
    """Return a module as machine code, which lasts as long as what is returned."""
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def optimized(module: ir.Module, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Parse a module and optimise it for `machine`."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(parsed, builder)
    return parsed


def build(
    problem: Problem, dtype: np.dtype, processor: Processor
) -> tuple[llvm.ModuleRef, llvm.TargetMachine, frame.Frame]:
    """Return the optimised module of a kernel whose last parameter is its first lane."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*frame.TYPES, INDEX]), "kernel")
    lanes = Lanes(function, processor.vector_bytes // dtype.itemsize, dtype)
    kernel_frame = frame.Frame(lanes, function.args[-1])
    Stepper(problem, kernel_frame, hot_cost=_INLINE_COST, cold_cost=0).emit()
    machine = target_machine(processor)
    return optimized(module, machine), machine, kernel_frame


def _aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Return integers that start on a cache line, so that threads' lanes share as few as can be."""
    spare = np.zeros(rows * columns + _CACHE_LINE // 8, np.int64)
    first = -spare.ctypes.data % _CACHE_LINE // 8
    return spare[first : first + rows * columns].reshape(rows, columns)


class CpuKernel:
    """A problem compiled for this machine."""

    def __init__(
        self, problem: Problem, dtype: np.dtype, processor: Processor | None = None
    ) -> None:
        self.problem, self.dtype = problem, dtype
        module, machine, kernel_frame = build(problem, dtype, processor or host())
        self.width, self._slots = kernel_frame.lanes.width, kernel_frame.slots
        self._engine = loaded(module, machine)
        signature = ctypes.CFUNCTYPE(None, *frame.C_TYPES, ctypes.c_int64)
        self._function = signature(self._engine.get_function_address("kernel"))
        self._first_budget = 1 + _FIRST_LAUNCH_WORK // (1 + problem.cost)

    def run(
        self,
        batch: Batch,
        threads: int | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> Outputs:
        """Integrate every trajectory. `progress` is told how many have ended so far."""
        threads = min(threads or available_cores(), math.ceil(batch.size / self.width))
        arrays = frame.input_arrays(batch, self.dtype)
        for name, shape in frame.output_shapes(self.problem, batch).items():
            arrays[name] = np.full(shape, np.nan, self.dtype)
        arrays["queue"] = np.zeros(1, np.int64)
        workspace = arrays["workspace"] = _aligned_zeros(self._slots, threads * self.width)
        values = {name: array.ctypes.data for name, array in arrays.items()}
        values |= frame.settings(batch) | {"all_lanes": workspace.shape[1]}
        cancelled = threading.Event()

        def report() -> None:
            if progress is not None:
                progress(int(workspace[frame.ENDED_SLOT].sum()))

        def work(thread: int, keep_alive: object = arrays) -> None:
            first, own = thread * self.width, dict(values, budget=self._first_budget)
            while not cancelled.is_set():
                began = time.perf_counter()
                self._function(*(own[name] for name in frame.PARAMETERS), first)
                if not workspace[frame.BUSY_SLOT, first : first + self.width].any():
                    return
                own["budget"] = frame.next_budget(own["budget"], time.perf_counter() - began)
                if thread == 0:
                    report()

        helpers = [threading.Thread(target=work, args=(k,)) for k in range(1, threads)]
        try:
            for helper in helpers:
                helper.start()
            work(0)
            for helper in helpers:
                while helper.is_alive():
                    helper.join(frame.LAUNCH_SECONDS)
                    report()
        finally:
            cancelled.set()
        report()
        return frame.collect(self.problem, arrays, workspace)
