"""Dyna: act; then learn directly, learn the model, and plan. Every tabular agent runs this.

`queue` and `tree` are None for agents that do not use them, and Numba then leaves their code out.
"""

from dynaloop.core.compiled import inlined, inlined_if_none
from dynaloop.tabular import lookahead, optimism, sweeping, tables
from dynaloop.tabular.backups import back_up, learn_from_step, refresh_value
from dynaloop.tabular.bonus import add_acting_bonus
from dynaloop.tabular.layout import at, by_action, claim, open_row
from dynaloop.tabular.lookahead import Tree
from dynaloop.tabular.model import assume_untried_actions_stay_put, learn_model
from dynaloop.tabular.policy import add_time_bonus, epsilon_greedy
from dynaloop.tabular.scales import has_reward, note_reward, update_scales, watch_for_loops
from dynaloop.tabular.search_control import (
    next_pair_in_cycle,
    next_pair_on_trajectory,
    plan_uniformly,
)
from dynaloop.tabular.tables import Queue, Tables, Transition


@inlined
def observe(t: Tables, queue: Queue | None, step: Transition, truncated: bool) -> None:
    """Learn from one real step. Truncation ends the episode but still bootstraps."""
    run, (row, action, reward, next_row, terminated) = t.run[0], step
    if run.undiscounted and run.model != tables.GIVEN:
        watch_for_loops(run, row, reward, next_row, terminated, truncated)
    _count_step(t, row, reward, terminated or truncated)
    claim(t, row, action)
    had_reward = has_reward(run)
    if run.optimistic or run.undiscounted or run.scales_kappa:
        note_reward(run, reward, terminated)
        update_scales(run, 0)

    # 1. Direct RL
    if run.direct:
        learn_from_step(t, step, t.pairs[at(t, row, action)].count + 1)

    # 2. Model learning
    if queue is not None and run.optimistic:
        optimism.note_step(t, step, had_reward)
    learn_model(t, step)
    if run.planning_kappa:
        assume_untried_actions_stay_put(t, row)

    # 3. Planning
    if queue is not None and run.optimistic:
        optimism.update_bonuses(t, queue, had_reward)
    if run.expected and not run.direct and t.pairs[at(t, row, action)].first:
        back_up(t, t.pairs[at(t, row, action)].first)
    if queue is not None:
        sweeping.notice(t, queue, row, action)
    plan(t, queue, run.planning_steps)


@inlined
def plan(t: Tables, queue: Queue | None, updates: int) -> None:
    """Search control picks pairs, and each is updated from the model."""
    if queue is not None:
        sweeping.sweep(t, queue, updates)
    _plan_without_queue(queue, t, updates)


@inlined_if_none
def _plan_without_queue(queue: Queue | None, t: Tables, updates: int) -> None:
    run = t.run[0]
    if run.search_control == tables.UNIFORM:
        plan_uniformly(t, updates)
    else:
        for _ in range(updates):
            cycles = run.search_control == tables.CYCLE
            back_up(t, next_pair_in_cycle(t) if cycles else next_pair_on_trajectory(t))


@inlined
def act(t: Tables, tree: Tree | None, row: int) -> int:
    """Epsilon-greedy on Q, or on what planning at decision time finds."""
    run = t.run[0]
    _start_trace(t)
    if tree is None and not (run.acting_kappa or run.optimistic):
        return epsilon_greedy(t, row, by_action(t, t.q, row)[0])
    score_actions(t, tree, row)
    if tree is not None and run.decision == tables.BELLMAN_UCT:
        lookahead.keep_search_result(t, row)
    if run.acting_kappa:
        add_time_bonus(t, row, t.scores)
    if run.optimistic:
        add_acting_bonus(t, row)
    return epsilon_greedy(t, row, t.scores)


@inlined
def score_actions(t: Tables, tree: Tree | None, row: int) -> None:
    update_scales(t.run[0], 0)
    if tree is not None:
        if t.run[0].decision != tables.RTDP:
            lookahead.search(t, tree, row)
            return
        lookahead.real_time_dynamic_programming(t, row)
    for action, value in enumerate(by_action(t, t.q, row)[0]):
        t.scores[action] = value


@inlined
def add_state(t: Tables) -> int:
    """The row for a state that is seen for the first time."""
    run = t.run[0]
    row = run.states
    run.states += 1
    open_row(t, row)
    refresh_value(t, row)
    return row


@inlined
def _start_trace(t: Tables) -> None:
    run = t.run[0]
    if len(t.trace) and run.step_is_over:
        run.traced, run.step_is_over = 0, False


@inlined
def _count_step(t: Tables, row: int, reward: float, ends_episode: bool) -> None:
    run = t.run[0]
    run.real += 1
    _start_trace(t)
    run.step_is_over = True
    t.visits[row] += 1
    if run.episode_length == 0:
        run.start_row = row
    run.episode_length += 1
    run.episode_return += reward
    if ends_episode:
        episode = t.episodes[run.episodes]
        episode.end_step, episode.length = run.real, run.episode_length
        episode.total_reward = run.episode_return
        run.episodes += 1
        run.episode_length, run.episode_return = 0, 0.0
