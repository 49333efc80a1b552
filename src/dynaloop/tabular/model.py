"""The model: p(s', r | s, a) as a list of counted outcomes for each pair."""

import math

import numpy as np

from dynaloop.core.compiled import (
    Record,
    below,
    inlined,
    random_bits,
    random_fraction,
    signed,
    unsigned,
)
from dynaloop.tabular.layout import at, by_action, claim
from dynaloop.tabular.tables import COUNTS, GIVEN, LAST, REPLAY, SWEEPING, Tables, Transition

# With noisy rewards every outcome is new. Past this many for one next state, a reward joins the
# nearest one's mean: the expected reward stays exact and memory stays bounded.
REWARDS_PER_NEXT_STATE = 8
CHANGE_ODDS = 1000.0  # times the count: under 1% of steady pairs ever raise a false alarm
WARNING_LEVEL = 3.0  # log odds of a change at which a pair is worth trying again
LONGEST_WINDOW = 250  # recent outcomes, after which the test starts again


@inlined
def _new_outcome(t: Tables, row: int, action: int) -> int:
    run, pair = t.run[0], t.pairs[at(t, row, action)]
    index = run.outcomes
    run.outcomes += 1
    t.outcomes[index].row, t.outcomes[index].action = row, action
    if pair.first == 0:
        pair.first = t.tried[run.tried] = index
        run.tried += 1
    return index


@inlined
def assume_untried_actions_stay_put(t: Tables, row: int) -> None:
    """Dyna-Q+ plans with untried actions too (Sutton and Barto, section 8.3).

    Untried actions are all alike, so in sparse tables each step adds just one, at random.
    """
    count, sparse = len(t.scores), t.blocks is not None
    start = below(random_bits(t.run[0]), count) if sparse else 0
    _, blocked = by_action(t, t.q, row)
    for turn in range(start, start + count):
        action = turn - count if turn >= count else turn
        if t.pairs[at(t, row, action)].first == 0 and not (sparse and blocked[action]):
            claim(t, row, action)
            guess = t.outcomes[_new_outcome(t, row, action)]
            guess.next_row, guess.continues = row, 1
            if sparse:
                return


@inlined
def _matching_outcome(t: Tables, first: int, reward: float, next_row: int, continues: bool) -> int:
    """The outcome that this one counts as; or else minus the last one in the list."""
    index, last, nearest, gap, alike = signed(first), signed(0), signed(0), np.inf, 0
    while index:
        outcome = t.outcomes[index]
        if outcome.next_row == next_row and outcome.continues == continues:
            if outcome.reward == reward:
                return index
            alike += 1
            distance = abs(outcome.reward - reward) if outcome.count else 0.0  # 0: free to reuse
            if distance < gap:
                nearest, gap = index, distance
        last, index = index, signed(outcome.sibling)
    return nearest if alike >= REWARDS_PER_NEXT_STATE else -last


@inlined
def _restart_change_test(t: Tables, pair: Record, forget_older: bool) -> None:
    index = pair.first
    while index:
        outcome = t.outcomes[index]
        if forget_older:
            pair.count -= outcome.count - outcome.recent
            outcome.count = outcome.recent
        outcome.recent = 0
        index = outcome.sibling


@inlined
def _watch_for_change(t: Tables, pair: Record, seen: Record, is_new: bool) -> bool:
    """A cumulative-sum test of "the recent outcomes come from a new distribution".

    When it passes, the older counts are dropped. Returns whether the question is still open.
    """
    run = t.run[0]
    kinds, recent, index = 0, 0, pair.first
    while index:
        kinds += 1
        recent += t.outcomes[index].recent
        index = t.outcomes[index].sibling
    # Counts here already hold this step. A new outcome says more in a world that seldom has any.
    novelty = (run.novelties + 0.05) / (run.novelty_chances + 0.05)
    if_steady = (novelty if is_new else seen.count - 0.5) / (pair.count - 1 + kinds / 2)
    if_changed = (seen.recent + 0.5) / (recent + kinds / 2)
    surprising = if_changed > if_steady
    evidence = t.evidence[at(t, seen.row, seen.action)] + math.log(if_changed / if_steady)
    seen.recent += 1
    changed = surprising and recent > 0 and evidence > math.log(CHANGE_ODDS * pair.count)
    if changed or evidence < 0 or recent >= LONGEST_WINDOW:
        _restart_change_test(t, pair, changed)
        evidence = 0.0
    t.evidence[at(t, seen.row, seen.action)] = evidence
    return surprising and evidence > WARNING_LEVEL


@inlined
def learn_model(t: Tables, step: Transition) -> None:
    """Model(S, A) learns of (R, S')."""
    row, action, reward, next_row, terminated = step
    run, pair = t.run[0], t.pairs[at(t, row, action)]
    only = t.outcomes[pair.first]
    if run.model == GIVEN:
        pair.tried_at = run.real
    elif (
        (run.model == COUNTS)
        & (only.count > 0)
        & (only.sibling == 0)
        & (only.next_row == next_row)
        & (only.reward == reward)
        & (only.continues != terminated)
    ):  # the usual case: the pair did what it has always done
        only.count += 1
        pair.count += 1
        pair.tried_at = run.real
        run.novelty_chances += 1 / pair.count
    else:
        _learn_outcome(t, step)


@inlined
def _learn_outcome(t: Tables, step: Transition) -> None:
    row, action, reward, next_row, terminated = step
    run, pair = t.run[0], t.pairs[at(t, row, action)]
    if run.model == REPLAY or pair.first == 0:
        index, is_new = _new_outcome(t, row, action), True
    elif pair.count == 0 or (run.model == LAST and run.search_control != SWEEPING):
        index, is_new = signed(pair.first), True  # overwrite the one outcome
    else:
        index = _matching_outcome(t, pair.first, reward, next_row, not terminated)
        is_new = index < 0
        if is_new:
            t.outcomes[-index].sibling, run.branches = run.outcomes, True
            index = _new_outcome(t, row, action)
    if run.model == LAST:
        _restart_change_test(t, pair, True)

    outcome = t.outcomes[index]
    outcome.next_row, outcome.continues = next_row, not terminated
    outcome.count += 1
    pair.count += 1
    if outcome.count == 1:
        outcome.reward = reward
    elif outcome.reward != reward:
        outcome.reward += (reward - outcome.reward) / outcome.count

    may_have_changed = False
    if run.model == COUNTS and pair.count > 1:
        if t.outcomes[pair.first].sibling:
            may_have_changed = _watch_for_change(t, pair, outcome, is_new)
        run.novelties += is_new
        run.novelty_chances += 1 / pair.count
    if not may_have_changed:  # otherwise the pair keeps its bonus until a try settles it
        pair.tried_at = run.real


@inlined
def steps_since_tried(t: Tables, row: int, action: int) -> int:
    return unsigned(t.run[0].real - t.pairs[at(t, row, action)].tried_at)


@inlined
def sample_outcome(t: Tables, first: int) -> int:
    """Draw one of a pair's outcomes in proportion to the counts."""
    index, outcome = first, t.outcomes[first]
    if t.run[0].branches and outcome.sibling:
        left = random_fraction(t.run[0]) * t.pairs[at(t, outcome.row, outcome.action)].count
        while outcome.sibling and left >= outcome.count:
            left -= outcome.count
            index = outcome.sibling
            outcome = t.outcomes[index]
    return index
