"""A map in words: its summary, and what is wrong with it."""

import math
from typing import Any

import numpy as np

from jaxpend.chaos.basin_statistics import Basins
from jaxpend.chaos.basins import UNSETTLED
from jaxpend.chaos.map_layers import MapLayers
from jaxpend.chaos.tally import FAILURES
from jaxpend.results.maps import ALIGNED, attractors_in, largest_stable, overview
from jaxpend.results.summary import Table, blaming_precision, failures

CHAOTIC_MEGNO = 4.0
_MOST_ATTRACTORS = 12


def summary(chaos: MapLayers, basins: Basins | None) -> Table:
    stats, (rows, columns) = chaos.stats, chaos.values.shape
    axes = (f"{a.name} from {a.low:.4g} to {a.high:.4g}" for a in (chaos.x_axis, chaos.y_axis))
    lines = {"axes": ", ".join(axes)}
    if chaos.z0 is not None:
        starts = zip(chaos._origin.states, chaos.z0, strict=True)
        varied = (chaos.x_axis.name, chaos.y_axis.name)
        if fixed := [f"{name} = {z:.6g}" for name, z in starts if name not in varied]:
            lines["start"] = ", ".join(fixed)
    lines |= {"input": chaos.input} if chaos.input else {}
    lines["values"] = "\n".join(
        f"{name}: {line}"
        for name, kind in chaos._kinds
        for line in (basins and kind == "basin" and basins._share_lines())
        or [described(overview(chaos[name]), kind, chaos.tol)]
    )
    for key, text in (("skipped", "too little energy to flip"), ("excluded", "no start")):
        if stats[key]:
            lines["values"] += f"\n{stats[key] / (rows * columns):.1%} of pixels have {text}"
    if basins:
        keys = [f"{k}: {x.words}" for k, x in enumerate(attractors_in(chaos)) if x.state]
        lines |= {"attractors": "\n".join(keys[:_MOST_ATTRACTORS])} if keys else {}
        lines |= basins._mixing_rows()
    lines |= {
        "trust": trust(stats, sampled=chaos.changes is None),
        "engine": chaos._origin.engine_line(chaos.values.dtype),
        "steps": f"{stats['steps']:,}, of which {stats['rejected_steps']:,} rejected",
        "failures": "\n".join(problems(chaos)) or "none",
        "energy": f"balanced to {stats['energy_error']:.1e} J at worst, "
        f"on energies up to {stats['largest_energy']:.4g} J",
    }
    time = "one period" if chaos._kinds[0][1] == "multiplier" else f"{chaos.horizon:g} s"
    title = f"Map of {chaos._origin.name}: {columns} × {rows} pixels over {time}"
    return Table(title, lines)


def problems(chaos: MapLayers) -> tuple[str, ...]:
    found = failures({way: int(chaos.stats.get(way.name.lower(), 0)) for way in FAILURES})
    if chaos._kinds[0][1] == "multiplier" and not found:
        excluded = False if chaos.excluded is None else overview(chaos.excluded)
        if share := np.mean(np.isnan(overview(chaos.values)) & np.logical_not(excluded)):
            found += (
                f"{share:.1%} of the starts do not come back after one period, and so have no "
                "multiplier. Start at an equilibrium, or on a periodic orbit",
            )
    for name in (name for name, kind in chaos._kinds if kind == "basin"):
        basins = overview(chaos.measures[name])
        if (basins == UNSETTLED).any() and not (basins > UNSETTLED).any():
            found += ("no motion reached an attractor. Lengthen the horizon, or give others",)
            break
    return blaming_precision(found, chaos.values.dtype)


def described(values: np.ndarray, kind: str, tol: float) -> str:
    """Sum up the values of a measure of this kind."""
    values = values[~np.isnan(values)]
    if not values.size:
        return "none"
    if kind == "time":
        share = np.isfinite(values).mean()
        first = f", the first at {values.min():.3g} s" * bool(share)
        return f"{share:.1%} within the horizon{first}"
    aligned = ALIGNED[values.dtype.name]
    chaotic = {"megno": values > CHAOTIC_MEGNO, "alignment": values < aligned}.get(kind)
    text = f"{values.min():.4g} to {values.max():.4g}, median {np.median(values):.4g}"
    if kind == "multiplier":
        return f"{text}; {np.mean(values <= largest_stable(tol)):.1%} stable"
    limit = f"above {CHAOTIC_MEGNO:g}" if kind == "megno" else f"below {aligned:g}"
    return text if chaotic is None else f"{text}; {chaotic.mean():.1%} {limit}"


def trust(stats: dict[str, Any], sampled: bool) -> str:
    """Say how many pixels a tighter solve has changed, of a sample or of all."""
    if not (count := stats["verified"]):
        return "not verified"
    lines = []
    for name, changed in stats["changed"].items():
        share = (changed + 1) / (count + 2)
        doubt = f" ± {math.sqrt(share * (1 - share) / count):.1%}" * sampled
        lines.append(f"{name}: {changed / count:.1%}{doubt} of pixels change")
    which = f"a sample of {count:,}" if sampled else "all"
    return "\n".join([*lines, f"when {which} are solved more tightly"])
