"""Compile an initial value problem, given as JAX functions, to one fused integration loop.

`trace` turns a function into a scalar `graph`, and `simplify` shrinks it. `stepper` describes the
loop over `lanes`, which `cpu` compiles and runs, or `ptx` and `gpu`. Nothing here knows mechanics.
"""
