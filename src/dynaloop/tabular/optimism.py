"""Keeping the optimism bonuses in scale with the rewards and the noise that the agent meets."""

from dynaloop.core.compiled import inlined, larger, unsigned
from dynaloop.tabular.backups import back_up, expectations, one_step_return, refresh_value
from dynaloop.tabular.bonus import OPTIMISM
from dynaloop.tabular.layout import at, stored
from dynaloop.tabular.scales import has_reward
from dynaloop.tabular.search_control import next_pair_in_cycle
from dynaloop.tabular.sweeping import queue_state
from dynaloop.tabular.tables import Queue, Tables, Transition

GROWS_AFTER = 2000  # real steps, from which an untried pair's value grows with time
PRECISION = 1e-4  # of sweeping, relative to the scale of values
REFRESHES = 5  # updates a step, in turn, because bonuses drift without being queued
RESCALING_UPDATES = 300_000


@inlined
def note_step(t: Tables, step: Transition, had_scale: bool) -> None:
    """Track the action, and how far its outcome is from what the model has so far expected."""
    row, action, reward, next_row, terminated = step
    run, first = t.run[0], t.pairs[at(t, row, action)].first
    run.last_action = action
    if first and has_reward(run) == had_scale:  # the first reward and Q are in different units
        actual = one_step_return(t, reward, unsigned(next_row), not terminated)
        run.repeats += 1
        weight = min(8 / run.repeats, 1.0)  # mostly the latest eighth, as early values are wild
        run.noise += weight * (abs(actual - expectations(t, first)[0]) - run.noise)


@inlined
def _rescale(t: Tables, queue: Queue, ratio: float) -> None:
    """Bring Q into line with a new scale now: wrong values would misdirect real steps."""
    run = t.run[0]
    run.noise *= ratio
    for place in range(1, run.queued + 1):
        queue.priorities[place] *= ratio
    for row in range(1, run.states):
        q, _, pairs = stored(t, row)
        for index in range(len(q)):
            q[index] = ratio * q[index] if pairs[index].first else run.initial_value
        refresh_value(t, row)
        queue.spread_values[row] *= ratio
    for _ in range(max(1, min(30, RESCALING_UPDATES // run.tried))):
        for index in range(run.tried - 1, -1, -1):
            back_up(t, t.tried[index])
    for row in range(1, run.states):
        queue_state(t, queue, unsigned(row))


@inlined
def update_bonuses(t: Tables, queue: Queue, had_scale: bool) -> None:
    run, horizon = t.run[0], 1 / (1 - t.run[0].gamma)
    if run.states > run.states_at_discovery:
        run.states_at_discovery, run.outcomes_at_discovery = run.states, run.outcomes

    # Until a reward is seen every value is a multiple of the bonus, so any unit will do.
    run.top_terminal = OPTIMISM * run.best_terminal if has_reward(run) else 1.0
    top = larger(run.top_terminal, OPTIMISM * run.best_step * horizon)
    cost = run.total_cost / run.real * horizon
    # An untried pair must be worth the cost of getting there, and in the end worth any distance.
    untried = (top + cost / 2) * larger(run.real / GROWS_AFTER, 1.0)
    old = run.initial_value
    if top > 1.2 * run.top_value or not old / 2 < untried < 2 * old or has_reward(run) != had_scale:
        run.top_value, run.initial_value, run.theta = top, untried, PRECISION * (top + cost)
        _rescale(t, queue, untried / old if old and not had_scale else 1.0)

    for _ in range(REFRESHES):
        first = next_pair_in_cycle(t)
        back_up(t, first)
        queue_state(t, queue, t.outcomes[first].row)
