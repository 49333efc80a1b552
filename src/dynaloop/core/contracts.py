"""The small types that the engines, the evaluator and the experiments share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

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


@runtime_checkable
class Learner(Protocol):
    """A policy with data and a model of its own, to set beside what is measured."""

    def familiarity(self) -> Callable[[Any], bool]:
        """A test of whether an observation is like those that it has learned from."""

    def imagined_return(self, starts: Sequence[Any], steps: int) -> float | None:
        """The deterministic policy's mean return in the model. None if it cannot say."""
