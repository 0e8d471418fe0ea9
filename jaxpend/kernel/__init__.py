"""Compile an initial value problem, given as JAX functions, to one fused integration loop.

`trace` turns a function into a scalar `graph`, and `simplify` shrinks it. `stepper` describes the
loop over `lanes`, with the steps of `runge_kutta` or `taylor`. `cpu` compiles and runs it, or `ptx`
and `gpu`. Nothing here knows mechanics.
"""
