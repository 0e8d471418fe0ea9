"""Compile the stepper for this machine's vector unit, and run it on all cores."""

import ctypes
import hashlib
import itertools
import math
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from time import perf_counter
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from jaxpend.kernel import checkpoints, frame, taylor
from jaxpend.kernel.cache import cached, is_cached
from jaxpend.kernel.graph import collector_paused
from jaxpend.kernel.lanes import INDEX, Lanes
from jaxpend.kernel.problem import Batch, Outputs, Problem
from jaxpend.kernel.runge_kutta import runge_kutta
from jaxpend.kernel.step import KernelStep
from jaxpend.kernel.stepper import Stepper
from jaxpend.kernel.tiers import Tiers
from jaxpend.kernel.transposition import Transposes
from jaxpend.kernel.zeros import factors

_FIRST_LAUNCH_WORK = 200_000  # graph operations per stage; a few milliseconds
_CACHE_LINE = 64  # bytes
_INLINE_COST = 400  # past this, twelve copies of the rate cost more to compile than they save
_SHORT_COST = 60  # of a rate that leaves most of the registers free
_LONGEST_QUICK = 250_000  # instructions; each takes about 12 bytes of the stack in quick code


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


def target_machine(processor: Processor, quick: bool = False) -> llvm.TargetMachine:
    initialize_llvm()
    # A JIT's usual code model spends ten bytes on the address of each constant. This one needs the
    # code and its constants in one piece of memory, which `loaded` sees to.
    is_near = processor.triple.startswith("x86_64") and "windows" not in processor.triple
    model: dict[str, Any] = {"codemodel": "small", "reloc": "pic"} if is_near else {}
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, processor.features, opt=0 if quick else 2, jit=True, **model
    )


def loaded(code: bytes, processor: Processor) -> llvm.ExecutionEngine:
    """Return an object file ready to run. It lasts as long as what is returned."""
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), target_machine(processor), use_lmm=True
    )
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _parsed(module: ir.Module, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return llvm.parse_assembly(str(module))


def optimized(
    module: ir.Module, machine: llvm.TargetMachine, thoroughly: bool = False
) -> llvm.ModuleRef:
    """Parse a module and optimise it for `machine`.

    On a CPU, LLVM's whole pipeline takes five times as long as a few passes, and gains nothing.
    """
    parsed = _parsed(module, machine)
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    if thoroughly:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(parsed, builder)
    return parsed


@collector_paused()
def build(
    problem: Problem,
    dtype: np.dtype,
    processor: Processor,
    method: type[KernelStep],
    width: int,
    quick: bool = False,
) -> tuple[llvm.ModuleRef, llvm.TargetMachine, int]:
    """Return the module of a kernel whose last parameter is its first lane.

    A `quick` one inlines and optimises nothing, and its target allocates registers as it goes.
    """
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*frame.TYPES, INDEX]), "kernel")
    kernel_frame = frame.Frame(Lanes(function, width, dtype), function.args[-1])
    hot_cost = 0 if quick else _INLINE_COST
    Stepper(problem, kernel_frame, method, hot_cost, cold_cost=0, shortcut=not quick).emit()
    quick &= sum(len(x.instructions) for f in module.functions for x in f.blocks) <= _LONGEST_QUICK
    machine = target_machine(processor, quick)
    return (_parsed if quick else optimized)(module, machine), machine, kernel_frame.slots


class MachineCode:
    """A kernel that is loaded. `make` returns its module, its target and its workspace's slots."""

    def __init__(
        self,
        key: object,
        processor: Processor,
        width: int,
        make: Callable[[], tuple[llvm.ModuleRef, llvm.TargetMachine, int]],
    ) -> None:
        def compile_now() -> bytes:
            module, machine, slots = make()
            return slots.to_bytes(8) + machine.emit_object(module)

        stored, self.width = cached((key, processor, width), compile_now), width
        self.slots, self._engine = int.from_bytes(stored[:8]), loaded(stored[8:], processor)
        self.length = len(stored)
        self.key = int.from_bytes(hashlib.sha256(stored).digest()[:7])  # the same in any process
        self.address = self._engine.get_function_address("kernel")
        self.launch = ctypes.CFUNCTYPE(None, *frame.C_TYPES, ctypes.c_int64)(self.address)


def gradient_code(maps: Transposes, dtype: np.dtype, alone: bool) -> MachineCode:
    """Return the kernel of a gradient, for one trajectory `alone` or for a batch."""
    width = 1 if alone else host().vector_bytes // dtype.itemsize

    @collector_paused()
    def make() -> tuple[llvm.ModuleRef, llvm.TargetMachine, int]:
        module, machine = ir.Module(), target_machine(host())
        slots = checkpoints.define_gradient(module, maps, dtype, width)
        return optimized(module, machine), machine, slots

    return MachineCode((maps.fingerprint(), dtype.name), host(), width, make)


def _aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Return integers that start on a cache line, so that threads' lanes share as few as can be."""
    spare = np.zeros(rows * columns + _CACHE_LINE // 8, np.int64)
    first = -spare.ctypes.data % _CACHE_LINE // 8
    return spare[first : first + rows * columns].reshape(rows, columns)


class CpuKernel:
    """A problem on this machine. It is compiled as batches need it."""

    def __init__(
        self, problem: Problem, dtype: np.dtype, processor: Processor | None = None
    ) -> None:
        self.problem, self.dtype, processor = problem, dtype, processor or host()
        self.width = processor.vector_bytes // dtype.itemsize
        if problem.tick and problem.cost <= _SHORT_COST:
            self.width *= 2  # drawing noise is one long chain, beside which a second vector fits
        self._processor = processor
        self._codes: dict[tuple[type[KernelStep], int, Problem], Tiers[MachineCode]] = {}
        self._quick: dict[tuple[type[KernelStep], int], MachineCode] = {}
        self._zeros, self._lean = np.ones(len(problem.shared), bool), None
        self._compiling = threading.Lock()
        self._first_budget = 1 + _FIRST_LAUNCH_WORK // (1 + problem.cost)
        may_expand = dtype == np.float64 and problem.method == "auto"
        self._taylor_cost = taylor.relative_cost(problem) if may_expand else math.inf

    def method(self, tol: float, cut_short: bool) -> type[KernelStep]:
        """Return the faster method. Neither the processor nor the batch's size has a say, so that
        they change no bit of a trajectory.
        """
        steps = 1.0 if cut_short or self.problem.tick else taylor.share_of_steps(tol)
        return taylor.TaylorStep if steps * self._taylor_cost < 1 else runge_kutta(self.problem)

    def code(self, method: type[KernelStep], size: int) -> MachineCode:
        """Return the optimised code for a batch of this size."""
        return self._tiers(self.problem, method, size, quick=False).optimized()

    def _specialized(self, shared: np.ndarray) -> Problem:
        """Return the problem with the `zeros` of all batches so far. They can only grow fewer."""
        with self._compiling:
            if self._lean is None or shared[self._zeros].any():
                self._zeros &= shared == 0
                inputs = list(itertools.compress(self.problem.shared, self._zeros))
                zeros = factors(self.problem.rate, inputs)
                self._lean = replace(self.problem, zeros=zeros) if zeros else self.problem
            return self._lean

    def _tiers(
        self, problem: Problem, method: type[KernelStep], size: int, quick: bool = True
    ) -> Tiers[MachineCode]:
        processor, width = self._processor, 1 if size == 1 else self.width

        def key(problem: Problem, quick: bool) -> object:
            return problem.fingerprint, self.dtype.name, method.__name__, quick

        def compiled(problem: Problem, quick: bool) -> MachineCode:
            make = partial(build, problem, self.dtype, processor, method, width, quick)
            return MachineCode(key(problem, quick), processor, width, make)

        def load(quick: bool) -> MachineCode:
            if quick and (method, width) not in self._quick:  # it serves any zeros
                self._quick[method, width] = compiled(self.problem, True)
            return self._quick[method, width] if quick else compiled(problem, False)

        with self._compiling:
            if (method, width, problem) not in self._codes:
                quick = quick and not is_cached((key(problem, False), processor, width))
                self._codes[method, width, problem] = Tiers(load, quick)
            return self._codes[method, width, problem]

    def run(
        self,
        batch: Batch,
        threads: int | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> Outputs:
        """Integrate every trajectory. `progress` is told how many have ended so far."""
        cut_short = batch.max_dt < math.inf or bool(np.isfinite(batch.breaks).any())
        method = self.method(batch.tol, cut_short)
        tiers = self._tiers(self._specialized(batch.shared), method, batch.size)
        tiers.expect(0)
        width = tiers.code.width
        threads = min(threads or available_cores(), math.ceil(batch.size / width))
        arrays = frame.input_arrays(batch, self.dtype)
        for name, shape in frame.output_shapes(self.problem, batch).items():
            arrays[name] = np.full(shape, np.nan, self.dtype)
        arrays["queue"] = np.zeros(1, np.int64)
        workspace = arrays["workspace"] = _aligned_zeros(tiers.code.slots, threads * width)
        values = {name: array.ctypes.data for name, array in arrays.items()}
        values |= frame.settings(batch) | {"all_lanes": workspace.shape[1]}
        cancelled, started = threading.Event(), perf_counter()

        def report() -> int:
            ended = int(workspace[frame.ENDED_SLOT].sum())
            if progress is not None:
                progress(ended)
            return ended

        def work(thread: int, keep_alive: object = arrays) -> None:
            first, own = thread * width, dict(values, budget=self._first_budget)
            while not cancelled.is_set():
                code, began = tiers.code, perf_counter()  # this keeps the code loaded
                code.launch(*(own[name] for name in frame.PARAMETERS), first)
                if not workspace[frame.BUSY_SLOT, first : first + width].any():
                    return
                own["budget"] = frame.next_budget(own["budget"], perf_counter() - began)
                if thread == 0:
                    begun = min(report() + threads * width, batch.size)
                    tiers.expect((perf_counter() - started) * batch.size / begun)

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
        tiers.count_call(perf_counter() - started)
        report()
        return frame.collect(self.problem, arrays, workspace)
