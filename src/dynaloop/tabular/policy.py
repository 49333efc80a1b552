"""Choosing actions from Q."""

import numpy as np

from dynaloop.core.compiled import below, inlined, kernel, random_bits, random_fraction, scramble
from dynaloop.tabular.backups import time_bonus
from dynaloop.tabular.tables import Tables


@inlined
def best_action(scores: np.ndarray, blocked: np.ndarray, bits: np.uint64) -> int:
    """The allowed action with the top score. `bits` break ties: a fixed order can loop for ever."""
    best, ties = -np.inf, 0
    for action in range(len(scores)):
        if not blocked[action] and scores[action] >= best:
            ties = ties + 1 if scores[action] == best else 1
            best = scores[action]
    skip = below(bits, ties)
    for action in range(len(scores)):
        if not blocked[action] and scores[action] == best:
            if skip == 0:
                return action
            skip -= 1
    return 0


@inlined
def epsilon_greedy(t: Tables, row: int, scores: np.ndarray) -> int:
    run = t.run[0]
    if random_fraction(run) < run.epsilon:
        scores = t.q[0]  # all zero, so every allowed action ties
    return best_action(scores, t.blocked[row], random_bits(run))


@inlined
def add_time_bonus(t: Tables, row: int, scores: np.ndarray) -> None:
    """Dyna-Q+'s bonus in action selection (Sutton and Barto, exercise 8.4)."""
    for action in range(len(scores)):
        scores[action] += time_bonus(t, row, action, t.run[0].acting_kappa)


@inlined
def _settled_action(scores: np.ndarray, blocked: np.ndarray, salt: int) -> int:
    return best_action(scores, blocked, scramble(np.uint64(salt)))


@kernel
def settled_action(scores: np.ndarray, blocked: np.ndarray, salt: int) -> int:
    """The best action, with ties broken the same way whenever `salt` is the same."""
    return _settled_action(scores, blocked, salt)


@kernel
def settled_actions(
    scores: np.ndarray, blocked: np.ndarray, rows: np.ndarray, salts: np.ndarray, out: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        out[index] = _settled_action(scores[row], blocked[row], salts[index])
