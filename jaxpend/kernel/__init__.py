"""Compile an initial value problem, given as JAX functions, to one fused integration loop.

`trace` turns a function into a scalar `graph`, and `simplify` shrinks it. `stepper` describes the
loop over `lanes`, and `cpu` compiles and runs it. Nothing here knows about mechanics.
"""
