"""The affine delta model: fitted once by least squares, then frozen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynaloop.control.rollout import Array
from dynaloop.core.errors import DynaloopError
from dynaloop.data.transitions import Transitions

RANK_TOLERANCE = 1e-10


class UndeterminedError(DynaloopError):
    """Data that many different models fit equally well."""


def _frozen(array: np.ndarray) -> np.ndarray:
    """A copy that cannot be made writeable again."""
    return np.frombuffer(array.tobytes()).reshape(array.shape)


@dataclass(frozen=True, eq=False)
class AffineModel:
    """`next state - state = [state, action, 1] @ coefficients`. It has seen only transitions.

    Attributes:
        standard_errors: Of each coefficient, taking the residuals as independent.
    """

    coefficients: np.ndarray
    standard_errors: np.ndarray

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
        return cls(_frozen(coefficients), _frozen(errors))

    @cached_property
    def _terms(self) -> tuple[np.ndarray, ...]:
        size = self.coefficients.shape[1]
        carried = np.eye(size) + self.coefficients[:size]
        return _frozen(carried), self.coefficients[size:-1], self.coefficients[-1]

    def __call__(self, states: Array, actions: Array) -> Array:
        carried, pushed, drift = self._terms
        return states.dot(carried) + actions.dot(pushed) + drift


def _rank_deficient(null_direction: np.ndarray, names: Sequence[str]) -> UndeterminedError:
    tied = [names[index] for index in np.flatnonzero(np.abs(null_direction[:-1]) > 1e-6).tolist()]
    cause = "never varies" if len(tied) == 1 else "only ever move together"
    return UndeterminedError(
        f"The collection is rank-deficient: {' and '.join(tied)} {cause}, so the data cannot "
        "determine a model. Collect again with varied starts and independently varied actions."
    )
