"""Between an environment as users hold it, and what an engine learns from.

Engines get observations and rewards in the world's units, masks in one form, and each step as it
happened, even if the environment has since overwritten its arrays.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dynaloop.agents.masks import ActionMasks
from dynaloop.agents.normalisers import OBSERVATION, REWARD, InWorldUnits, Normalising, Unscaler
from dynaloop.core.errors import DynaloopError
from dynaloop.core.signals import checked_reward

_IMMUTABLE = (int, float, np.generic)


class Held(NamedTuple):
    """An object that someone else may write to, and what it held when the agent last saw it."""

    original: Any
    contents: Any


def _hold(value: Any) -> Held | None:
    return None if isinstance(value, _IMMUTABLE) else Held(value, _copied(value))


def _copied(value: Any) -> Any:
    if isinstance(value, _IMMUTABLE):
        return value
    if type(value) is tuple:
        return tuple(map(_copied, value))
    if type(value) is dict:
        return {name: _copied(part) for name, part in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else deepcopy(value)


def _same_storage(one: Any, other: Any) -> bool:
    """Whether writing to one changes the other alike, even if its container or view is new."""
    if one is other:
        return True
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        is_view = one.base is not None or other.base is not None
        return is_view and one.__array_interface__ == other.__array_interface__
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_same_storage(one[k], other[k]) for k in one)
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_same_storage, one, other))
    return isinstance(one, _IMMUTABLE) and isinstance(other, _IMMUTABLE) and bool(one == other)


def _overlap(one: Any, other: Any) -> bool:
    """Whether two observations have any part in common that can be written to."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one is other or any(_overlap(one[k], other.get(k)) for k in one)
    if isinstance(one, tuple) and isinstance(other, tuple):
        return any(map(_overlap, one, other))
    return not isinstance(one, _IMMUTABLE) and _same_storage(one, other)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping):
        return all(_equal(one[name], other[name]) for name in one)
    return all(map(_equal, one, other)) if isinstance(one, tuple) else np.array_equal(one, other)


class Conventions:
    """One agent's reading of its environment, if it has one, and of what its caller passes.

    Attributes:
        world: What a driver steps.
        learned_in_world_units: False for a save that does not say, which takes what it is given.
    """

    def __init__(
        self,
        env: gym.Env | None,
        observation_space: gym.Space,
        action_space: gym.Space,
        tabular: bool,
    ) -> None:
        self.masks = ActionMasks(observation_space, action_space, env, tabular=tabular)
        self.learned_in_world_units = True
        self._space = observation_space
        self._observations, self._rewards = Unscaler(env, OBSERVATION), Unscaler(env, REWARD)
        taps = self._observations.tap, self._rewards.tap
        self.env = self.world = env
        if env is not None and any(taps):
            self.world = InWorldUnits(env, *taps)
        self._seen: Held | None = None  # by `act`
        self._seen_in_world: Any = None
        self._arrived: Held | None = None  # at the end of the last observed step
        self._chosen: Held | None = None
        self._overwrites = self._given_world_units = False

    def ignore_masks(self) -> None:
        self.masks = ActionMasks(self._space, self.masks.space, obey=False)

    @contextmanager
    def given_world_units(self) -> Iterator[None]:
        """For a while, take the observations passed to the agent as never normalised."""
        before, self._given_world_units = self._given_world_units, True
        try:
            yield
        finally:
            self._given_world_units = before

    def in_world_units(self, observations: Any) -> Any:
        """One observation or a batch, as the agent's environment gave it."""
        if not self._observations.is_needed or self._given_world_units:
            return observations
        try:
            shape = np.shape(observations)
            if self._space.shape not in (shape, shape[1:]):
                raise ValueError
            world = self._observations.unscaled(observations)
        except (TypeError, ValueError):
            return observations  # the engine says what does not fit
        is_whole = not np.issubdtype(self._space.dtype, np.floating)
        return np.round(world) if is_whole else world

    def seen(self, observation: Any) -> Any:
        """Note the observation that `act` was given."""
        self._seen, self._seen_in_world = _hold(observation), self.in_world_units(observation)
        return self._seen_in_world

    def chosen(self, action: Any) -> Any:
        """Note the action that `act` hands out."""
        self._chosen = _hold(action)
        return action

    def step(
        self, observation: Any, action: Any, reward: Any, next_observation: Any, ends: bool
    ) -> tuple[Any, Any, float, Any]:
        """What `observe` was told, as it happened."""
        seen, chosen, arrived = self._seen, self._chosen, self._arrived
        if seen is not None and _same_storage(observation, seen.original):
            observation = seen.contents
        elif not isinstance(observation, _IMMUTABLE) and _overlap(observation, next_observation):
            if arrived is not None and _same_storage(observation, arrived.original):
                self._overwrites = self._overwrites or not _equal(observation, arrived.contents)
                observation = arrived.contents
            elif self._overwrites:
                raise DynaloopError(
                    "The environment overwrites its observation, so the one before this step is "
                    "lost. Pass it to act() first, or copy it before calling step()."
                )
        if chosen is not None and _same_storage(action, chosen.original):
            action = chosen.contents
        self._seen = self._chosen = None
        self._arrived = None if ends else _hold(next_observation)
        reward = checked_reward(reward)
        if self._rewards.is_needed:
            reward = checked_reward(self._rewards.unscaled(reward))
        if self._observations.is_needed:
            # After a clip two observations can look alike, and only `act` knew which this one was.
            was_seen = seen is not None and _equal(observation, seen.contents)
            observation = self._seen_in_world if was_seen else self.in_world_units(observation)
        return observation, action, reward, self.in_world_units(next_observation)

    def to_header(self) -> dict[str, Any]:
        """What a save needs, to read its environment's values as this agent does."""
        if not self.learned_in_world_units:
            return {}
        state = {
            "joint_masks": self.masks.given_joint and self.masks.layout.is_ambiguous,
            "observations": self._observations.state(),
            "rewards": self._rewards.state(),
        }
        return {"conventions": state}

    @staticmethod
    def require_known_units(header: Mapping[str, Any], env: gym.Env) -> None:
        if "conventions" not in header and Normalising(env, OBSERVATION).layers:
            raise DynaloopError(
                "This save is older than dynaloop's handling of NormalizeObservation, and may hold "
                "observations in units that are now lost. Load it without env to act as it did, "
                "or train a new agent."
            )

    def adopt(self, header: Mapping[str, Any]) -> None:
        if (state := header.get("conventions")) is None:
            self.learned_in_world_units = self.env is not None
            return
        if self.env is None or self.masks.has_env_without_method:
            self.masks.given_joint = bool(state["joint_masks"])
        for name, unscaler in (("observations", self._observations), ("rewards", self._rewards)):
            if state[name] is not None and (self.env is None or unscaler.tap is not None):
                unscaler.adopt(state[name])
