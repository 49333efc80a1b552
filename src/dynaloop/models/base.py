"""What a model gains from its `observe` and `step`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array, Model
from dynaloop.data.transitions import Transitions, finite_array
from dynaloop.models.rollout import following_plan, rollout

MAX_ROLLOUT_LENGTH = 50
MAX_WINDOWS = 250
MAX_PAST_STEPS = 1000  # that a model observes before it predicts a window


@dataclass(frozen=True)
class RolloutError:
    """Root mean square error of each observed number, `length` steps into a held-out episode.

    Attributes:
        standing_still: The same error for the prediction that nothing moves.
    """

    length: int
    model: list[float]
    standing_still: list[float]


def longest_rollout(data: Transitions) -> int:
    return min(MAX_ROLLOUT_LENGTH, int(np.bincount(data.episodes).max()))


def squared_errors(model: Model, data: Transitions, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Replay the logged actions. Sums by length, the model's and standing still's, and counts."""
    first = np.arange(0, len(data), -(-len(data) // MAX_WINDOWS))
    past = np.minimum(first - np.searchsorted(data.episodes, data.episodes[first]), MAX_PAST_STEPS)
    state = model.observe(None, None, data.states[first - past])
    for back in range(past.max(), 0, -1):
        rows = first - np.minimum(back, past)
        observed = model.observe(state, data.actions[rows], data.next_states[rows])
        state = np.where((back <= past)[:, None], observed, state)
    wanted = first + np.arange(longest)[:, None]
    rows = np.minimum(wanted, len(data) - 1)
    inside = (wanted == rows) & (data.episodes[rows] == data.episodes[first])
    starts = data.states[first]
    predicted = rollout(model, following_plan(data.actions[rows]), starts, longest, state).states
    guesses = np.array([predicted, np.broadcast_to(starts, predicted.shape)])
    squares = np.where(inside[..., None], (guesses - data.next_states[rows]) ** 2, 0)
    return squares.sum(axis=2), inside.sum(axis=1)


def root_mean_errors(squares: np.ndarray, counts: np.ndarray) -> list[RolloutError]:
    with np.errstate(all="ignore"):
        errors = np.sqrt(squares / counts[:, None])
    usable = np.flatnonzero(np.isfinite(errors).all(axis=(0, 2))).tolist()
    return [RolloutError(index + 1, *errors[:, index].tolist()) for index in usable]


class BaseModel(ABC):
    """A `Model` that was learned from data. Everything that it gives is imagined."""

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """How many numbers an observation has, and an action."""

    @property
    @abstractmethod
    def starts(self) -> np.ndarray:
        """Observations at which real episodes began."""

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        return observation  # unless a model needs more of the past

    @abstractmethod
    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]: ...

    def member(self, rng: np.random.Generator) -> Model:
        """One plausible model, where this stands for several."""
        return self

    def simulate(self, actions: ArrayLike, start: ArrayLike | None = None) -> np.ndarray:
        """The expected observations, laid out as in a log: each row is before that row's action.

        Args:
            actions: A row for each step, or a number where an action is one number.
            start: The first observation. By default, that of the data.
        """
        planned = self._planned(actions)
        first = self.starts[0] if start is None else np.ravel(np.asarray(start))
        starts = finite_array("start", first, str(self.sizes[0]))[None]
        self._require_sizes(starts, planned)
        path = rollout(self, following_plan(planned[:, None]), starts, len(planned)).states
        return np.vstack([starts, path[:-1, 0]])

    def _planned(self, actions: ArrayLike) -> np.ndarray:
        rows = np.asarray(actions, object)  # so that ragged rows reach the check
        rows = rows[:, None] if rows.ndim == 1 else rows
        return finite_array("actions", rows, "steps", str(self.sizes[1]))

    def rollout_errors(self, held_out: Transitions) -> list[RolloutError]:
        """Replay the actions of episodes that the model never learned from, and compare."""
        if not isinstance(held_out, Transitions):
            raise DynaloopError(
                f"Cannot use a {type(held_out).__name__}. Give a dynaloop.Transitions(observations"
                "[:-1], actions[:-1], observations[1:]), from rows laid out as in simulate()."
            )
        self._require_sizes(held_out.states, held_out.actions)
        return root_mean_errors(*squared_errors(self, held_out, longest_rollout(held_out)))

    def _require_sizes(self, observations: np.ndarray, actions: np.ndarray) -> None:
        if (given := (observations.shape[1], actions.shape[1])) != self.sizes:
            raise DynaloopError(
                "The model has {} numbers in an observation and {} in an action, but was given "
                "{} and {}. Give one flat row for each step.".format(*self.sizes, *given)
            )
