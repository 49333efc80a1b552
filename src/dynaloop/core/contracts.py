"""The small types that the engines, the evaluator and the experiments share."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from dynaloop.core.budget import Budget

NEVER = 2**62
"""A count of steps or episodes that no run reaches."""

Progress = Callable[[int, int], None]
"""Told how much work is done and how much there is, several times a second. It may raise."""


def no_progress(done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class Episodes(NamedTuple):
    """The finished training episodes, oldest first."""

    end_steps: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray


class Agent(Protocol):
    """Something that acts in a world, and is charged for it."""

    observation_space: gym.Space
    action_space: gym.Space

    @property
    def budget(self) -> Budget: ...

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]: ...
