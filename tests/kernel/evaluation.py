"""Evaluate graph nodes, with NumPy or through compiled code."""

import numpy as np

from jaxpend.kernel.cpu import CpuKernel
from jaxpend.kernel.graph import evaluate
from jaxpend.kernel.problem import Batch, Problem


def interpret(roots, values):
    return np.array(evaluate(roots, values))


def compile_nodes(inputs, roots, dtype):
    """Return a function of rows of inputs: a kernel whose trajectories end at once and report."""
    graph = inputs[0].graph
    time, y, *outcome = graph.inputs(5, varies=True)
    zero = graph.constant(0)
    problem = Problem(
        shared=(),
        per_column=tuple(inputs),
        per_row=(),
        time=time,
        state=(y,),
        slope=(y,),
        piece=(),
        outcome=tuple(outcome),
        start=(zero,),
        span=zero,
        rate=(zero,),
        report=tuple(roots),
        controlled=1,
    )
    kernel = CpuKernel(problem, np.dtype(dtype))
    return lambda rows: kernel.run(Batch(np.zeros(0), rows, tol=1e-3)).reports
