"""Map the starts from which SDRE and LQR balance two links on a cart, with the same weights."""

import warnings

import numpy as np
from matplotlib.figure import Figure

import jaxpend as jp
from experiments import command

REACH, HORIZON, RATE, MAX_FORCE = 1.2, 10.0, 100, 200.0


def caught(side: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the angles along each axis, and for each controller which starts end upright."""
    system = jp.systems.chain(2, zero="up", cart=True, m1=0.5, m2=0.5, l1=0.5, l2=0.5)
    angles = np.linspace(-REACH, REACH, side)
    first, second = np.meshgrid(angles, angles)
    q0, found = np.c_[np.zeros(side**2), first.ravel(), second.ravel()], {}
    for name, design in (("LQR", jp.lqr), ("SDRE", jp.sdre)):
        controller = design(system, Q=[1, 10, 10, 1, 1, 1], R=0.1, max_input=MAX_FORCE, rate=RATE)
        fallen = jp.Event(lambda q, v, t, p: 9 - q[1] ** 2 - q[2] ** 2, terminal=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The pair")  # many of these starts are meant to fail
            run = jp.simulate(system, q0, t=[0, HORIZON], u=controller, tol=1e-6, events=[fallen])
        found[name] = (np.abs(run.q[:, -1]).max(axis=1) < 0.05).reshape(side, side)
    return angles, found


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("--side", type=int, default=31)
    options = parser.parse_args()
    jp.enable_x64()
    angles, found = caught(3 if options.small else options.side)
    figure = Figure(figsize=(9, 5.0), layout="constrained")
    for ax, (name, region) in zip(figure.subplots(1, 2, sharey=True), found.items(), strict=True):
        print(f"{name} balances {region.sum()} of {region.size} starts")
        ax.pcolormesh(angles, angles, region, cmap="Blues", vmin=0, vmax=1.3)
        ax.set(title=f"{name}: {region.mean():.0%} are balanced", xlabel="theta1 (rad)", aspect=1)
    figure.axes[0].set_ylabel("theta2 (rad)")
    figure.savefig(command.picture("sdre_region.png"), dpi=110)


if __name__ == "__main__":
    main()
