"""The simple policies worth beating."""

from copy import deepcopy
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dynaloop.agents.masks import Mask, flags
from dynaloop.core.spaces import Codec, is_discrete
from dynaloop.models.actions import Actions

MAX_CONSTANT_ACTIONS = 8


class OpenLoopPolicy:
    """Ignores the observation: it holds one action, or with None, acts at random.

    Where that action is masked, it takes a random one that is allowed.
    """

    def __init__(self, space: gym.Space, action: Any, seed: int) -> None:
        self.space, self.action = deepcopy(space), action
        self.space.seed(seed)
        self._codec: Any = Codec(space, "action") if is_discrete(space) else None

    @cached_property
    def _actions(self) -> Actions:
        return Actions(self.space)

    def __call__(self, observation: Any, action_masks: Mask | None = None) -> Any:
        if action_masks is None:
            return self.space.sample() if self.action is None else deepcopy(self.action)
        codec, allowed = self._codec, flags(action_masks)
        if codec is None or len(allowed) != codec.size:
            actions = self._actions
            ties = 0.1 * self.space.np_random.random(actions.size) * actions.layout.is_choice
            wanted = actions.from_world(self(observation))
            return actions.to_world(actions.layout.sample(wanted, ties, allowed))
        if self.action is not None and allowed[codec.encode(self.action)]:
            return deepcopy(self.action)
        choices = np.flatnonzero(allowed)
        return codec.decode(int(choices[int(self.space.np_random.random() * len(choices))]))


def _constant(space: Any, share: float | None) -> Any:
    """The action this share of the way from the least to the greatest. None is the nearest to 0."""
    if isinstance(space, spaces.Dict):
        return {name: _constant(part, share) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_constant(part, share) for part in space)
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        low = space.start
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    action = np.clip(0 if share is None else (1 - share) * low + share * high, low, high)
    if isinstance(space, spaces.Discrete):
        return round(float(action))
    return (action if np.issubdtype(space.dtype, np.floating) else action.round()).astype(
        space.dtype
    )


def _text(action: Any) -> str:
    if isinstance(action, dict):
        return ", ".join(f"{name}={_text(part)}" for name, part in action.items())
    if isinstance(action, tuple):
        return f"({', '.join(map(_text, action))})"
    numbers = ", ".join(f"{number:g}" for number in np.ravel(action)[:6])
    return numbers if np.size(action) == 1 else f"[{numbers}{', ...' * (np.size(action) > 6)}]"


def open_loop_policies(space: gym.Space, seed: int) -> dict[str, OpenLoopPolicy]:
    """Random actions and a few constant ones, among them doing nothing, by name."""
    shares: list[Any] = [0, 0.5, 1]
    if isinstance(space, spaces.Discrete) and space.n <= MAX_CONSTANT_ACTIONS:
        shares = list(np.linspace(0, 1, space.n))
    actions = [_constant(space, share) for share in (None, *shares)]
    named = {"random actions": None} | {f"constant action {_text(a)}": a for a in actions[::-1]}
    return {name: OpenLoopPolicy(space, named[name], seed) for name in sorted(named)}
