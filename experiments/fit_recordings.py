"""Fit real pendulums, and predict runs that were not fitted, beside the published models.

Each fit starts a factor of two off in every free size, with no friction. Point JAXPEND_DATA at a
folder that holds multiarm/, dfki/ and ibm/; docs/experiments.md says where to get them.
"""

from pathlib import Path

import jaxpend as jp
from experiments import command, dfki_arm, replay_multiarm

IBM_RATE = 400  # frames a second, as stated


def multiarm_guess(name: str) -> tuple[jp.System, list[str]]:
    """Return the published sizes, in turn doubled and halved, and their names."""
    published = replay_multiarm.published_system(name)
    n = len(published.coords)
    sizes = [f"{key}{i}" for i in range(1, n + 1) for key in "mrIl"][:-1]
    changes = {key: published.params[key] * 2.0 ** (-1) ** k for k, key in enumerate(sizes)}
    return jp.systems.chain(n, "body", "up", g=published.params["g"], **changes), sizes


def multiarm(folder: Path, name: str, friction: str = "bca") -> tuple[jp.Fit, float, float]:
    """Return the fit, and its window error and the published model's on the validation runs."""
    guess, sizes = multiarm_guess(name)
    data = jp.read(folder / "multiarm" / f"{name}.mat", guess, select="Y_id", quiet=True)
    links = range(1, len(guess.coords) + 1)
    result = jp.fit(guess, data, sizes + [f"{key}{i}" for key in friction for i in links])
    runs, seconds = replay_multiarm.recorded_angles(folder, name), replay_multiarm.WINDOWS[name][-1]
    assert result.system
    ours, published = (
        replay_multiarm.window_error(*replay_multiarm.predict(system, runs, seconds))
        for system in (result.system, replay_multiarm.published_system(name))
    )
    return result, ours, published


def dfki(folder: Path) -> tuple[jp.Fit, float, float]:
    result, published = dfki_arm.fitted(folder), dfki_arm.published_system()
    held_out = jp.read(folder / "dfki" / "run04.csv", published, quiet=True)
    assert result.system
    return result, *(dfki_arm.window_error(x, held_out) for x in (result.system, published))  # pyright: ignore[reportReturnType]


def ibm(folder: Path) -> jp.Fit:
    """Fit the pixels of one run, and predict the other."""
    guess = jp.systems.double_pendulum("body", m1=0.05, m2=0.05, l1=0.18, l2=0.14)
    fitted, other = (
        jp.read(folder / "ibm" / f"run{k}.csv", guess, rate=IBM_RATE, quiet=True) for k in (0, 1)
    )
    free = ["l1", "r1", "I1", "r2", "I2", "b1", "b2", "c1", "c2", "a1", "a2"]
    return jp.fit(guess, fitted, free, validation=other)


def main() -> None:
    small = command.parser(__doc__).parse_args().small
    folder = command.recordings() or command.unavailable(command.NO_RECORDINGS)
    jp.enable_x64()
    rows = []
    for name in ("single",) if small else ("single", "double", "triple", "dfki"):
        result, ours, published = dfki(folder) if name == "dfki" else multiarm(folder, name)
        print(result, end="\n\n")
        result.save(command.picture(f"fit_{name}.png"))
        rows.append(f"| {name} | {published:.3f}° | {ours:.3f}° | {ours / published:.2f} |")
        if name != "dfki" and not small:
            others = [multiarm(folder, name, friction)[1] / published for friction in ("bc", "b")]
            rows[-1] += " {:.2f} | {:.2f} |".format(*others)
    if not small:
        result = ibm(folder)
        result.save(command.picture("fit_ibm.png"))
        print(result, end="\n\n")
    print("| recording | published | fitted | ratio | without drag | viscous only |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
