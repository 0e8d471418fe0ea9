"""Solve the six swing-up problems with several seeds, and fly each plan.

A plan is tracked at 500 Hz with its input limit raised by half: once on the exact plant, and a
thousand times with normal errors of 2% in each mass. It must then stay up for 5 s.
"""

import argparse
from pathlib import Path

import jaxpend as jp
from experiments.swing_up_problems import problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds, out = range(parser.parse_args().seeds), Path("out")
    jp.enable_x64()
    out.mkdir(exist_ok=True)
    print("| problem | best known | our costs | ok | held | share that stays up |")
    print("|---|---|---|---|---|---|")
    for name, (system, options, best_known) in problems().items():
        plans = [jp.swing_up(system, **options, seed=seed) for seed in seeds]
        limit = 1.5 * options["max_input"]
        trackers = [jp.track(plan, rate=500, max_input=limit) for plan in plans if plan.ok]
        held = sum(jp.robustness(x, params=0, start=0, within=1e-3, runs=1).share for x in trackers)
        shares = [jp.robustness(tracker, params=0.02, start=0).share for tracker in trackers]
        costs = ", ".join(f"{plan.cost:.5g}" for plan in plans)
        counts = f"{len(trackers)} | {held:.0f} | {min(shares):.1%} to {max(shares):.1%}"
        print(f"| {name} | {best_known} | {costs} | {counts} |", flush=True)
        for suffix in (".png", ".gif"):
            plans[0].save(out / f"swing_up_{name.replace(' ', '_')}{suffix}")
    print(f"\nSaved the pictures in {out}/")


if __name__ == "__main__":
    main()
