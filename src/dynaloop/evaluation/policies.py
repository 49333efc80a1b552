"""Calling any policy in the way that it expects, and the simple policies worth beating."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dynaloop.agents.masks import Mask, flags
from dynaloop.core.errors import DynaloopError
from dynaloop.core.spaces import Codec, is_discrete

MAX_CONSTANT_ACTIONS = 8

Act = Callable[[Any, Any], Any]
"""From an observation and its action mask, or None, to an action."""


def _keywords(function: Callable[..., Any], offered: set[str]) -> set[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in function, such as a list's __getitem__
        return set()
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    taken = offered if takes_all else offered & set(signature.parameters)
    try:
        signature.bind(None, **dict.fromkeys(taken))
    except TypeError:
        raise DynaloopError(
            f"The policy takes {signature}, and is given only the observation. Give its other "
            "arguments defaults."
        ) from None
    return taken


def action_checker(space: gym.Space) -> Callable[[Any], Any]:
    """Puts a user's action in the space's own form, or keeps it from the world if it has none."""
    if is_discrete(space):
        codec = Codec(space, "action")
        return lambda action: codec.decode(codec.encode(action))

    def checked(action: Any) -> Any:
        with suppress(TypeError, ValueError):
            if np.isfinite(array := np.reshape(action, space.shape or ())).all():
                return array
        raise DynaloopError(
            f"The policy's action {action!r:.200} does not fit {space}. "
            f"Have it return finite numbers, in the shape {space.shape}."
        )

    return checked if isinstance(space, spaces.Box) else lambda action: action


class PolicyAdapter:
    """Has a policy act through episodes, and carries its state within each.

    The policy has Stable-Baselines3's `predict`, or is a function of the observation. Either is
    given `action_masks` if it takes them, and one with a `reset()` is reset for each episode.
    """

    def __init__(self, policy: Any) -> None:
        self._policy, self._predicts = policy, callable(getattr(policy, "predict", None))
        self._function = policy.predict if self._predicts else policy
        if not callable(self._function) or inspect.isclass(policy):
            raise DynaloopError(
                f"{policy!r:.80} is not a policy. Give an agent, an object with "
                "Stable-Baselines3's predict(), or a function from an observation to an action."
            )
        offered = {"state", "episode_start", "deterministic"} if self._predicts else set()
        self._keywords = _keywords(self._function, {*offered, "action_masks"})

    def new_episode(self) -> Act:
        if callable(reset := getattr(self._policy, "reset", None)):
            reset()
        given = {"state": None, "episode_start": np.array([True]), "deterministic": True}
        given = {name: value for name, value in given.items() if name in self._keywords}
        takes_masks, goes_on = "action_masks" in self._keywords, np.array([False])

        def act(observation: Any, mask: Any) -> Any:
            masks = {"action_masks": mask} if takes_masks and mask is not None else {}
            answer = self._function(observation, **given, **masks)
            if not self._predicts:
                return answer
            if not (isinstance(answer, tuple) and len(answer) == 2):
                raise DynaloopError(
                    f"predict() gave {answer!r:.80}, and must give (action, state). Return "
                    "(action, None), or pass a function from the observation to the action."
                )
            if "state" in given:
                given["state"] = answer[1]
            if "episode_start" in given:
                given["episode_start"] = goes_on
            return answer[0]

        return act


class OpenLoopPolicy:
    """Ignores the observation: it holds one action, or with None, acts at random.

    Where that action is masked, it takes a random one that is allowed.
    """

    def __init__(self, space: gym.Space, action: Any, seed: int) -> None:
        self.space, self.action = deepcopy(space), action
        self.space.seed(seed)
        self._codec: Any = Codec(space, "action") if is_discrete(space) else None

    def __call__(self, observation: Any, action_masks: Mask | None = None) -> Any:
        if action_masks is None:
            return self.space.sample() if self.action is None else deepcopy(self.action)
        codec, allowed = self._codec, flags(action_masks)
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
