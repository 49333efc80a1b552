"""Search control: which pair planning updates next. Each choice returns its first outcome."""

import numpy as np

from dynaloop.core.compiled import below, cheap_next, copy_to_stack, inlined, random_bits, unsigned
from dynaloop.tabular.backups import back_up, is_plain_grid
from dynaloop.tabular.layout import at, by_action
from dynaloop.tabular.model import sample_outcome
from dynaloop.tabular.policy import epsilon_greedy
from dynaloop.tabular.tables import REPLAY, Tables


@inlined
def uniform_pair(t: Tables, bits: np.uint64) -> int:
    """Any tried pair, all equally likely; under replay, any past step."""
    run = t.run[0]
    if run.model == REPLAY:
        return unsigned(1 + below(bits, run.outcomes - 1))
    return t.tried[below(bits, run.tried)]


@inlined
def _uniform_updates(t: Tables, updates: int) -> None:
    bits = random_bits(t.run[0])
    for _ in range(updates):
        bits = cheap_next(bits)
        back_up(t, uniform_pair(t, bits))


@inlined
def plan_uniformly(shared: Tables, updates: int) -> None:
    """Dyna-Q's planning loop, where nearly all the time goes.

    Every branch runs the same code. In each, the compiler drops the tests that it has just passed.
    """
    t = Tables(copy_to_stack(shared.run), *shared[1:])
    run = t.run[0]
    unusual = len(t.trace) > 0 or run.model == REPLAY or run.branches or run.optimistic
    if unusual or not is_plain_grid(t):
        _uniform_updates(t, updates)
    elif run.expected and not run.planning_kappa:
        _uniform_updates(t, updates)
    elif run.expected or not run.alpha:
        _uniform_updates(t, updates)
    elif run.planning_kappa:
        _uniform_updates(t, updates)
    else:
        _uniform_updates(t, updates)
    kept = shared.run[0]
    kept.random, kept.imagined, kept.traced = run.random, run.imagined, run.traced


@inlined
def next_pair_in_cycle(t: Tables) -> int:
    """Every tried pair in turn."""
    run = t.run[0]
    index = run.cycle if run.cycle < run.tried else 0
    run.cycle = index + 1
    return t.tried[index]


@inlined
def next_pair_on_trajectory(t: Tables) -> int:
    """The pairs that the agent's own policy meets in the model, from the latest start state."""
    run = t.run[0]
    row = run.trajectory_row if run.trajectory_row else run.start_row
    first = t.pairs[at(t, row, epsilon_greedy(t, row, by_action(t, t.q, row)[0]))].first
    if not first:  # the model ends here: start again, and spend this update elsewhere
        run.trajectory_row = 0
        return uniform_pair(t, random_bits(run))
    outcome = t.outcomes[sample_outcome(t, first)]
    run.trajectory_row = outcome.next_row * outcome.continues
    return first
