"""A goal as a task for any policy, on a fitted model or on the true plant."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.transitions import finite_array
from dynaloop.planning.goal import Goal

# The plant's delays and hidden lags show in its recent inputs, averaged over these shares of its
# response time.
MEMORIES = np.array([1 / 16, 1 / 4, 1])[:, None]


@dataclass(frozen=True)
class GoalObjective:
    """The `Objective` whose rewards over a trial sum to minus `Goal.cost`.

    Observations hold the outputs, disturbances and set points, and then the last inputs.
    """

    goal: Goal
    dt: float

    def __call__(self, observation: Any, action: Any, next_observation: Any, time: Any) -> Any:
        goal = self.goal
        last = observation[:, goal.observed :][:, : len(goal.inputs)]
        cost = goal.step_costs(observation, action, np.full(len(action), time * self.dt))
        moving = (time > 0) * goal.travel_cost(np.abs(action - last))
        reward = -(cost / goal.steps(self.dt) + moving)
        return reward, np.zeros(len(action)), goal.beyond_limits(observation).max(axis=-1)


class Scheduled(gym.Wrapper):
    """A model's environment, which takes disturbances as actions, as a plant that observes them."""

    def __init__(self, env: gym.Env, goal: Goal, dt: float) -> None:
        super().__init__(env)
        self._values = goal.disturbance_values(np.arange(goal.steps(dt) + 1) * dt)
        self._time = 0

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        outputs, info = self.env.reset(**options)
        self._time = 0
        return np.append(outputs, self._values[0]), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        outputs, *rest = self.env.step(np.append(action, self._values[self._time]))
        self._time += 1
        return np.append(outputs, self._values[self._time]), *rest  # type: ignore[return-value]


class GoalEnv(gym.Wrapper):
    """One episode is one trial of the goal. docs/models.md lists what is observed.

    Args:
        plant: Takes the inputs every `dt` seconds, and observes the outputs and disturbances.
        initial: The inputs that hold the plant at the start.
        response_time: In seconds.
    """

    def __init__(
        self, plant: gym.Env, goal: Goal, dt: float, initial: np.ndarray, response_time: float
    ) -> None:
        super().__init__(plant)
        self._goal, self._objective, self._initial = goal, GoalObjective(goal, dt), initial
        self._set_points = goal.set_points(np.arange(goal.steps(dt) + 1) * dt)
        self._low, self._high = goal.input_limits
        self._max_move = dt * np.array([each.rate_limit or np.inf for each in goal.inputs.values()])
        self._forgetting = np.vstack([1, 1 - np.exp(-dt / (MEMORIES * response_time))])
        self.metadata = dict(
            plant.metadata, goal_signals=goal.signals(dt), response_time=response_time
        )
        size = goal.observed + len(self._forgetting) * len(initial)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = gym.spaces.Box(self._low, self._high, dtype=np.float64)
        self._time: int | None = None

    def _observation(self, readings: Any, time: int) -> np.ndarray:
        names = [*self._goal.outputs, *self._goal.disturbances]
        if np.size(readings) != len(names):
            raise DynaloopError(
                f"The plant observed {readings!r:.80}. It must give {', '.join(names)}, in order."
            )
        self._seen = np.hstack([np.ravel(readings), self._set_points[time], self._recent.ravel()])
        self._time = time if time < len(self._set_points) - 1 else None
        return self._seen.copy()

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        readings, info = self.env.reset(**options)
        self._recent = np.tile(self._initial, (len(self._forgetting), 1))
        return self._observation(readings, 0), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if (time := self._time) is None:
            raise DynaloopError("No trial is under way. Call reset() first.")
        before, last = self._seen, self._recent[0]
        wanted = finite_array("action", np.ravel(action), str(len(last)))
        if wanted.shape != last.shape:
            inputs = ", ".join(self._goal.inputs)
            raise DynaloopError(f"Cannot apply {action!r:.80}. Give a number for each of {inputs}.")
        moved = wanted.clip(last - self._max_move, last + self._max_move)
        applied = moved.clip(self._low, self._high)
        readings, _, terminated, truncated, info = self.env.step(applied.copy())
        self._recent = (1 - self._forgetting) * self._recent + self._forgetting * applied
        after = self._observation(readings, time + 1)
        reward, _, violation = self._objective(before[None], applied[None], after[None], time)
        if (terminated or truncated) and self._time is not None:
            raise DynaloopError(
                f"The plant ended its episode after {time + 1} steps, and a trial cut short would "
                f"look cheap. Let it run for the goal's {self._goal.duration:g} s."
            )
        info = info | {"violation": float(violation[0])}
        return after, float(reward[0]), False, self._time is None, info
