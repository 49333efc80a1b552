"""A cart on a line, pushed by a bounded force and slowed by drag."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.transitions import finite_array

FORCE_LIMIT = 2.0
POSITION_WEIGHT, VELOCITY_WEIGHT, EFFORT_WEIGHT = 1.0, 0.1, 0.01
START_RANGE = (1.5, 1.0)  # random starts lie within this of the origin, in position and velocity


@dataclass(frozen=True)
class Cart:
    """The exact plant, for rows of (position, velocity) and of (force,), in NumPy or JAX."""

    dt: float = 0.1
    mass: float = 1.0
    linear_drag: float = 0.2
    quadratic_drag: float = 0.0

    def __call__(self, states: Any, actions: Any) -> Any:
        position, velocity = states[:, 0], states[:, 1]
        drag = (self.linear_drag + self.quadratic_drag * abs(velocity)) * velocity
        velocity = velocity + (self.dt / self.mass) * (actions[:, 0] - drag)
        position = position + self.dt * velocity  # velocity first: the new one moves the cart
        return states.__array_namespace__().array([position, velocity]).T


class CartEnv(gym.Env[np.ndarray, np.ndarray]):
    """`dynaloop/Cart-v0`. The reward is minus the cost of the step, and forces are clipped.

    `reset(options={"state": (position, velocity)})` chooses the start. Keywords go to `Cart`.
    """

    def __init__(self, render_mode: None = None, **plant: float) -> None:
        self.cart = Cart(**plant)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = gym.spaces.Box(-FORCE_LIMIT, FORCE_LIMIT, (1,), np.float64)
        self.state = np.zeros(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = self.np_random.uniform(-1, 1, 2) * START_RANGE
        state = finite_array("state", (options or {}).get("state", drawn), "2")
        if len(state) != 2:
            raise DynaloopError(f"The cart cannot start at {state}. Give (position, velocity).")
        self.state = state
        return self.state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        force = finite_array("action", np.ravel(action), "1").clip(-FORCE_LIMIT, FORCE_LIMIT)
        self.state = self.cart(self.state[None], force.reshape(1, 1))[0]
        position, velocity = self.state
        effort = force[0] / FORCE_LIMIT
        cost = (
            POSITION_WEIGHT * position**2
            + VELOCITY_WEIGHT * velocity**2
            + EFFORT_WEIGHT * effort**2
        )
        return self.state.copy(), -float(cost), False, False, {}
