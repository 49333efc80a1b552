"""The compiled entry points to `dyna`."""

import numpy as np

from dynaloop.core.compiled import inlined, kernel, random_bits, signed
from dynaloop.core.mdp import MDP
from dynaloop.core.table_env import begin_episode, take_step
from dynaloop.tabular import dyna
from dynaloop.tabular.backups import back_up, learn_from_step, refresh_value
from dynaloop.tabular.layout import at, claim, store_mask
from dynaloop.tabular.lookahead import Tree
from dynaloop.tabular.scales import update_scales
from dynaloop.tabular.search_control import uniform_pair
from dynaloop.tabular.tables import Queue, Tables, Transition, has_room


@kernel
def add_state(t: Tables) -> int:
    return dyna.add_state(t)


@kernel
def set_blocked(t: Tables, row: int, mask: np.ndarray) -> None:
    if not t.run[0].masked:
        t.run[0].masked = True
        for other in range(t.run[0].states):
            refresh_value(t, other)
    store_mask(t, row, mask)
    refresh_value(t, row)


@kernel
def locate(t: Tables, rows: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> None:
    for index in range(len(slots)):
        slots[index] = at(t, rows[index], actions[index])[0]


@kernel
def observe_then_act(
    t: Tables,
    queue: Queue | None,
    tree: Tree | None,
    row: int,
    action: int,
    reward: float,
    next_row: int,
    terminated: bool,
    truncated: bool,
    then_act: bool,
) -> int:
    """Observe a step unless `row` is 0; then, if asked, choose an action in `next_row`.

    One call does both because, from Python, a call costs more than the work.
    """
    if row:
        dyna.observe(t, queue, (row, action, reward, next_row, terminated), truncated)
    return dyna.act(t, tree, next_row) if then_act else -1


@kernel
def plan(t: Tables, queue: Queue | None, updates: int) -> None:
    update_scales(t.run[0], updates)
    dyna.plan(t, queue, updates)


@kernel
def score_actions(t: Tables, tree: Tree | None, row: int) -> None:
    dyna.score_actions(t, tree, row)


@kernel
def draw_tried_pair(t: Tables) -> tuple[int, int]:
    outcome = t.outcomes[uniform_pair(t, random_bits(t.run[0]))]
    return outcome.row, outcome.action


@kernel
def back_up_pair(t: Tables, row: int, action: int) -> None:
    if t.pairs[at(t, row, action)].first:
        back_up(t, t.pairs[at(t, row, action)].first)


@kernel
def back_up_given(t: Tables, step: Transition) -> None:
    """A sample backup from an outcome that a user's model drew."""
    row, action = step[:2]
    claim(t, row, action)
    learn_from_step(t, step, t.pairs[at(t, row, action)].count)
    t.run[0].imagined += 1


@inlined
def _row_of(t: Tables, rows: np.ndarray, state: int) -> int:
    if not rows[state]:
        rows[state] = dyna.add_state(t)
    return signed(rows[state])


@kernel
def run_in_table(
    t: Tables,
    queue: Queue | None,
    tree: Tree | None,
    rows: np.ndarray,
    mdp: MDP,
    position: np.ndarray,
    time_limit: int,
    elapsed: int,
    last_step: int,
    last_episode: int,
) -> int:
    """Act and observe in a built-in world, until done, out of room, or the world must change.

    `elapsed`, which is also returned, counts this episode's steps, and is -1 between episodes.
    """
    run, world = t.run[0], position[0]
    row = _row_of(t, rows, world.state) if elapsed >= 0 else 0
    while run.real < last_step and run.episodes < last_episode and has_room(t):
        if elapsed < 0:
            if world.steps >= world.changes_at:
                break
            begin_episode(mdp, world)
            elapsed, row = 0, _row_of(t, rows, world.state)
        action = dyna.act(t, tree, row)
        reward, terminated = take_step(mdp, world, action)
        elapsed += 1
        truncated = elapsed >= time_limit
        next_row = _row_of(t, rows, world.state)
        dyna.observe(t, queue, (row, action, reward, next_row, terminated), truncated)
        row = next_row
        if terminated or truncated:
            elapsed = -1
    return elapsed
