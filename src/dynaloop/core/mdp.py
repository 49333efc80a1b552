"""A finite Markov decision process as sparse arrays: a known world, or a learned model of one."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.compiled import kernel
from dynaloop.core.errors import DynaloopError
from dynaloop.core.settings import whole_number
from dynaloop.core.signals import MAX_REWARD

SLACK = 1e-6  # by which probabilities may miss a sum of 1


class MDP(NamedTuple):
    """Pair `p = state * n_actions + action` has the outcomes `offsets[p]:offsets[p + 1]`.

    A pair with no outcomes is not available. Build one with `from_outcomes`.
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
        n_states, n_actions = _sizes(n_states, n_actions)
        if np.shape(start) not in ((), (n_states,)):
            raise DynaloopError(
                f"start must be one state, or {n_states} probabilities. Give either."
            )
        try:
            given = np.broadcast_arrays(state, action, next_state, probability, reward, terminated)
        except ValueError:
            raise DynaloopError(
                "The MDP's columns differ in length. Give each one value, or one for each outcome."
            ) from None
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
        starts = np.flatnonzero(start)
        chances, rewards = np.asarray(probabilities, float), np.asarray(rewards, float)
        columns = (column[order] for column in (nexts, chances, rewards, ends))
        return cls._make((n_states, n_actions, offsets, *columns, starts, start[starts])).checked()

    def checked(self) -> "MDP":
        """The same in the types that compiled code takes, if it is a proper MDP."""
        n_states, n_actions = _sizes(self.n_states, self.n_actions)
        offsets, *columns, starts, chances = arrays = [np.asarray(each) for each in self[2:]]
        if (
            any(each.ndim != 1 or each.dtype.kind not in "biuf" for each in arrays)
            or offsets.dtype.kind not in "iu"
            or len(offsets) != n_states * n_actions + 1
            or offsets[0] != 0
            or (offsets[1:] < offsets[:-1]).any()
            or {len(column) for column in columns} != {offsets[-1]}
            or len(starts) != len(chances)
        ):
            raise DynaloopError("The MDP's arrays do not fit together. Use MDP.from_outcomes().")
        _check_indices("next_state", columns[0], n_states)
        _check_indices("start", starts, n_states)
        types = ("u4", "u4", "f8", "f8", "?", "u4", "f8")
        mdp = MDP(
            n_states, n_actions, *map(partial(np.require, requirements="CAWE"), arrays, types)
        )
        if not -MAX_REWARD <= mdp.reward.min(initial=0) <= mdp.reward.max(initial=0) <= MAX_REWARD:
            raise DynaloopError("The MDP has a reward that is not finite. Correct it.")
        if not (
            _are_distributions(mdp.offsets, mdp.probability)
            and abs(mdp.start_probability.sum() - 1) <= SLACK
            and mdp.start_probability.min() >= 0
        ):
            raise DynaloopError(
                "The MDP has probabilities that are negative or do not sum to 1. "
                "Normalise those of each state and action, and those of the start."
            )
        return mdp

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


def checked_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise DynaloopError(
            f"{mdp!r:.80} is not an MDP. Make one with known_model(env) or MDP.from_outcomes()."
        )
    return mdp.checked()


def _sizes(n_states: Any, n_actions: Any) -> tuple[int, int]:
    return whole_number("n_states", n_states, 1), whole_number("n_actions", n_actions, 1)


@kernel
def _are_distributions(offsets: np.ndarray, probability: np.ndarray) -> bool:
    index, proper = np.uint64(0), True
    for end in offsets:
        total = 0.0 if index < end else 1.0
        while index < end:
            proper &= probability[index] >= 0
            total += probability[index]
            index += np.uint64(1)
        proper &= abs(total - 1) <= SLACK
    return proper


def _check_indices(name: str, indices: np.ndarray, limit: Any) -> None:
    if indices.size and not (
        indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < limit
    ):
        raise DynaloopError(
            f"The MDP has a {name} that is not a whole number from 0 to {limit - 1}. Correct it."
        )
