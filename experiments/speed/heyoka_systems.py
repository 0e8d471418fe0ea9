"""The benchmarks' systems as heyoka expressions, reduced by hand and with constants folded in."""

import numpy as np
from heyoka import cos, expression, make_vars, sin, time  # pyright: ignore[reportMissingImports]
from heyoka import sum as total  # pyright: ignore[reportMissingImports]


def two_rods(g: float) -> list:
    a, b, va, vb = make_vars("a", "b", "va", "vb")
    s, c = sin(a - b), cos(a - b)
    fa, fb = -(vb**2) * s - 3 * g * sin(a), va**2 * s - g * sin(b)
    ab = (8 / 3 * fb - c * fa) / (16 / 9 - c**2)
    return [(a, va), (b, vb), (va, 3 / 8 * (fa - c * ab)), (vb, ab)]


def two_points(g: float) -> list:
    a, b, va, vb = make_vars("a", "b", "va", "vb")
    s, c = sin(a - b), cos(a - b)
    fa, fb = -(vb**2) * s - 2 * g * sin(a), va**2 * s - g * sin(b)
    aa = (fa - c * fb) / (2 - c**2)
    return [(a, va), (b, vb), (va, aa), (vb, fb - c * aa)]


def rods(g: float, n: int, cart: bool = False, spring: float = 0, damping: float = 0) -> list:
    """Return unit rods with a spring and a damper in each joint, perhaps on a unit cart."""
    q, v = ([expression(f"{letter}{i}") for i in range(n + cart)] for letter in "qv")
    moment = n - np.arange(n) - 0.5
    M = {(i, i): expression(moment[i] - 1 / 6) for i in range(n)}
    terms = [[-g * moment[i] * sin(q[i])] for i in range(n)]
    for i in range(n):
        for j in range(i):
            M[i, j], pull = moment[i] * cos(q[i] - q[j]), moment[i] * sin(q[i] - q[j])
            terms[i].append(-pull * v[j] ** 2)
            terms[j].append(pull * v[i] ** 2)
        if spring or damping:
            bend, pace = (q[i] - q[i - 1], v[i] - v[i - 1]) if i else (q[0], v[0])
            torque = spring * bend + damping * pace
            terms[i].append(-torque)
            terms[i - 1] += [torque] * (i > 0)
    if cart:
        M |= {(n, i): moment[i] * cos(q[i]) for i in range(n)} | {(n, n): expression(n + 1.0)}
        terms.append([moment[i] * sin(q[i]) * v[i] ** 2 for i in range(n)])
    a = _solved(M, [total(x) for x in terms])
    order = [n] * cart + list(range(n))
    return [(q[i], v[i]) for i in order] + [(v[i], a[i]) for i in order]


def _solved(lower: dict, f: list) -> list:
    """Solve a symmetric system from its last row up, which keeps a cart's constant pivot."""
    size, ratios = len(f), {}
    for k in reversed(range(size)):
        for i in range(k):
            ratios[k, i] = lower[k, i] / lower[k, k]
            f[i] = f[i] - ratios[k, i] * f[k]
            for j in range(i + 1):
                lower[i, j] = lower[i, j] - ratios[k, i] * lower[k, j]
    a = []
    for k in range(size):
        a.append(total([f[k] / lower[k, k], *(-ratios[k, i] * a[i] for i in range(k))]))
    return a


def driven(g: float) -> list:
    q, v = make_vars("q", "v")
    return [(q, v), (v, 1.5 * cos(2 / 3 * time) - sin(q) - 0.5 * v)]


def elastic(g: float) -> list:
    r, a, vr, va = make_vars("r", "a", "vr", "va")
    outward = r * (va**2 - 40) + g * cos(a) + 40
    return [(r, vr), (a, va), (vr, outward), (va, (-g * sin(a) - 2 * vr * va) / r)]


def henon_heiles(g: float) -> list:
    x, y, vx, vy = make_vars("x", "y", "vx", "vy")
    return [(x, vx), (y, vy), (vx, -x - 2 * x * y), (vy, y**2 - y - x**2)]


SYSTEMS = {
    "two rods": two_rods,
    "two Cartesian point masses": two_points,
    "three rods": lambda g: rods(g, 3),
    "two links on a cart": lambda g: rods(g, 2, cart=True, spring=2.0, damping=0.05),
    "driven pendulum": driven,
    "elastic pendulum": elastic,
    "Hénon–Heiles": henon_heiles,
    "ten links": lambda g: rods(g, 10),
}
