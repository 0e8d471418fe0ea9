"""Render films of a pendulum whose truth is known, with the faults of real ones.

The motion comes from SciPy and from equations that are written out here, not from jaxpend.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.integrate import solve_ivp

G = 9.81
Colour = tuple[float, float, float]
_SKIN, _ROD = (215, 165, 135), (70, 70, 75)
_CLOCK = Fraction(1, 90_000)
_SHIFT = 4  # bits of a pixel's fraction


@dataclass(frozen=True)
class Film:
    """Point masses of 1 kg on one or two links, and how they are filmed."""

    lengths: tuple[float, ...] = (0.5,)
    damping: tuple[float, ...] = (0.03,)  # in each joint
    start: tuple[float, ...] = (0.6,)
    seconds: float = 6.0
    rate: float = 30.0
    size: tuple[int, int] = (320, 240)
    colours: tuple[Colour, ...] = ((200, 40, 40), (40, 70, 200))
    radius: float = 0.025  # of a bob, in m
    rod: float = 0.004  # its width
    blur: float = 0.0  # the share of a frame's time for which the shutter is open
    noise: float = 0.0  # levels of 255
    clutter: bool = False
    shadow: bool = False
    flicker: float = 0.0  # of the exposure
    hand: float = 0.0  # seconds in which a hand lifts the bob and holds it; it waves afterwards
    roll: float = 0.0  # degrees by which the camera is turned about its axis
    yaw: float = 0.0  # and by which it looks from the side
    pitch: float = 0.0  # and from above
    shake: float = 0.0  # of the picture's height
    turned: int = 0  # quarter turns of the phone
    says_so: bool = True  # whether the file notes them
    uneven: bool = False  # the rate drifts and jitters, and frames are dropped
    slowed: float = 1.0
    post: float = 0.0  # the width of one that stands in front, in m
    neighbour: float = 0.0  # the length of another pendulum, to the right
    seed: int = 0

    @property
    def truth(self) -> dict[str, float]:
        numbers = [""] if len(self.lengths) == 1 else ["1", "2"]
        values = {"l": self.lengths, "b": self.damping}
        return {f"{k}{i}": x for k in values for i, x in zip(numbers, values[k], strict=True)}

    def times(self) -> np.ndarray:
        t = np.arange(0, self.hand + self.seconds, 1 / self.rate)
        if self.uneven:
            rng = np.random.default_rng(self.seed)
            t += 0.25 * (1 - np.cos(t)) + rng.uniform(0, 0.4 / self.rate, len(t))
            t = t[rng.random(len(t)) > 0.1]
        return t - t[0]

    def motion(self) -> Callable[[float], np.ndarray]:
        """Return the pivot and the bobs at a time, as x + iy in m with y down."""
        l, b = np.array(self.lengths), np.array(self.damping)
        below = len(l) - np.maximum.outer(range(len(l)), range(len(l)))  # the mass below both

        def rates(t: float, x: np.ndarray) -> np.ndarray:
            q, v = np.split(x, 2)
            friction, between = b * np.diff(v, prepend=0), q[:, None] - q
            force = -G * l * np.diag(below) * np.sin(q) + np.diff(friction, append=0)
            force -= (below * np.outer(l, l) * np.sin(between)) @ v**2
            return np.r_[v, np.linalg.solve(below * np.outer(l, l) * np.cos(between), force)]

        x0, span = np.r_[self.start, 0 * l], (0, self.seconds + 1)
        swing = solve_ivp(rates, span, x0, "DOP853", dense_output=True, rtol=1e-9, atol=1e-9).sol

        def joints(t: float) -> np.ndarray:
            lifted = np.sin(np.pi / 2 * np.clip(1.6 * t / self.hand, 0, 1)) ** 2 if self.hand else 1
            q = swing(t - self.hand)[: len(l)] if t > self.hand else lifted * np.array(self.start)
            return np.r_[0, np.cumsum(1j * l * np.exp(-1j * q))]

        return joints

    def seen(self, z: np.ndarray) -> np.ndarray:
        """Return where points of the swing's plane are in a steady picture, through a pinhole."""
        (width, height), reach = self.size, sum(self.lengths)
        middle, view = (0.5, 1.4) if len(self.lengths) == 1 else (0.25, 1.9)
        z, distance = z - 1j * middle * reach, 2 * view * reach / 1.5
        yaw, pitch = np.radians([self.yaw, self.pitch])
        x, depth = np.real(z) * np.cos(yaw), np.real(z) * np.sin(yaw)
        turned = (np.imag(z) + 1j * depth) * np.exp(1j * pitch)
        flat = (x + 1j * turned.real) / (1 + turned.imag / distance) * height / (view * reach)
        return complex(width, height) / 2 + flat * np.exp(1j * np.radians(self.roll))

    def save(self, path: Path) -> Path:
        rng, joints, wall = np.random.default_rng(self.seed), self.motion(), self._wall()
        grain = rng.normal(0, self.noise, (len(wall) + 64, *wall.shape[1:])).astype(np.float32)
        moments = (np.arange(7) - 3) / 7 * self.blur / self.rate if self.blur else [0.0]
        with av.open(str(path), "w") as file:
            stream = file.add_stream("libx264", 30, {"preset": "superfast", "threads": "1"})
            codec = stream.codec_context
            codec.width, codec.height = self.size[:: -1 if self.turned % 2 else 1]
            codec.time_base = _CLOCK
            if self.turned and self.says_so:
                stream.set_display_rotation(90 * self.turned)
            for t in self.times():
                picture = np.zeros(wall.shape, np.float32)
                for moment in t + np.array(moments):
                    picture += self._drawn(wall.copy(), moment, joints(moment))
                picture = cv2.GaussianBlur(self._shaken(picture, t), (0, 0), 0.6 + self.blur / 2)
                picture *= (1 + self.flicker * np.sin(2.3 * t)) / len(moments)
                picture += np.roll(grain[rng.integers(64) :][: len(wall)], rng.integers(999), 1)
                stored = np.rot90(np.clip(picture, 0, 255).astype(np.uint8), -self.turned)
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), "rgb24")
                frame.pts, frame.time_base = round(t * self.slowed / _CLOCK), _CLOCK
                file.mux(stream.encode(frame))
            file.mux(stream.encode())
        return path

    def _wall(self) -> np.ndarray:
        """Clutter is boxes, lines and discs of any colour, some of which look like the bob."""
        rng, wall = np.random.default_rng(self.seed), np.full((*self.size[::-1], 3), 190, np.uint8)
        for k in range(90 * self.clutter):
            a = (rng.random(2) * self.size).astype(int)
            b = (a + rng.normal(0, 0.12 * self.size[1], 2)).astype(int).tolist()
            colour = rng.uniform(30, 240, 3).tolist() if k % 10 else self.colours[0]
            if k % 5 == 0:
                cv2.circle(wall, a.tolist(), self.size[1] // 28, colour, -1, cv2.LINE_AA)
            elif k % 5 == 1:
                cv2.line(wall, a.tolist(), b, colour, 2, cv2.LINE_AA)
            else:
                cv2.rectangle(wall, a.tolist(), b, colour, -1)
        return wall

    def _drawn(self, picture: np.ndarray, t: float, joints: np.ndarray) -> np.ndarray:
        def fill(outline: np.ndarray, colour: Colour, on: np.ndarray = picture) -> None:
            z = self.seen(outline) * 2**_SHIFT
            points = np.rint(np.c_[np.real(z), np.imag(z)]).astype(np.int32)
            cv2.fillConvexPoly(on, points, colour, cv2.LINE_AA, _SHIFT)

        def bar(a: complex, b: complex, width: float, colour: Colour) -> None:
            side = 0.5j * width * (b - a) / abs(b - a)
            fill(np.array([a - side, a + side, b + side, b - side]), colour)

        disc, reach = np.exp(2j * np.pi * np.arange(24) / 24), sum(self.lengths)
        if self.shadow:
            light = np.full_like(picture, 255)
            for bob in joints[1:]:
                fill(1.1 * (bob + self.radius * (disc + 1)), (190, 190, 190), light)
            picture[:] = cv2.multiply(picture, cv2.blur(light, (5, 5)), scale=1 / 255)
        chains = [joints]
        if self.neighbour:
            angle = 0.3 * np.cos((G / self.neighbour) ** 0.5 * t)
            chains.append(0.6 * reach + np.array([0, 1j * self.neighbour * np.exp(-1j * angle)]))
        for chain in chains:
            for a, b in itertools.pairwise(chain):
                bar(a, b, self.rod, _ROD)
            for bob, colour in zip(chain[1:], self.colours, strict=False):
                fill(bob + self.radius * disc, colour)
        if self.hand:
            free = max(0.0, t - self.hand)
            grip = joints[-1] if t < self.hand else self._release
            palm = grip + 0.04 + 0.3 * reach * np.tanh(4 * free) + 0.03j * np.sin(3 * free)
            bar(palm, palm + reach * (1 + 0.4j), 0.05, _SKIN)
            fill(palm + 0.045 * disc, _SKIN)
        if self.post:
            bar(0.15 * reach - 1j * reach, 0.15 * reach + 2j * reach, self.post, (120, 90, 50))
        return picture

    @property
    def _release(self) -> complex:
        return np.sum(1j * np.array(self.lengths) * np.exp(-1j * np.array(self.start)))

    def _shaken(self, picture: np.ndarray, t: float) -> np.ndarray:
        if not self.shake:
            return picture
        waves = self.shake * np.sin(np.outer([1.1, 1.7, 0.8], [t, 4.3 * t])) @ [1, 0.3]
        camera = cv2.getRotationMatrix2D((0, 0), np.degrees(waves[2]) / 2, 1)
        camera[:, 2] += self.size[1] * waves[:2]
        return cv2.warpAffine(picture, camera, self.size, borderMode=cv2.BORDER_REFLECT)
