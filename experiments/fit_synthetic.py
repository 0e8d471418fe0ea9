"""Fit made-up recordings whose truth is known: from far guesses, and many times over."""

import numpy as np
from scipy.signal import lfilter

import jaxpend as jp
from experiments import command

CHAOTIC = {"l1": 0.3, "l2": 0.25, "m2": 0.6, "b1": 0.002, "b2": 0.001}
SWINGING = {"l": 0.5, "b": 0.02}
NOISE = np.radians(0.5)


def chaotic_recording(rng: np.random.Generator) -> jp.Data:
    """Return 20 s of a tumbling double pendulum at 100 Hz: wrapped angles, with 5% missing."""
    t = np.arange(0, 20, 0.01)
    run = jp.simulate(jp.systems.double_pendulum(**CHAOTIC), [2.5, 2.8], t=t)  # pyright: ignore[reportArgumentType]
    angles = np.angle(np.exp(1j * (run.q + NOISE * rng.normal(size=run.q.shape))))
    kept = rng.random(len(t)) > 0.05
    return jp.Data(t[kept], angles[kept])


def reaching_the_truth(guesses: int) -> int:
    """Count the guesses, up to 3 times off, from which every value ends within 2% of the truth."""
    rng = np.random.default_rng(0)
    data, count = chaotic_recording(rng), 0
    for _ in range(guesses):
        guess = {name: value * 3 ** rng.uniform(-1, 1) for name, value in CHAOTIC.items()}
        result = jp.fit(jp.systems.double_pendulum(**guess), data, list(CHAOTIC))
        count += result.ok and all(abs(result.params[k] / x - 1) < 0.02 for k, x in CHAOTIC.items())
    return count


def coverage(repeats: int, memory: float = 0.0, chaotic: bool = False) -> dict[str, float]:
    """Return how often each 95% interval holds the truth. `memory` correlates successive noise."""
    rng, t = np.random.default_rng(1), np.arange(0, 10, 0.02)
    truth = CHAOTIC if chaotic else SWINGING
    system = (jp.systems.double_pendulum if chaotic else jp.systems.pendulum)().with_params(**truth)
    clean = jp.simulate(system, [1.0], t=t).q if not chaotic else None
    held = dict.fromkeys(truth, 0)
    for _ in range(repeats):
        if clean is None:
            data = chaotic_recording(rng)
        else:
            noise = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=len(t) + 100))
            data = jp.Data(t, clean[:, 0] + NOISE * np.asarray(noise)[100:])
        guess = system.with_params(**{name: 1.5 * value for name, value in truth.items()})
        result = jp.fit(guess, data, list(truth))
        for name, value in truth.items():
            held[name] += abs(result.params[name] - value) <= 1.96 * result.stderr[name]
    return {name: count / repeats for name, count in held.items()}


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("--guesses", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=200)
    options = parser.parse_args()
    jp.enable_x64()
    guesses, repeats = (1, 1) if options.small else (options.guesses, options.repeats)
    print(f"{reaching_the_truth(guesses)} of {guesses} guesses reach the truth")
    for name, memory, chaotic in [
        ("pendulum, independent noise", 0.0, False),
        ("pendulum, noise correlated by 0.8", 0.8, False),
        ("chaotic double pendulum", 0.0, True),
    ]:
        shares = coverage(repeats, memory, chaotic)
        print(
            f"{name}:", ", ".join(f"{key} {share:.1%}" for key, share in shares.items()), flush=True
        )


if __name__ == "__main__":
    main()
