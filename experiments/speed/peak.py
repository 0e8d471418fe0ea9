"""How much of a core's rate of vector multiplications the inner loop uses, on two rods.

The peak is measured with independent fused multiply-adds. A step's multiplications, fused or not,
are counted in the longest block of its optimised code.
"""

import ctypes
import re
from typing import Any
from unittest import mock

import numpy as np
from llvmlite import ir

import jaxpend as jp
from experiments.speed.systems import works
from experiments.speed.timing import best_of, shown, table
from jaxpend.engines.kernel import equations
from jaxpend.kernel import cpu
from jaxpend.kernel.lanes import INDEX, POINTER, Lanes

_CHAINS, _UNROLLED = 12, 16
_MULTIPLY = re.compile(r"= fmul |call .*@llvm\.fma\.")


def _peak(width: int, turns: int) -> float:
    """Return vector instructions a second."""
    module, machine = ir.Module(), cpu.target_machine(cpu.host())
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), "spin")
    lanes = Lanes(function, width, np.dtype(float))
    memory, turn = lanes.variables_at(function.args[0], _CHAINS), lanes.variable(INDEX, 0)
    sums = [lanes.variable(first=lanes.load_uniform(function.args[0], k)) for k in range(_CHAINS)]
    with lanes.loop() as go_on_if_any:
        go_on_if_any(turn.value < turns)
        turn.set(turn.value + 1)
        for x in sums * _UNROLLED:
            x.set(x.value.fma(0.5, 1.0))
    for place, x in zip(memory, sums, strict=True):
        place.alignment = 8
        place.set(x.value)
    lanes.builder.ret_void()
    code = cpu.loaded(machine.emit_object(cpu.optimized(module, machine)), cpu.host())
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.get_function_address("spin"))
    numbers = np.ones(_CHAINS * width)
    return turns * _CHAINS * _UNROLLED / best_of(9, lambda: spin(numbers.ctypes.data))[0]


def _row(method: str, count: int, width: int, peak: float) -> tuple[str, list[str]]:
    work, built, build = works()["two rods"], [], cpu.build
    options: Any = {"t": [0, work.horizon], "tol": 1e-12, "threads": 1, "method": method}
    q0, v0 = np.hsplit(work.starts(count), 2)

    def steps() -> int:
        return jp.simulate(work.system, q0, v0, engine="kernel", **options).steps.sum()

    def spy(*arguments: Any) -> Any:
        built.extend([arguments[3].__name__, build(*arguments)])
        return built[-1]

    equations.kernel_for.cache_clear()
    with mock.patch.object(cpu, "build", spy):
        taken = steps()
    name, (module, *_) = built
    block = max(map(str, module.get_function("kernel").blocks), key=len)
    multiplications = len(_MULTIPLY.findall(block))
    each = best_of(9, steps)[0] * width / taken
    share = multiplications / each / peak
    return name.removesuffix("Step"), [
        f"{multiplications:,}",
        *shown(1e9 * each, " ns"),
        f"{share:.0%}",
    ]


def run(small: bool) -> None:
    width = cpu.host().vector_bytes // 8
    peak = _peak(width, 1000 if small else 1_000_000)
    rows = dict(_row(x, 16 if small else 2048, width, peak) for x in ("dop853", "auto"))
    print(f"The core's peak: {peak / 1e9:.1f} billion multiplications of {width} lanes a second")
    table(["method", "multiplications in a step", "time of a step", "share of the peak"], rows)
