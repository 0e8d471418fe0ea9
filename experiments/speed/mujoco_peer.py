"""MuJoCo's RK4 on those of the benchmark's systems that are mechanisms without a drive."""

from collections.abc import Callable
from typing import Any

import mujoco  # pyright: ignore[reportMissingImports]
import numpy as np

_HINGE = '<joint axis="0 -1 0" stiffness="{spring}" damping="{damping}"/>'
_ROD = f'<inertial pos="0 0 -0.5" mass="1" diaginertia="{1 / 12} {1 / 12} 1e-9"/>'
_POINT = '<inertial pos="0 0 {}" mass="1" diaginertia="2e-15 2e-15 2e-15"/>'


def _chain(links: int, mass: str, spring: float = 0, damping: float = 0) -> str:
    link = _HINGE.format(spring=spring, damping=damping) + mass
    return "".join(f'<body pos="0 0 {-(k > 0)}">{link}' for k in range(links)) + "</body>" * links


def _joints(links: int, cart: bool = False) -> np.ndarray:
    """Return the matrix from our coordinates to MuJoCo's, whose angles are relative."""
    matrix = np.eye(links + cart)
    matrix[cart:, cart:] -= np.eye(links, k=-1)
    return matrix


_CART = f'<body><joint type="slide" axis="1 0 0"/>{_POINT.format(0)}{{}}</body>'
_SPRING = '<joint type="slide" axis="0 0 -1" stiffness="40" springref="1"/>'
MODELS = {
    "two rods": (_chain(2, _ROD), _joints(2)),
    "two Cartesian point masses": (_chain(2, _POINT.format(-1)), _joints(2)),
    "three rods": (_chain(3, _ROD), _joints(3)),
    "two links on a cart": (_CART.format(_chain(2, _ROD, 2, 0.05)), _joints(2, cart=True)),
    "elastic pendulum": (_chain(1, _SPRING + _POINT.format(0)), np.eye(2)[::-1]),
    "ten links": (_chain(10, _ROD), _joints(10)),
}


def end_states(name: str, starts: np.ndarray, horizon: float) -> Callable[[float], np.ndarray]:
    """Return a function from the step to the states at the end."""
    library: Any = mujoco
    bodies, joints = MODELS[name]
    option = '<option integrator="RK4"><flag constraint="disable" sensor="disable"/></option>'
    xml = f"<mujoco>{option}<worldbody>{bodies}</worldbody></mujoco>"
    model, back = library.MjModel.from_xml_string(xml), np.linalg.inv(joints)
    data = library.MjData(model)

    def end(start: np.ndarray, steps: int) -> np.ndarray:
        library.mj_resetData(model, data)
        data.qpos, data.qvel = start.reshape(2, -1) @ joints.T
        library.mj_step(model, data, steps)
        return np.r_[back @ data.qpos, back @ data.qvel]

    def ends(dt: float) -> np.ndarray:
        steps = round(horizon / dt)
        model.opt.timestep = horizon / steps
        return np.array([end(start, steps) for start in starts])

    return ends
