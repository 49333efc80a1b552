"""An agent, its environment and its steps as callbacks written for Stable-Baselines3 read them."""

from collections import deque
from collections.abc import Iterable, Mapping
from copy import deepcopy
from math import nan
from time import time
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.agents.base import BaseAgent
from dynaloop.agents.logger import WINDOW
from dynaloop.core.copies import Copies
from dynaloop.core.ownership import layers

Indices = int | Iterable[int] | None


class BatchOfOne(gym.Wrapper):
    """An environment that also has a `VecEnv`'s ways to reach inside. It steps as it always did."""

    num_envs = 1

    @property
    def envs(self) -> list[gym.Env]:
        return [self.env]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def _chosen(self, indices: Indices) -> list[gym.Env]:
        return [self.envs[i] for i in np.ravel(0 if indices is None else indices)]  # type: ignore[arg-type]

    def has_attr(self, attr_name: str) -> bool:
        return self.env.has_wrapper_attr(attr_name)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return [env.get_wrapper_attr(attr_name) for env in self._chosen(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        for env in self._chosen(indices):
            env.set_wrapper_attr(attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return [
            any(isinstance(layer, wrapper_class) for layer in layers(env))
            for env in self._chosen(indices)
        ]

    def get_images(self) -> list[Any]:
        return [self.render()]

    def render(self, mode: str | None = None) -> Any:
        """As in a `VecEnv`, the mode that counts is the one that the environment was made with."""
        return self.env.render()


class StableBaselinesNames(BaseAgent):
    """The attributes of Stable-Baselines3's algorithms that callbacks use."""

    _total_timesteps = 0  # where the latest call to `learn` was to end

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._made_at = time()
        # The last `info` of the latest episodes that a callback saw end, by their number.
        self._last_infos: dict[int, dict[str, Any]] = {}

    @property
    def n_envs(self) -> int:
        return self.env.num_envs if isinstance(self.env, Copies) else 1

    @property
    def num_timesteps(self) -> int:
        return self.budget.real

    @property
    def gamma(self) -> float:
        return dict(self.settings)["gamma"]

    @property
    def learning_rate(self) -> float | None:
        """A tabular agent's `alpha`, which may be None, or the actor's step size."""
        settings = dict(self.settings)
        return settings.get("alpha", settings.get("actor_rate"))

    def get_env(self) -> Any:
        if isinstance(self.env, Copies):
            return self.env.vector
        return None if self.env is None else BatchOfOne(self.env)

    def get_vec_normalize_env(self) -> None:
        """There is never a `VecNormalize`."""

    @property
    def ep_info_buffer(self) -> deque[dict[str, Any]]:
        """The latest episodes' returns and lengths. Times are known for those a callback saw."""
        first = max(self.episode_count - WINDOW, 0)
        _, lengths, returns = (column.tolist() for column in self.episodes_from(first))
        episodes = [
            self._last_infos.get(number, {}).get("episode") or {"r": total, "l": length, "t": nan}
            for number, (total, length) in enumerate(zip(returns, lengths, strict=True), first)
        ]
        return deque(episodes, WINDOW)

    @property
    def ep_success_buffer(self) -> deque[bool]:
        infos = self._last_infos.values()
        return deque((info["is_success"] for info in infos if "is_success" in info), WINDOW)

    def last_step_as_locals(self) -> dict[str, Any]:
        """The step just taken, as a vector environment with a `Monitor` would have given it."""
        action, observation, reward, terminated, truncated, info = self.driver.last_step
        info = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
        if terminated or truncated:
            number = self.episode_count - 1
            _, length, total = (column.item() for column in self.episodes_from(number))
            info.setdefault("episode", {"r": total, "l": length, "t": time() - self._made_at})
            info["terminal_observation"] = deepcopy(observation)
            self._last_infos[number] = {k: info[k] for k in ("episode", "is_success") if k in info}
            if len(self._last_infos) > WINDOW:
                del self._last_infos[next(iter(self._last_infos))]
        return {
            "actions": _batch(action),
            "new_obs": _batch(observation),
            "rewards": np.array([reward], float).ravel(),
            "dones": np.array([terminated or truncated], bool),
            "infos": [info],
        }


def _batch(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _batch(part) for key, part in value.items()}
    return tuple(map(_batch, value)) if isinstance(value, tuple) else np.array([value])
