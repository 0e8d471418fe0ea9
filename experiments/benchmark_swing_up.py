"""Time `jp.swing_up` against CasADi with IPOPT and random restarts, and as the knots grow.

Each must come within 1% of the best known cost. CasADi is told that cost and stops there, while
jaxpend is not, and runs its whole search and its proof.
"""

import importlib.util
import time
from typing import Any

import numpy as np

import jaxpend as jp
from experiments import command
from experiments.swing_up_problems import Problem, problems


def timed(problem: Problem, **options: Any) -> tuple[float, jp.Plan]:
    began = time.perf_counter()
    plan = jp.swing_up(problem.system, **problem.options, **options)
    return time.perf_counter() - began, plan


def by_casadi(problem: Problem, seeds: int, limit: float) -> tuple[float, str]:
    """Return CasADi's mean time, and its two cells of the table."""
    from experiments import casadi_peer

    goal = 1.01 * problem.best_known
    tries = [casadi_peer.seconds_to_reach(problem, goal, seed, limit) for seed in range(seeds)]
    seconds, starts, reached = np.mean(tries, axis=0)
    return seconds, f"{'over ' * bool(reached < 1)}{seconds:.1f} s | {starts:.0f}"


def growth(problem: Problem, plan: jp.Plan, sizes: tuple[int, int], repeats: int) -> None:
    for what, more in (("with the search", {}), ("from a guess", {"guess": plan})):
        few, many = (
            min(timed(problem, knots=knots, **more)[0] for _ in range(repeats)) for knots in sizes
        )
        print(
            f"{sizes[0]:,} and {sizes[1]:,} knots, {what}: {few:.2f} s and {many:.2f} s, "
            f"{many / few:.1f}× (target 15×)"
        )


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="of CasADi's restarts, averaged")
    parser.add_argument("--limit", type=float, default=90, help="seconds until CasADi gives up")
    options = parser.parse_args()
    jp.enable_x64()
    chosen, plans = problems(options.small), {}
    seeds, limit = (1, 0.1) if options.small else (options.seeds, options.limit)
    if not (has_casadi := importlib.util.find_spec("casadi")):
        print('CasADi is left out. Install it with pip install ".[peers]".')
    print("| problem | cost / best known | cold | warm | CasADi | its starts |")
    print("|---|---|---|---|---|---|")
    totals, cut_off = np.zeros(3), False
    for name, problem in chosen.items():
        (cold, plans[name]), (warm, _) = timed(problem), timed(problem)
        assert plans[name].ok
        seconds, theirs = by_casadi(problem, seeds, limit) if has_casadi else (0.0, "|")
        totals += cold, warm, seconds
        cut_off |= theirs.startswith("over")
        cost = plans[name].cost / problem.best_known
        print(f"| {name} | {cost:.3f} | {cold:.1f} s | {warm:.1f} s | {theirs} |", flush=True)
    theirs = f"{'over ' * cut_off}{totals[2]:.0f} s" if has_casadi else ""
    print(f"| all | | {totals[0]:.0f} s | {totals[1]:.0f} s | {theirs} | |\n")
    if options.small:
        growth(chosen["cart-pole"], plans["cart-pole"], (50, 100), repeats=1)
    else:
        growth(chosen["double on a cart"], plans["double on a cart"], (400, 4000), repeats=2)


if __name__ == "__main__":
    main()
