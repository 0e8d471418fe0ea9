"""Replay recordings of real one-, two- and three-arm pendulums with their published parameters.

The data and the parameters are those of Kaheman et al., arXiv:2205.06231. Point JAXPEND_DATA at a
folder that holds multiarm/single.mat, double.mat and triple.mat; docs/experiments.md says where
to get them.

The window error is the RMS angle error of free predictions. Windows start at sample 50 of each
validation run and then every 250 samples, from the measured angles and Savitzky–Golay rates.
"""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy.signal import savgol_filter

import jaxpend as jp
from experiments import command

SAMPLE_TIME = 1e-3
FIRST_START, STRIDE = 50, 250
FILTER_SAMPLES, FILTER_ORDER = 41, 4

# The last arm's length does not enter the equations, and was not published.
PUBLISHED: dict[str, dict[str, Any]] = {
    "single": {
        "m": [0.1475846],
        "r": [0.1477549],
        "I": [1.091185e-4],
        "b": [2.239401e-4],
        "g": 9.810013,
    },
    "double": {
        "m": [0.09384397, 0.13759597],
        "r": [0.10856521, 0.11677902],
        "l": [0.17271920],
        "I": [4.375294e-4, 1.268829e-3],
        "b": [2.371428e-4, 1e-5],
        "g": 9.808580,
    },
    "triple": {
        "m": [0.2581720, 0.2794278, 0.1186242],
        "r": [0.1599999, 0.2029392, 0.1837087],
        "l": [0.1727997, 0.2287],
        "I": [1.000435e-4, 3.141595e-4, 1.687390e-4],
        "b": [1.477095e-3, 2.595766e-4, 1e-5],
        "g": 9.808344,
    },
}
WINDOWS = {"single": (0.5, 1.0, 2.0), "double": (0.5, 1.0, 2.0), "triple": (0.5, 1.0, 1.4)}


def published_system(name: str) -> jp.System:
    links = {key: values for key, values in PUBLISHED[name].items() if key != "g"}
    params = {f"{key}{i}": x for key, values in links.items() for i, x in enumerate(values, 1)}
    return jp.systems.chain(
        len(links["m"]), kind="body", zero="up", g=PUBLISHED[name]["g"], **params
    )


def recorded_angles(folder: Path, name: str) -> list[np.ndarray]:
    """Return the angles of each validation run, (samples, arms)."""
    cells = scipy.io.loadmat(folder / "multiarm" / f"{name}.mat")["Y_vad"].ravel()
    return [cell[: len(cell) // 2].T for cell in cells]


def predict(
    system: jp.System, runs: list[np.ndarray], seconds: float, engine: str = "auto"
) -> tuple[jp.Run, np.ndarray]:
    """Return the predictions over all windows of this length, and what was measured."""
    samples = round(seconds / SAMPLE_TIME)
    measured, rates = [], []
    for angles in runs:
        rate = np.asarray(
            savgol_filter(angles, FILTER_SAMPLES, FILTER_ORDER, 1, SAMPLE_TIME, axis=0)
        )
        for first in range(FIRST_START, len(angles) - samples + 1, STRIDE):
            measured.append(angles[first : first + samples])
            rates.append(rate[first])
    windows, t = np.array(measured), np.arange(samples) * SAMPLE_TIME
    return jp.simulate(system, windows[:, 0], rates, t=t, engine=engine), windows


def window_error(run: jp.Run, measured: np.ndarray) -> float:
    """Return the RMS angle error in degrees."""
    return float(np.degrees(np.sqrt(np.mean((run.q - measured) ** 2))))


def main() -> None:
    from matplotlib.figure import Figure

    small = command.parser(__doc__).parse_args().small
    folder = command.recordings() or command.unavailable(command.NO_RECORDINGS)
    jp.enable_x64()
    figure = Figure(figsize=(10, 7), layout="constrained")
    names = ["single"] if small else list(PUBLISHED)
    rows = figure.subplots(len(names), 2, squeeze=False)
    for name, (motion, residual) in zip(names, rows, strict=True):
        system, runs = published_system(name), recorded_angles(folder, name)
        predictions = {seconds: predict(system, runs, seconds) for seconds in WINDOWS[name]}
        errors = (f"{window_error(*pair):.3f}° over {s:g} s" for s, pair in predictions.items())
        print(f"{name:7}", ", ".join(errors))
        run, measured = predictions[WINDOWS[name][-1]]
        motion.plot(run.t, np.degrees(run.q[0]), label=run.coords)
        dots = motion.plot(run.t[::25], np.degrees(measured[0, ::25]), "k.", markersize=3)
        dots[0].set_label("measured")
        motion.set(title=f"{name}: first window", xlabel="time (s)", ylabel="angle (°)")
        motion.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
        residual.plot(run.t, np.degrees(run.q[0] - measured[0]))
        residual.set(xlabel="time (s)", ylabel="predicted − measured (°)")
    figure.savefig(command.picture("replay_multiarm.png"), dpi=110)


if __name__ == "__main__":
    main()
