"""The parts that combine, and the small types that they share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

Array = Any
"""A NumPy or a JAX array."""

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


class Model(Protocol):
    """A world's dynamics, in the user's units. Every array has one flat row for each episode.

    A state holds whatever the model needs of the past, such as delayed inputs.
    """

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        """The state once `action` has really led to `observation`. None starts an episode."""

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array]:
        """The next state and observation. `noise` is standard normal, or 0 for what is expected."""


class Objective(Protocol):
    """What is wanted: learned, handed over by the user, or from a goal file."""

    def __call__(
        self, observation: Array, action: Array, next_observation: Array, time: int
    ) -> tuple[Array, Array, Array]:
        """Each row's reward, chance of termination, and distance beyond limits, `time` steps in."""


@runtime_checkable
class Policy(Protocol):
    """Stable-Baselines3's signature, for one observation or a batch."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """The action, and the state to pass to the next call."""


@runtime_checkable
class Tabular(Protocol):
    """A policy over numbered states. Unless it searches before it acts, it is a table."""

    @property
    def policy_is_a_table(self) -> bool: ...
    def greedy_policy(self) -> np.ndarray: ...
    def known_states(self) -> np.ndarray: ...


@runtime_checkable
class Learner(Protocol):
    """A policy with data and a model of its own, to set beside what is measured."""

    def familiarity(self) -> Callable[[Any], bool]:
        """A test of whether an observation is like those that it has learned from."""

    def imagined_return(self, starts: Sequence[Any], steps: int) -> float | None:
        """The deterministic policy's mean return in the model. None if it cannot say."""
