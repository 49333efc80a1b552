"""Any model as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Model, Objective
from dynaloop.core.settings import whole_number
from dynaloop.core.spaces import numbers_of
from dynaloop.data.transitions import finite_array
from dynaloop.models.base import BaseModel
from dynaloop.models.observations import Observations


def no_objective(observation: Any, action: Any, next_observation: Any, time: Any) -> Any:
    """The `Objective` of a bare plant, whose goal is added from outside."""
    return np.zeros((3, len(observation)))


def time_limited(env: gym.Env, max_episode_steps: int | None, usual: int) -> gym.Env:
    steps = usual if max_episode_steps is None else max_episode_steps
    return gym.wrappers.TimeLimit(env, whole_number("max_episode_steps", steps, least=1))


class ModelEnv(gym.Env):
    """Each episode begins at one of `starts`, and follows one plausible model, with its noise.

    `reset(options={"observation": observation})` chooses the start.
    """

    metadata = {"render_modes": [], "imagined": True}  # noqa: RUF012

    def __init__(
        self,
        model: Model,
        objective: Objective,
        starts: np.ndarray,
        action_space: gym.Space,
        observation_space: gym.Space | None = None,
    ) -> None:
        unbounded = gym.spaces.Box(-np.inf, np.inf, starts.shape[1:], np.float64)
        self.observation_space = unbounded if observation_space is None else observation_space
        self.action_space, self._observations = action_space, Observations(self.observation_space)
        self._objective, self._starts = objective, starts
        self._draw: Callable[[np.random.Generator], Model] = (
            model.member if isinstance(model, BaseModel) else lambda _: model
        )
        self.masks: Callable[[np.ndarray], Any] | None = None  # from rows of observations
        self._begin(model, starts[0])

    def _mask_info(self) -> dict[str, Any]:
        return {"action_mask": self.masks(self._seen)[0].astype(np.int8)} if self.masks else {}

    def _begin(self, model: Model, start: np.ndarray) -> None:
        self._model, self._seen, self._time = model, start[None], 0
        self._state = model.observe(None, None, self._seen)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        model, start = self._draw(self.np_random), self.np_random.choice(self._starts)
        if options and "observation" in options:
            start = self._observations.flat(options["observation"])
        self._begin(model, start)
        return self._observations.restore(start), self._mask_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            applied = finite_array("action", numbers_of(self.action_space, action), "numbers")[None]
        except (IndexError, KeyError, TypeError, ValueError):
            raise DynaloopError(
                f"Cannot apply {action!r:.80}. Give finite numbers from {self.action_space}."
            ) from None
        before, noise = self._seen, self.np_random.standard_normal(self._seen.shape)
        self._state, self._seen = self._model.step(self._state, applied, noise)
        reward, ends, violation = self._objective(before, applied, self._seen, self._time)
        self._time += 1
        terminated = bool(self.np_random.random() < ends[0])
        observation = self._observations.restore(self._seen[0])
        info = {"violation": violation[0]} | self._mask_info()
        return observation, float(reward[0]), terminated, False, info
