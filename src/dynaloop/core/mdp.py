"""A finite Markov decision process as sparse arrays: a known world, or a learned model of one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError
from dynaloop.core.signals import MAX_REWARD


class MDP(NamedTuple):
    """Pair `p = state * n_actions + action` has the outcomes `offsets[p]:offsets[p + 1]`.

    A pair with no outcomes is not available. Build one with `from_outcomes`, which checks it.
    """

    n_states: int
    n_actions: int
    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start_states: np.ndarray
    start_probability: np.ndarray

    @classmethod
    def from_outcomes(
        cls,
        n_states: int,
        n_actions: int,
        *,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike = False,
        start: ArrayLike = 0,
    ) -> "MDP":
        """From one row for each outcome, in any order. The columns broadcast together.

        `start` is the start state, or a probability for every state.
        """
        given = np.broadcast_arrays(state, action, next_state, probability, reward, terminated)
        states, actions, nexts, probabilities, rewards, ends = (np.ravel(c) for c in given)
        _check_indices("state", states, n_states)
        _check_indices("action", actions, n_actions)
        _check_indices("next_state", nexts, n_states)
        pairs = states.astype(np.int64) * n_actions + actions.astype(np.int64)
        order = np.argsort(pairs, kind="stable")
        order = order[probabilities[order] != 0]
        offsets = np.zeros(n_states * n_actions + 1, np.uint32)
        offsets[1:] = np.bincount(pairs[order], minlength=n_states * n_actions).cumsum()
        if np.ndim(start) == 0:
            _check_indices("start", np.ravel(start), n_states)
            start = np.arange(n_states) == start
        start = np.asarray(start, np.float64)
        return cls(
            int(n_states),
            int(n_actions),
            offsets,
            nexts[order].astype(np.uint32),
            probabilities[order].astype(np.float64),
            rewards[order].astype(np.float64),
            ends[order].astype(np.bool_),
            np.flatnonzero(start).astype(np.uint32),
            start[start != 0],
        ).checked()

    def checked(self) -> "MDP":
        """Itself, if it is a proper MDP whose indices compiled code can safely follow."""
        columns = (self.next_state, self.probability, self.reward, self.terminated)
        if (
            len(self.offsets) != self.n_states * self.n_actions + 1
            or self.offsets[0] != 0
            or (self.offsets[1:] < self.offsets[:-1]).any()
            or {len(column) for column in columns} != {self.offsets[-1]}
            or len(self.start_states) != len(self.start_probability)
        ):
            raise DynaloopError("The MDP's arrays do not fit together. Use MDP.from_outcomes().")
        _check_indices("next_state", self.next_state, self.n_states)
        _check_indices("start", self.start_states, self.n_states)
        if not (np.abs(self.reward) <= MAX_REWARD).all():
            raise DynaloopError("The MDP has a reward that is not finite. Correct it.")
        totals = np.add.reduceat(self.probability, self.offsets[:-1][self.available.ravel()])
        if (
            not np.allclose(np.append(totals, self.start_probability.sum()), 1, rtol=0, atol=1e-6)
            or (self.probability < 0).any()
            or (self.start_probability < 0).any()
        ):
            raise DynaloopError(
                "The MDP has probabilities that are negative or do not sum to 1. "
                "Normalise those of each state and action, and those of the start."
            )
        return self

    @property
    def available(self) -> np.ndarray:
        """States by actions: whether the pair has any outcome."""
        return (self.offsets[1:] > self.offsets[:-1]).reshape(self.n_states, self.n_actions)

    def pairs(self) -> np.ndarray:
        """The pair that each outcome belongs to."""
        return np.repeat(np.arange(self.n_states * self.n_actions), np.diff(self.offsets))

    def start_value(self, values: np.ndarray) -> float:
        """The mean of state values over the start distribution."""
        return float(values[self.start_states] @ self.start_probability)


def _check_indices(name: str, indices: np.ndarray, limit: Any) -> None:
    if indices.size and not (
        indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < limit
    ):
        raise DynaloopError(
            f"The MDP has a {name} that is not a whole number from 0 to {limit - 1}. Correct it."
        )
