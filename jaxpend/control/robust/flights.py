"""Draw runs at given levels of the faults, and fly them as one batch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpend._errors import InputError
from jaxpend._precision import FLOAT64
from jaxpend._types import Numbers
from jaxpend.control.robust.faults import Case, Fault
from jaxpend.control.robust.mission import Mission
from jaxpend.control.robust.rig import Conditions, Rig, RigState, with_forces
from jaxpend.engines import choice
from jaxpend.engines.base import Choice, Ensemble
from jaxpend.kernel.threefry import DIGIT_BITS
from jaxpend.mechanics.definition import with_raw_params
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.snapshot import snapshot
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import example, flatten
from jaxpend.ode.drive import SAME_INSTANT, Drive
from jaxpend.ode.hybrid import Trajectory
from jaxpend.ode.noise import Noise
from jaxpend.ode.solution import Settings
from jaxpend.simulation import inputs, solving
from jaxpend.simulation.bounds import StateBounds
from jaxpend.simulation.controller import Controller

OF_THE_PLANT = ("params", "start")  # the faults that need no rig
MOST_DELAY = 250  # samples; each is held in the state
_PUSHES, _PUSHED_SHARE, _PUSH_WIDTH = 3, 0.4, 0.4  # in that share of the hold; radians wide
_SLIP = 0.01  # the speed below which friction fades, in natural sizes
_RUNAWAY = 100  # natural rates
# A continuous law is sampled so often in a radian of the slowest and of the fastest motion.
_SAMPLES_PER_RADIAN, _MOST_SAMPLES = (100, 4), 10_000
_TICKS_PER_RADIAN = 16  # at which a system's own noise is drawn
_SPARE_STEPS, _STEPS_PER_SAMPLE, _STEPS_PER_RADIAN = 100_000, 4, 20


class Draws(NamedTuple):
    """The starts, the plants and the rigs of some runs, which each array's first axis counts."""

    q0: Any
    params: dict[str, Any]
    conditions: Conditions | None  # None if every rig is perfect
    key: Any  # of the system's own noise, if it has any


class Flown(NamedTuple):
    x: State  # at the output times; NaN past a failure
    u: Any  # the inputs that act until then, if the law is sampled
    status: Any
    choice: Choice
    memory: Any  # a sampled law's, at the end


def sample_rate(controller: Controller, mission: Mission, longest_delay: float) -> float:
    """Return the controller's own rate, or one at which a continuous law loses next to nothing."""
    if controller.rate and longest_delay * controller.rate > MOST_DELAY:
        raise InputError(
            f"A delay of {longest_delay:g} s is {longest_delay * controller.rate:g} samples, past "
            f"the limit of {MOST_DELAY}. Shorten it, or lower the controller's rate."
        )
    slow, fast = np.multiply(_SAMPLES_PER_RADIAN, [mission.sizes.slow, mission.sizes.fastest])
    rate = max(min(slow, _MOST_SAMPLES / (mission.end + mission.hold)), fast)
    return controller.rate or float(
        min(rate, MOST_DELAY / longest_delay if longest_delay else rate)
    )


def draw(
    mission: Mission,
    faults: Mapping[str, Fault],
    cases: Sequence[Case],
    counts: Sequence[int],
    rate: float,
    rng: np.random.Generator,
) -> Draws:
    """Return so many runs of each case. The cases share their random numbers, so they compare."""
    runs, n, sizes = max(counts), len(mission.goal), mission.sizes
    which = np.concatenate([np.arange(count) for count in counts])
    level = {name: np.repeat([case[name] for case in cases], counts, axis=0) for name in faults}
    params = {}
    for name, spread in zip(faults["params"].targets, level["params"].T, strict=True):
        value = mission.system.params[name]  # log-normal, so that no sign changes
        params[name] = value * np.exp(spread * rng.normal(size=(runs, *np.shape(value)))[which].T).T
    q0 = mission.start.q + level["start"] * rng.normal(size=(runs, n))[which]
    own = _keys(rng, runs)[which] if mission.system.noise else None
    present = {name: x for name, x in level.items() if name not in OF_THE_PLANT and x.any()}
    if not present:
        return Draws(q0, params, None, own)

    found: dict[str, Any] = present | {"key": _keys(rng, runs)[which]}
    times, places, peaks = rng.random((3, runs, _PUSHES))
    if "delay" in present:
        found["delay"] = level["delay"][:, 0] * rate
    if "lag" in present:
        with np.errstate(divide="ignore"):
            spans = 1 / (rate * level["lag"])  # a sample, in time constants
        found["lag"] = np.c_[np.exp(-spans), -np.expm1(-spans) / spans]
    if "pushes" in present:
        pushed = np.flatnonzero(level["pushes"].any(axis=0))
        places = np.eye(n)[pushed[(places * len(pushed)).astype(int)]]
        found["pushes"] = (places * (2 * peaks[..., None] - 1))[which] * level["pushes"][:, None]
        share = _PUSHED_SHARE * (np.arange(_PUSHES) + 0.5 + times / 2) / _PUSHES
        found["push_times"] = mission.end + mission.hold * share[which]
    if "friction" in present:  # held for a sample, it must not turn the motion back
        turned = 2 * level["friction"] / sizes.force * sizes.slow / rate
        found["friction"] = np.stack([level["friction"], np.maximum(_SLIP, turned) * sizes.x.v], 1)
    return Draws(q0, params, Conditions(*map(found.get, Conditions._fields)), own)


def _keys(rng: np.random.Generator, runs: int) -> np.ndarray:
    return rng.integers(2**DIGIT_BITS, size=(runs, 4)).astype(float)


class Flights(NamedTuple):
    """How the runs of a mission are flown."""

    mission: Mission
    rate: float
    queue: int  # the commands on their way
    runaway: np.ndarray
    t: np.ndarray
    tol: float
    device: str

    @classmethod
    def of(
        cls, mission: Mission, rate: float, draws: Draws, t: np.ndarray, tol: float, device: str
    ) -> "Flights":
        """Return the flights that suit these draws, and others at the same levels."""
        delays, sizes = draws.conditions and draws.conditions.delay, mission.sizes
        queue = 0 if delays is None else math.ceil(delays.max() - SAME_INSTANT)
        farthest = (np.abs(draws.q0 - mission.goal) / sizes.x.q).max(initial=1)
        runaway = _RUNAWAY * farthest * sizes.x.q * max(sizes.slow, sizes.pace)
        return cls(mission, rate, queue, runaway + np.abs(mission.start.v), t, tol, device)

    def __call__(
        self, controller: Controller, draws: Draws, watch: StateBounds | None = None
    ) -> Flown:
        """Fly a batch, or one run whose draws have no batch axis. Transforms go through this."""
        mission, t = self.mission, self.t
        size, system = len(draws.q0) if draws.q0.ndim == 2 else None, snapshot(mission.system)
        if draws.conditions:
            controller = replaced(controller, rate=self.rate)
        drive, pieces = inputs.prepare(controller, system, t, FLOAT64)
        system = with_raw_params(system, system.params | draws.params)
        start = solving.projected(system, mission.start._replace(q=draws.q0), t[0], strict=False)
        if draws.conditions:
            drive = self._on_the_rig(drive, draws.conditions)
            system = with_forces(system) if drive.size > len(system.inputs) else system
        drive = watch.added_to(drive) if watch and drive.memory else drive
        batched = [*jax.tree.leaves(draws), *(x for x in start if x.ndim == 2)] if size else []
        trajectory, ticks = Trajectory(system, start, t[0], t[-1], drive), 0.0
        if draws.key is not None:
            ticks = self.rate * math.ceil(_TICKS_PER_RADIAN * mission.sizes.fastest / self.rate)
            trajectory = replaced(trajectory, noise=Noise(draws.key, 1 / ticks, t[0], "float64"))
        structure, numbers = flatten(trajectory, batched)
        steps = _STEPS_PER_SAMPLE * (len(pieces.breaks) + ticks * t[-1])
        steps += _STEPS_PER_RADIAN * mission.sizes.fastest * t[-1]
        settings = Settings(self.tol, math.inf, _SPARE_STEPS + math.ceil(steps))
        work = Ensemble(structure, numbers, size, pieces, t, settings, 1, FLOAT64)
        where = choice.Where(device=self.device)
        solution, chosen = choice.run(lambda engine: engine.solve(work), where, size or 1)
        outline: Trajectory = example(structure)
        memory: Numbers = outline.output_layout.unpack(solution.saved).memory
        u = memory[..., : len(mission.u)] if drive.memory else None
        last = outline.layout.unpack(solution.end.y).memory
        return Flown(outline.state(solution.saved), u, solution.end.status, chosen, last)

    def _on_the_rig(self, drive: Drive, conditions: Conditions) -> Drive:
        feedback: Any = drive.feedback
        u, width = self.mission.u, _PUSH_WIDTH / self.mission.sizes.slow
        forced = conditions.pushes is not None or conditions.friction is not None
        size = len(u) + len(self.mission.goal) * forced
        rig = Rig(feedback.law.step, conditions, float(self.rate), width, self.runaway)
        lagging = u[: len(u) * (conditions.lag is not None)]
        state = RigState(feedback.state, np.tile(u, (self.queue, 1)), lagging)
        return Drive("feedback", size, replaced(feedback, law=rig, state=state, size=size))
