"""Time `jp.equations` against SymPy's LagrangesMethod, and see how its output grows.

The system is a chain of general links on a cart, with springs and both kinds of damping. SymPy
forms the equations and simplifies each entry of M and of the forces. jaxpend's time includes
tracing, M, C, K and the export to C. Each runs in a new process, with its imports done.
"""

import multiprocessing
import time
from collections.abc import Callable
from typing import Any

import sympy
from sympy.physics import mechanics

import jaxpend as jp
from experiments import command


def lagranges_method(links: int) -> tuple[Any, Any, Any, dict[str, Any]]:
    """Return M and the forces from SymPy's method, with the coordinates and the symbols."""
    names = jp.systems.chain(links, "body", "up", cart=True).params
    p, u, t = {name: sympy.Symbol(name) for name in names}, sympy.Symbol("u"), sympy.Symbol("t")
    q: Any = mechanics.dynamicsymbols(f"q0:{links + 1}")
    x, y, before = q[0], 0, sympy.S.Zero
    L, R = p["m0"] * x.diff(t) ** 2 / 2, p["b0"] * x.diff(t) ** 2 / 2
    for i, angle in enumerate(q[1:], 1):
        m, l, r, I, b, k, d = (p[f"{key}{i}"] for key in "mlrIbkd")
        across, up = x + r * sympy.sin(angle), y + r * sympy.cos(angle)
        L += m * (across.diff(t) ** 2 + up.diff(t) ** 2) / 2 + I * angle.diff(t) ** 2 / 2
        L -= m * p["g"] * up + k * (angle - before) ** 2 / 2
        R += (b * (angle - before).diff(t) ** 2 + d * angle.diff(t) ** 2) / 2
        x, y, before = x + l * sympy.sin(angle), y + l * sympy.cos(angle), angle
    method = mechanics.LagrangesMethod(L, q)
    method.form_lagranges_equations()
    applied = sympy.Matrix([u * int(k == 0) - R.diff(z.diff(t)) for k, z in enumerate(q)])
    return method.mass_matrix, method.forcing + applied, q, p | {"u": u, "t": t}


def by_sympy(links: int) -> tuple[float, int]:
    began = time.perf_counter()
    M, forces, _, _ = lagranges_method(links)
    size = sympy.count_ops(sympy.trigsimp(M.expand())) + sympy.count_ops(
        forces.expand().applyfunc(sympy.trigsimp)
    )
    return time.perf_counter() - began, size


def by_jaxpend(links: int) -> tuple[float, int]:
    jp.enable_x64()
    jp.equations(jp.systems.pendulum()).export("c")
    began = time.perf_counter()
    code = jp.equations(jp.systems.chain(links, "body", "up", cart=True)).export("c")
    return time.perf_counter() - began, len(code)


def in_new_process(job: Callable[[int], tuple[float, int]], links: int) -> tuple[float, int]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(job, (links,))


def main() -> None:
    sizes = (1,) if command.parser(__doc__).parse_args().small else (5, 10, 20, 40)
    ours = {links: in_new_process(by_jaxpend, links) for links in sizes}
    print("| links | seconds | characters of C | per n² |\n|---|---|---|---|")
    for links, (seconds, size) in ours.items():
        print(f"| {links} | {seconds:.2f} | {size:,} | {size / (links + 1) ** 2:.0f} |", flush=True)
    links = sizes[0]
    theirs = in_new_process(by_sympy, links)[0]
    ratio = theirs / ours[links][0]
    print(f"\nSymPy on {links} links: {theirs:.0f} s, {ratio:.0f}× as long (target 20× at 5)")


if __name__ == "__main__":
    main()
