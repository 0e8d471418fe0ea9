"""Time `jp.swing_up` against CasADi with IPOPT and random restarts, and as the knots grow.

Each must come within 1% of the best known cost. CasADi is told that cost and stops there, while
jaxpend is not, and runs its whole search and its proof.
"""

import argparse
import time
from typing import Any

import numpy as np

import jaxpend as jp
from experiments import casadi_peer
from experiments.swing_up_problems import Problem, problems


def timed(problem: Problem, **options: Any) -> tuple[float, jp.Plan]:
    began = time.perf_counter()
    plan = jp.swing_up(problem.system, **problem.options, **options)
    return time.perf_counter() - began, plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="of CasADi's restarts, averaged")
    parser.add_argument("--limit", type=float, default=90, help="seconds until CasADi gives up")
    options = parser.parse_args()
    jp.enable_x64()
    print(
        "| problem | cost / best known | cold | warm | CasADi | its starts "
        "|\n|---|---|---|---|---|---|"
    )
    totals, plans = np.zeros(3), {}
    for name, problem in problems().items():
        (cold, plan), (warm, _) = timed(problem), timed(problem)
        assert plan.ok
        plans[name], goal = plan, 1.01 * problem.best_known
        tries = [
            casadi_peer.seconds_to_reach(problem, goal, k, options.limit)
            for k in range(options.seeds)
        ]
        seconds, starts, reached = np.mean(tries, axis=0)
        totals += cold, warm, seconds
        theirs = f"{'over ' * bool(reached < 1)}{seconds:.1f} s | {starts:.0f}"
        print(
            f"| {name} | {plan.cost / problem.best_known:.3f} | {cold:.1f} s | {warm:.1f} s | "
            f"{theirs} |",
            flush=True,
        )
    print("| all six | | {:.0f} s | {:.0f} s | {:.0f} s | |\n".format(*totals))

    problem = problems()["double on a cart"]
    for what, more in (
        ("with the search", {}),
        ("from a guess", {"guess": plans["double on a cart"]}),
    ):
        few, many = (
            min(timed(problem, knots=knots, **more)[0] for _ in range(2)) for knots in (400, 4000)
        )
        print(
            f"400 and 4,000 knots, {what}: {few:.2f} s and {many:.2f} s, {many / few:.1f}× "
            "(target 15×)"
        )


if __name__ == "__main__":
    main()
