"""Calling a user's policy in the way that it expects."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dynaloop.core.errors import DynaloopError
from dynaloop.core.spaces import Codec, is_discrete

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
