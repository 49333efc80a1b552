"""Measured steps of a continuous system."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError


def finite_array(name: str, values: ArrayLike, *axes: str) -> np.ndarray:
    """A read-only float64 copy of a user's array, which must have the named axes."""
    layout = f"Give finite numbers in the shape ({', '.join(axes)})."
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DynaloopError(f"{name} is not an array of numbers. {layout}") from error
    if array.ndim != len(axes) or not array.size:
        raise DynaloopError(f"{name} has the shape {array.shape}. {layout}")
    if not np.isfinite(array).all():
        raise DynaloopError(f"{name} holds NaN or infinity. {layout}")
    array.setflags(write=False)
    return array


def observation_rows(observation: ArrayLike, size: int, or_more: bool = False) -> np.ndarray:
    """One flat observation or a batch of them, as a matrix."""
    try:
        rows = np.atleast_2d(np.asarray(observation, float))
    except (TypeError, ValueError):
        rows = np.empty((1, 0))
    if rows.ndim > 2 or rows.shape[1] < size or (rows.shape[1] > size and not or_more):
        raise DynaloopError(
            f"Cannot act on {observation!r:.80}. Give {size} numbers, or rows of them."
        )
    return rows


@dataclass(frozen=True, init=False, eq=False)
class Transitions:
    """One row per step. The rows of an episode are consecutive, and in order of time.

    Args:
        episodes: A label for each row. By default a new episode begins wherever a state is not
            the previous row's next state.
    """

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    episodes: np.ndarray

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        next_states: ArrayLike,
        episodes: ArrayLike | None = None,
    ) -> None:
        before = finite_array("states", states, "steps", "state size")
        applied = finite_array("actions", actions, "steps", "action size")
        after = finite_array("next_states", next_states, "steps", "state size")
        labels = np.zeros(len(before)) if episodes is None else np.asarray(episodes)
        if before.shape != after.shape or not labels.shape == (len(applied),) == (len(before),):
            raise DynaloopError(
                f"The shapes of states {before.shape}, actions {applied.shape}, next_states "
                f"{after.shape} and episodes {labels.shape} differ. Give one row per step in each."
            )
        breaks = labels[1:] != labels[:-1]
        if episodes is None:
            breaks = (before[1:] != after[:-1]).any(axis=1)
        numbers = np.concatenate([[0], np.cumsum(breaks)])
        vars(self).update(states=before, actions=applied, next_states=after, episodes=numbers)

    def __len__(self) -> int:
        return len(self.states)

    def rows(self, chosen: np.ndarray) -> "Transitions":
        return Transitions(*(column[chosen] for column in vars(self).values()))

    def rounded(self, resolution: float) -> "Transitions":
        """What a sensor with this resolution records. Zero means an exact sensor."""
        if not resolution:
            return self
        return replace(
            self,
            states=np.round(self.states / resolution) * resolution,
            next_states=np.round(self.next_states / resolution) * resolution,
        )

    def to_dict(self) -> dict[str, Any]:
        return {name: column.tolist() for name, column in vars(self).items()}
