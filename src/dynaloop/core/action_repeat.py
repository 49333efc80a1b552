"""Holding each action for several steps of a world."""

from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.settings import whole_number
from dynaloop.core.signals import checked_reward


class ActionRepeat(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Holds each action for `repeat` steps, and adds their rewards.

    A hold ends early with the episode, or when the world's action mask changes.
    An agent counts each step of this wrapper, which is one decision, as one real step.
    """

    def __init__(self, env: gym.Env, repeat: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat)
        gym.Wrapper.__init__(self, env)
        self.repeat = whole_number("action_repeat", repeat, least=1)
        self._mask = ""

    @property
    def held_steps(self) -> int:
        """Under a name of its own, by which a vector environment's copies can be asked."""
        return self.repeat

    def _mask_changed(self, observation: Any, info: dict[str, Any]) -> bool:
        masks = [info.get("action_mask"), info.get("action_masks")]
        masks += [observation.get("action_mask")] if isinstance(observation, dict) else []
        with suppress(AttributeError):
            given = self.env.get_wrapper_attr("action_masks")
            masks.append(given() if callable(given) else given)
        with np.printoptions(threshold=2**31):
            before, self._mask = self._mask, repr(masks)
        return before != self._mask

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._mask_changed(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += checked_reward(reward)
            if terminated or truncated or self._mask_changed(observation, info):
                break
        return observation, total, terminated, truncated, info
