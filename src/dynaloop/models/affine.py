"""The affine delta model: fitted once by least squares, then frozen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array
from dynaloop.data.transitions import Transitions
from dynaloop.models.base import BaseModel
from dynaloop.models.cost import Cost, CostObjective
from dynaloop.models.env import ModelEnv, time_limited

RANK_TOLERANCE = 1e-10


class UndeterminedError(DynaloopError):
    """Data that many different models fit equally well."""


def _frozen(array: np.ndarray) -> np.ndarray:
    """A copy that cannot be made writeable again."""
    return np.frombuffer(array.tobytes()).reshape(array.shape)


@dataclass(frozen=True, eq=False)
class AffineModel(BaseModel):
    """`next state - state = [state, action, 1] @ coefficients`. It has seen only transitions.

    Attributes:
        standard_errors: Of each coefficient, taking the residuals as independent.
        noise: The standard deviation of each state's residual.
    """

    coefficients: np.ndarray
    standard_errors: np.ndarray
    noise: np.ndarray
    data: Transitions = field(repr=False)

    @classmethod
    def fit(cls, data: Transitions, names: Sequence[str] = ()) -> "AffineModel":
        """`names` are of the states and then the actions, for use in errors."""
        features = np.column_stack([data.states, data.actions, np.ones(len(data))])
        changes = data.next_states - data.states
        rows, unknowns = features.shape
        if rows <= unknowns:
            raise UndeterminedError(
                f"{rows} transitions cannot determine a model with {unknowns} coefficients per "
                f"state. Collect at least {unknowns + 1}."
            )
        scale = np.abs(features).max(axis=0)  # so that the rank does not depend on the units
        scale[scale == 0] = 1
        left, singular, right = np.linalg.svd(features / scale, full_matrices=False)
        if singular[-1] < RANK_TOLERANCE * singular[0]:
            raise _rank_deficient(right[-1], names or [f"column {n}" for n in range(unknowns)])
        inverse = right.T / singular / scale[:, None]
        coefficients = inverse @ (left.T @ changes)
        noise = np.hypot.reduce(changes - features @ coefficients) / np.sqrt(rows - unknowns)
        errors = np.outer(np.hypot.reduce(inverse, axis=1), noise)
        return cls(_frozen(coefficients), _frozen(errors), _frozen(noise), data)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.data.states.shape[1], self.data.actions.shape[1]

    @property
    def starts(self) -> np.ndarray:
        return self.data.states[np.unique(self.data.episodes, return_index=True)[1]]

    @cached_property
    def _terms(self) -> tuple[np.ndarray, ...]:
        size = self.coefficients.shape[1]
        carried = np.eye(size) + self.coefficients[:size]
        return _frozen(carried), self.coefficients[size:-1], self.coefficients[-1]

    def __call__(self, states: Array, actions: Array) -> Array:
        carried, driven, drift = self._terms
        return states.dot(carried) + actions.dot(driven) + drift

    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]:
        following = self(state, action) + noise * self.noise
        return following, following

    def as_env(self, cost: Cost, max_episode_steps: int | None = None) -> gym.Env:
        """The reward is minus the cost. Actions, starts and lengths are like those of the data."""
        if not callable(cost):
            raise DynaloopError(f"cost is {cost!r:.80}. Give a function of states and actions.")
        applied, longest = self.data.actions, int(np.bincount(self.data.episodes).max())
        actions = gym.spaces.Box(applied.min(axis=0), applied.max(axis=0), dtype=np.float64)
        env = ModelEnv(self, CostObjective(cost), self.starts, actions)
        return time_limited(env, max_episode_steps, longest)


def _rank_deficient(null_direction: np.ndarray, names: Sequence[str]) -> UndeterminedError:
    tied = [names[index] for index in np.flatnonzero(np.abs(null_direction[:-1]) > 1e-6).tolist()]
    cause = "never varies" if len(tied) == 1 else "only ever move together"
    return UndeterminedError(
        f"The collection is rank-deficient: {' and '.join(tied)} {cause}, so the data cannot "
        "determine a model. Collect again with varied starts and independently varied actions."
    )
