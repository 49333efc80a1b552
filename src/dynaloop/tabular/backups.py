"""Updates of Q. Equation numbers are Sutton and Barto's, second edition."""

import math

import numpy as np

from dynaloop.core.compiled import Record, inlined, larger, unsigned
from dynaloop.tabular.bonus import planning_bonus
from dynaloop.tabular.layout import at, stored
from dynaloop.tabular.model import sample_outcome, steps_since_tried
from dynaloop.tabular.tables import Tables, Transition

Cause = tuple[bool, float, float]  # of an update, for the trace: imagined, reward and bonus


@inlined
def is_plain_grid(t: Tables) -> bool:
    """With four actions and no mask, taking the maximum afresh is quicker than keeping it."""
    return t.q.shape[1] == 4 and not t.run[0].masked


@inlined
def state_value(t: Tables, row: int) -> float:
    """V(s) = max Q(s, a) over the allowed actions."""
    if is_plain_grid(t):
        return larger(larger(t.q[row, 0], t.q[row, 1]), larger(t.q[row, 2], t.q[row, 3]))
    return t.values[row]


@inlined
def refresh_value(t: Tables, row: int) -> None:
    """Call after changing a row of Q."""
    if not is_plain_grid(t):
        best, (q, blocked, _) = -np.inf, stored(t, row)
        for index in range(len(q)):
            best = larger(best, -np.inf if blocked[index] else q[index])
        t.values[row] = best


@inlined
def move_towards(
    t: Tables, row: int, action: int, target: float, step_size: float, cause: Cause
) -> None:
    """Q(S, A) += alpha (target - Q(S, A)), in the form that is exact when alpha is 1."""
    run, place = t.run[0], at(t, row, action)
    before = t.q[place]
    t.q[place] = (1 - step_size) * before + step_size * target
    refresh_value(t, row)
    if len(t.trace) > 0 and run.traced < len(t.trace):
        entry = t.trace[run.traced]
        entry.imagined, entry.reward, entry.bonus = cause
        entry.row, entry.action, entry.target, entry.step_size = row, action, target, step_size
        entry.before, entry.after = before, t.q[place]
        run.traced += 1


@inlined
def step_size(run: Record, count: float) -> float:
    """Alpha for a pair seen `count` times. By default it falls, so that noise averages out."""
    return run.alpha if run.alpha else 10 / (9 + larger(count, 1.0))


@inlined
def one_step_return(t: Tables, reward: float, next_row: int, continues: int) -> float:
    """R + gamma max Q(S', a). Termination leads to row 0, whose value is 0."""
    return reward + t.run[0].gamma * state_value(t, next_row * unsigned(continues))


@inlined
def learn_from_step(t: Tables, step: Transition, count: float) -> None:
    """Q-learning's update (6.8), for a pair seen `count` times."""
    row, action, reward, next_row, terminated = step
    target = one_step_return(t, reward, unsigned(next_row), not terminated)
    move_towards(t, row, action, target, step_size(t.run[0], count), (False, reward, 0.0))


@inlined
def _outcome_return(t: Tables, outcome: Record) -> float:
    return one_step_return(t, outcome.reward, outcome.next_row, outcome.continues)


@inlined
def expectations(t: Tables, first: int) -> tuple[float, float]:
    """The one-step return (8.1) and the reward, each averaged over a pair's outcomes."""
    outcome = t.outcomes[first]
    if not (t.run[0].branches and outcome.sibling):
        return _outcome_return(t, outcome), outcome.reward
    total, reward = outcome.count * _outcome_return(t, outcome), outcome.count * outcome.reward
    while outcome.sibling:
        outcome = t.outcomes[outcome.sibling]
        total += outcome.count * _outcome_return(t, outcome)
        reward += outcome.count * outcome.reward
    count = t.pairs[at(t, outcome.row, outcome.action)].count
    return total / count, reward / count


@inlined
def time_bonus(t: Tables, row: int, action: int, kappa: float) -> float:
    """Dyna-Q+'s kappa sqrt(tau), where tau counts real steps since the pair was tried."""
    return kappa * math.sqrt(np.float32(steps_since_tried(t, row, action)))


@inlined
def back_up(t: Tables, first: int) -> None:
    """One planning update of the pair whose outcomes start at `first`: (8.1) or (8.2)."""
    run, row, action = t.run[0], t.outcomes[first].row, t.outcomes[first].action
    if run.expected:
        (target, reward), size = expectations(t, first), 1.0
    else:
        drawn = t.outcomes[sample_outcome(t, first)]
        target, reward = _outcome_return(t, drawn), drawn.reward
        size = step_size(run, t.pairs[at(t, row, action)].count)
    bonus = 0.0
    if run.planning_kappa:
        bonus = time_bonus(t, row, action, run.planning_kappa)
        target += bonus
    elif run.optimistic:
        bonus = planning_bonus(t, first, target)
        target += bonus
    move_towards(t, row, action, target, size, (True, reward, bonus))
    run.imagined += 1
