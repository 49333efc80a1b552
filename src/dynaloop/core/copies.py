"""A vector environment, Gymnasium's or Stable-Baselines3's, as copies that step together."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from dynaloop.core.errors import DynaloopError
from dynaloop.core.seeds import generator_state

_NORMALISERS = ("NormalizeObservation", "NormalizeReward", "VecNormalize")


class Outcome(NamedTuple):
    """What one copy's `step` returned."""

    observation: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


Start = tuple[Any, dict[str, Any]]
"""An observation to act on, and its info."""


def _own_info(infos: Any, index: int) -> dict[str, Any]:
    """Gymnasium stacks each entry, and says under "_name" which copies gave it."""
    if not isinstance(infos, Mapping):
        return infos[index]
    given = (name for name in infos if f"_{name}" in infos and infos[f"_{name}"][index])
    return {name: _own_info(infos[name], index) for name in given}


class Copies(gym.Env, ABC):
    """Has one copy's spaces."""

    def __init__(self, vector: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.vector, self.num_envs = vector, int(vector.num_envs)
        self.observation_space, self.action_space = observation_space, action_space
        self._batch_space = batch_space(observation_space, self.num_envs)
        layer, normalises = vector, self.has("obs_rms") or self.has("return_rms")
        while layer is not None:
            normalises |= type(layer).__name__ in _NORMALISERS
            layer = vars(layer).get("env", vars(layer).get("venv"))
        if normalises:
            raise DynaloopError(
                "A normalising wrapper in or around the copies changes its units with every step, "
                "which would spoil the model. Leave it out: the agent scales for itself."
            )
        self.held_steps = self.get("held_steps")[0] if self.has("held_steps") else 1

    @staticmethod
    def of(env: Any) -> Any:
        """Any other environment is given back as it is."""
        if isinstance(env, gym.vector.VectorEnv):
            return GymnasiumCopies(env, env.single_observation_space, env.single_action_space)
        if hasattr(env, "step_async"):
            return StableBaselinesCopies(env, env.observation_space, env.action_space)
        return env

    def _each(self, observations: Any) -> list[Any]:
        return list(iterate(self._batch_space, observations))

    def _stacked(self, actions: Sequence[Any]) -> Any:
        empty: Any = create_empty_array(self.action_space, self.num_envs)
        return concatenate(self.action_space, actions, empty)

    def fingerprint(self) -> list[Any]:
        """Changes when other code visibly resets or steps the copies."""
        names = filter(self.has, ("np_random", "_elapsed_steps"))
        found = [each for name in names for each in self.get(name)]
        found = found or [getattr(self.vector.unwrapped, "np_random", 0)]
        return [generator_state(x) if hasattr(x, "bit_generator") else x for x in found]

    @abstractmethod
    def reset_all(self, seed: int) -> list[Start]: ...

    @abstractmethod
    def step_all(self, actions: Sequence[Any]) -> tuple[list[Outcome], list[Start | None]]:
        """Each copy's outcome, and what it is to act on next: None if that step is its reset."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether each copy has this attribute."""

    @abstractmethod
    def get(self, name: str) -> Sequence[Any]: ...

    @abstractmethod
    def call(self, name: str) -> Sequence[Any]: ...


class GymnasiumCopies(Copies):
    @property
    def _has_single_envs(self) -> bool:
        """Only those surely reset one at a time. Others may be one batched simulator."""
        kinds = gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv
        return isinstance(self.vector.unwrapped, kinds)

    def _starts(self, observations: Any, infos: Any) -> list[Start]:
        return [(own, _own_info(infos, n)) for n, own in enumerate(self._each(observations))]

    def reset_all(self, seed: int) -> list[Start]:
        return self._starts(*self.vector.reset(seed=seed))

    def step_all(self, actions: Sequence[Any]) -> tuple[list[Outcome], list[Start | None]]:
        observations, *ends, infos = self.vector.step(self._stacked(actions))
        starts, outcomes = self._starts(observations, infos), []
        for (seen, info), *own in zip(starts, *ends, strict=True):
            last: Any = info.get("final_obs", seen), *own, info.get("final_info", info)
            outcomes.append(Outcome(*deepcopy(last)))
        ended = (ends[1] | ends[2]) & ["final_obs" not in info for _, info in starts]
        fresh: Sequence[Start | None] = [None] * self.num_envs
        if ended.any() and self._has_single_envs:
            fresh = self._starts(*self.vector.reset(options={"reset_mask": ended}))
        return outcomes, [(fresh if end else starts)[n] for n, end in enumerate(ended)]

    def has(self, name: str) -> bool:
        return self._has_single_envs and all(self.vector.unwrapped.call("has_wrapper_attr", name))

    def get(self, name: str) -> Sequence[Any]:
        return self.vector.unwrapped.get_attr(name)

    def call(self, name: str) -> Sequence[Any]:
        return self.vector.unwrapped.call(name)


class StableBaselinesCopies(Copies):
    def reset_all(self, seed: int) -> list[Start]:
        self.vector.seed(seed)
        observations = self._each(self.vector.reset())
        return list(zip(observations, self.vector.unwrapped.reset_infos, strict=True))

    def step_all(self, actions: Sequence[Any]) -> tuple[list[Outcome], list[Start | None]]:
        is_nested = isinstance(self.action_space, gym.spaces.Dict | gym.spaces.Tuple)
        answer = self.vector.step(actions if is_nested else self._stacked(actions))
        outcomes, starts = [], list[Start | None]()
        rows = self._each(answer[0]), *answer[1:], self.vector.unwrapped.reset_infos
        for seen, reward, done, info, reset_info in zip(*rows, strict=True):
            truncated = bool(done and info.get("TimeLimit.truncated"))
            last = info["terminal_observation"] if done else seen
            outcomes.append(Outcome(last, reward, done and not truncated, truncated, info))
            starts.append((seen, reset_info if done else info))
        return outcomes, starts

    def has(self, name: str) -> bool:
        return self.vector.has_attr(name)

    def get(self, name: str) -> Sequence[Any]:
        return self.vector.get_attr(name)

    def call(self, name: str) -> Sequence[Any]:
        return self.vector.env_method(name)
