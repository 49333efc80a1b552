"""Choosing actions from Q."""

import numpy as np

from dynaloop.core.compiled import (
    below,
    inlined,
    kernel,
    larger,
    random_bits,
    scramble,
    signed,
    unsigned,
)
from dynaloop.tabular.backups import is_plain_grid, time_bonus
from dynaloop.tabular.layout import by_action
from dynaloop.tabular.tables import Tables


@inlined
def best_action(scores: np.ndarray, blocked: np.ndarray, bits: np.uint64) -> int:
    """The allowed action with the top score. `bits` break ties: a fixed order can loop for ever."""
    best, ties, chosen = -np.inf, 0, 0
    for action in range(len(scores)):
        best = larger(best, -np.inf if blocked[action] else scores[action])
    # Sums and selections in place of branches, which a processor cannot predict here.
    for action in range(len(scores)):
        ties += (scores[action] == best) & (not blocked[action])
    skip = below(bits, ties)
    for action in range(len(scores)):
        tied = (scores[action] == best) & (not blocked[action])
        chosen = action if tied & (skip == 0) else chosen
        skip -= tied
    return chosen


@inlined
def epsilon_greedy(t: Tables, row: int, scores: np.ndarray) -> int:
    bits = random_bits(t.run[0])  # the low half decides whether to explore, the high half how
    explores = unsigned(bits) < t.run[0].epsilon * 2.0**32
    zeros, _ = by_action(t, t.q, signed(0))
    scores = zeros if explores else scores  # every allowed action then ties
    if is_plain_grid(t):  # the same, but the compiler now knows the length and unrolls
        return best_action(scores[:4], t.blocked[0, :4], bits)
    return best_action(scores, by_action(t, t.q, row)[1], bits)


@inlined
def add_time_bonus(t: Tables, row: int, scores: np.ndarray) -> None:
    """Dyna-Q+'s bonus in action selection (Sutton and Barto, exercise 8.4)."""
    for action in range(len(scores)):
        scores[action] += time_bonus(t, row, action, t.run[0].acting_kappa)


@kernel
def settled_action(scores: np.ndarray, blocked: np.ndarray, salt: int) -> int:
    """The best action, with ties broken the same way whenever `salt` is the same."""
    return best_action(scores, blocked, scramble(np.uint64(salt)))


@kernel
def settled_actions(
    t: Tables, scores: np.ndarray, rows: np.ndarray, salts: np.ndarray, out: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        values, blocked = by_action(t, scores, row)
        out[index] = settled_action(values, blocked, salts[index])
