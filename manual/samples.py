"""The film and the lab file that a tutorial reads. Both are simulated by SciPy, not by jaxpend."""

from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

from experiments.rendering import Film

# A disc of 0.12 kg and 45 mm on a torsion wire. The truth is quoted in the tutorial.
_INERTIA, _STIFFNESS, _VISCOUS, _DRY = 1.2e-4, 2.4e-3, 1.0e-5, 2.0e-5
_COUNT = 0.25  # degrees, of the encoder


def write(folder: Path) -> None:
    faults = {"blur": 0.5, "noise": 1.5, "clutter": True, "shadow": True, "hand": 1.0, "roll": 3.0}
    Film((0.62,), (0.04,), (0.7,), 7.0, **faults).save(folder / "swing.mp4")

    def rates(t: float, x: np.ndarray) -> list[float]:
        friction = _VISCOUS * x[1] + _DRY * np.tanh(x[1] / 0.01)
        return [x[1], (-_STIFFNESS * x[0] - friction) / _INERTIA]

    t = np.arange(0, 25, 0.02)
    swing = solve_ivp(rates, (0, 25), [1.5, 0], "LSODA", t, rtol=1e-10, atol=1e-12)
    angles = np.round((np.degrees(swing.y[0]) + 4) / _COUNT) * _COUNT  # its zero is 4° off
    rows = [
        f"{time:.2f};{angle:.2f}".replace(".", ",") for time, angle in zip(t, angles, strict=True)
    ]
    lines = ["Torsion wheel (simulated)", "Time (s);Angle (°)", *rows]
    (folder / "wheel.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
