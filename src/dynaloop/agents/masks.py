"""Reading action masks, in Gymnasium's and sb3-contrib's forms, into the one that engines take."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dynaloop.core.errors import DynaloopError
from dynaloop.core.ownership import layers
from dynaloop.core.spaces import MAX_JOINT_ACTIONS, is_discrete, subspaces

KEY, PLURAL = "action_mask", "action_masks"
REMEMBERED = 1024  # readings, since a world gives the same few masks again and again

Mask = bytes
"""For each action in row-major order, 1 if it is allowed, else 0. No world can overwrite it.

Under `ActionMasks.by_value`, it may have a flag for each value of each dimension instead.
"""


class Layout:
    """The discrete dimensions of an action space, and how they nest.

    Attributes:
        sizes: How many values each dimension has.
        is_bit: Whether each belongs to a MultiBinary.
        is_ambiguous: Whether a flat mask's length fits two readings.
    """

    def __init__(self, space: gym.Space) -> None:
        parts = subspaces(space) or {}
        if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim:
            kind: Any = spaces.Discrete if space.nvec.ndim == 1 else spaces.MultiDiscrete
            parts = {index: kind(sizes) for index, sizes in enumerate(space.nvec)}
        self.parts = {name: Layout(part) for name, part in parts.items()}
        self.sizes: list[int] = [size for part in self.parts.values() for size in part.sizes]
        self.is_bit: list[bool] = [bit for part in self.parts.values() for bit in part.is_bit]
        if isinstance(space, spaces.MultiBinary):
            self.sizes, self.is_bit = [2] * math.prod(space.shape), [True] * math.prod(space.shape)
        elif not parts and is_discrete(space):
            self.sizes, self.is_bit = [spaces.flatdim(space)], [False]
        self.actions = math.prod(self.sizes)
        self.is_ambiguous = len(self.sizes) > 1 and self.actions == sum(self.sizes)

    def factors(self, mask: Any, joint: bool) -> list[np.ndarray]:
        """Flags for each dimension, or for each combination of several that the mask ties together.

        `joint` decides where a flat mask's length fits two readings.
        """
        if mask is None or not self.sizes:
            return [np.ones(size, bool) for size in self.sizes]
        if self.parts and is_nested(mask) and len(mask) == len(self.parts):
            return [f for name, part in self.parts.items() for f in part.factors(mask[name], joint)]
        flat = np.ravel(mask)
        if flat.dtype.kind not in "biuf" or not (flat >= 0).all():
            raise ValueError
        if len(flat) == self.actions and (joint or len(flat) != sum(self.sizes)):
            return [flat != 0]
        if len(flat) == sum(self.sizes):
            return self.by_dimension(flat != 0)
        is_binary = not self.parts and self.is_bit[0]
        if is_binary and len(flat) == len(self.sizes) and flat.dtype != bool and flat.max() <= 2:
            return list(np.column_stack([flat != 1, flat != 0]))  # 0 off, 1 on, 2 either
        raise ValueError

    def by_dimension(self, flags: np.ndarray) -> list[np.ndarray]:
        return np.split(flags, np.cumsum(self.sizes)[:-1])


def is_nested(mask: Any) -> bool:
    if isinstance(mask, tuple | list) and mask:
        return (
            mask[0] is None or isinstance(mask[0], tuple | list | Mapping) or np.ndim(mask[0]) > 0
        )
    return isinstance(mask, Mapping)


def _product(flags: list[np.ndarray]) -> np.ndarray:
    return reduce(np.logical_and.outer, flags).ravel()


def flags(mask: Mask) -> np.ndarray:
    return np.frombuffer(mask, bool)


def mask_method(env: gym.Env) -> Callable[[], Any] | None:
    """sb3-contrib's `action_masks` method, from the outermost layer that has one."""
    methods = (getattr(layer, "action_masks", None) for layer in layers(env))
    return next(filter(callable, methods), None)


class ActionMasks:
    """Finds and reads the masks for a pair of spaces. Where there are several, all bind.

    Attributes:
        in_observation: Whether each observation holds its mask.
        by_value: Whether there are too many combinations to give each a flag without need.
        given_joint: Whether a caller's flat mask has a flag for each action, where it could also
            have one for each value of each dimension. It does once masks have come from an
            environment that has no `action_masks` method.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        env: gym.Env | None = None,
        obey: bool = True,
        tabular: bool = False,
    ) -> None:
        self.space, self.obey = action_space, obey and bool(Layout(action_space).sizes)
        self.layout = layout = Layout(action_space if self.obey else spaces.Discrete(1))
        self.by_value = not tabular and len(layout.sizes) > 1 and layout.actions > MAX_JOINT_ACTIONS
        parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        self.in_observation = self.obey and KEY in parts
        self._method = mask_method(env) if self.obey and env is not None else None
        self.has_env_without_method = env is not None and self._method is None
        # A wrapper that changes the actions and masks them anew outdates what the world says.
        self._reads_info = self.obey and (
            env is None or self._method is None or action_space == env.unwrapped.action_space
        )
        self.has_method = self._method is not None
        self.given_joint = False
        self._readings: dict[tuple[Any, ...], Mask] = {}

    def of_step(self, observation: Any, info: Mapping[str, Any], last: bool = False) -> Mask | None:
        """The mask after a reset or a step. After an episode's `last`, it may allow nothing."""
        mask = None
        if (told := info.get(KEY, info.get(PLURAL))) is not None and self._reads_info:
            method = self.layout.is_ambiguous and self._method  # which `info` may only repeat
            mask = self._read(told, joint=not (method and np.array_equal(told, method())))
            self.given_joint = self.has_env_without_method
        if self._method is not None:
            mask = self._both(mask, self._read(self._method(), joint=False))
        if self.in_observation:
            mask = self._both(mask, self.held_by(observation))
        return _usable(mask, last)

    def of_copy(self, observation: Any, info: Mapping[str, Any], of_method: Any) -> Mask | None:
        """The same for one of several copies, with what its `action_masks` gave, if it has one."""
        if of_method is None:
            return self.of_step(observation, info)
        return _usable(
            self._both(self._read(of_method, joint=False), self.held_by(observation)), False
        )

    def as_given(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """The mask in the environment's own form, for a policy that reads masks for itself."""
        if self._method is not None:
            return self._method()
        return info.get(KEY, info.get(PLURAL, observation[KEY] if self.in_observation else None))

    def of_loop(self, observation: Any, mask: Any, last: bool = False) -> Mask | None:
        """The mask in a user's own loop, where `mask` is what the environment gave, if any."""
        if mask is not None and self.has_env_without_method:
            self.given_joint = True
        return self.given(observation, mask, last)

    def given(self, observation: Any, mask: Any, last: bool = False) -> Mask | None:
        mask = self._read(mask, self.given_joint)
        if self.in_observation:
            mask = self._both(mask, self.held_by(observation))
        return _usable(mask, last)

    def given_batch(self, observations: Any, masks: Any, count: int) -> list[Mask | None]:
        if not self.in_observation:
            observations = [None] * count
        elif isinstance(observations, Mapping):
            observations = [{KEY: _row(observations[KEY], index)} for index in range(count)]
        if masks is None or not self.obey:
            masks = [None] * count
        try:
            if self.layout.parts and _is_stacked(masks):
                masks = [_row(masks, index) for index in range(count)]
            elif count == 1 and not is_nested(masks) and np.ndim(masks[0]) == 0 and len(masks) > 1:
                masks = [masks]
            pairs = list(zip(observations, masks, strict=True))
        except (IndexError, TypeError, ValueError):
            raise DynaloopError(
                "The batch needs one action mask for each observation. Give them."
            ) from None
        return [self.given(*pair) for pair in pairs]

    def held_by(self, observation: Any) -> Mask | None:
        """The mask in an observation, even if it allows nothing."""
        return self._read(observation[KEY], joint=False) if self.in_observation else None

    def _both(self, one: Mask | None, other: Mask | None) -> Mask | None:
        if one is None or other is None or one == other:
            return one or other
        layout = self.layout
        if len(one) == len(other) != layout.actions:
            return self._read_afresh(flags(one) & flags(other), joint=False)
        joint = (_product(layout.factors(flags(mask), joint=True)) for mask in (one, other))
        return np.logical_and(*joint).tobytes()

    def _read(self, mask: Any, joint: bool) -> Mask | None:
        if mask is None or not self.obey:
            return None
        if type(mask) is Mask and len(mask) in (self.layout.actions, sum(self.layout.sizes)):
            return mask
        if type(mask) is not np.ndarray or mask.dtype.hasobject:
            return self._read_afresh(mask, joint)
        spelling = mask.tobytes(), mask.dtype, joint
        if (reading := self._readings.get(spelling)) is None:
            if len(self._readings) >= REMEMBERED:
                self._readings.clear()
            reading = self._readings[spelling] = self._read_afresh(mask, joint)
        return reading

    def _read_afresh(self, mask: Any, joint: bool) -> Mask:
        try:
            factors = self.layout.factors(mask, joint)
            if self.by_value and len(factors) == len(self.layout.sizes):
                return (np.concatenate(factors) & all(map(np.any, factors))).tobytes()
            return _product(factors).tobytes()
        except (IndexError, KeyError, TypeError, ValueError):
            layout = self.layout
            forms = f"{layout.actions} flags, one for each action"
            if len(layout.sizes) > 1:
                forms += f"; or {sum(layout.sizes)}, one for each value of each dimension"
                forms += "; or what the space's sample(mask=) takes"
            raise DynaloopError(
                f"The action mask {mask!r:.100} does not fit {self.space}. "
                f"Give {forms}, and allow at least one."
            ) from None


def _usable(mask: Mask | None, last: bool) -> Mask | None:
    if mask is None or 1 in mask:
        return mask
    if last:
        return None
    raise DynaloopError(
        "The action mask forbids every action. It must allow at least one, and one value of each "
        "dimension, until the episode ends."
    )


def _is_stacked(masks: Any) -> bool:
    """Whether a batch has a stack of masks for each part, as vector environments give it."""
    if isinstance(masks, tuple) and masks:
        return all(part is None or _is_stacked(part) or _is_matrix(part) for part in masks)
    return isinstance(masks, Mapping)


def _is_matrix(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.ndim > 1


def _row(stacked: Any, index: int) -> Any:
    if isinstance(stacked, Mapping):
        # A vector environment adds "_name" to say which of its members gave "name".
        names = [name for name in stacked if not (f"{name}"[0] == "_" and name[1:] in stacked)]
        return {name: _row(stacked[name], index) for name in names}
    if isinstance(stacked, tuple):
        return tuple(_row(part, index) for part in stacked)
    return None if stacked is None else stacked[index]
