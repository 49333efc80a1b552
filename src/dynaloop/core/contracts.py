"""What the evaluator and the experiments may ask of an agent, whatever its engine."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import gymnasium as gym
import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.settings import Settings
from dynaloop.core.store import PathLike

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
    """Something that learns from a world, and acts in it."""

    observation_space: gym.Space
    action_space: gym.Space

    @property
    def budget(self) -> Budget: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def episodes(self) -> Episodes: ...

    def learn(self, total_timesteps: int, *, progress: Progress = no_progress) -> Self: ...

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]: ...

    def to_bytes(self) -> bytes: ...

    def save(self, path: PathLike) -> None: ...
