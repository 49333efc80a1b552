"""Settings that follow the run: the discount that stands in for none, and Dyna-Q+'s own kappa."""

import math

import numpy as np

from dynaloop.core.compiled import Record, inlined, larger
from dynaloop.tabular.tables import LAST, REPLAY, Tables

SHORTEST_HORIZON = 100.0
TIE_BREAKING_HORIZON = 1e9
PLUS_PERIOD = 12  # real steps for each known pair, after which a pair looks as good as any return
NO_REWARD_YET = 1e-100  # then every value is a multiple of the bonus, and any reward outweighs it


@inlined
def note_reward(run: Record, reward: float, terminated: bool) -> None:
    if terminated:
        run.has_terminated, run.best_terminal = True, larger(run.best_terminal, reward)
    else:
        run.best_step = larger(run.best_step, reward)
    run.total_cost += larger(-reward, 0.0)


@inlined
def watch_for_loops(
    run: Record, row: int, reward: float, next_row: int, terminated: bool, truncated: bool
) -> None:
    """Brent's cycle detection on the episode's states. A cut episode may hide a longer cycle."""
    run.has_cost |= reward < 0
    if run.episode_length & (run.episode_length - 1) == 0:
        run.marked_row = row
    if not terminated:
        run.has_free_step |= reward >= 0
        run.has_loop |= truncated or next_row == row or next_row == run.marked_row


def find_loops(t: Tables) -> None:
    """The same findings for a model that was given, or learned under another gamma."""
    run = t.run[0]
    outcomes = t.outcomes[: run["outcomes"]]
    outcomes = outcomes[outcomes["count"] > 0]
    run["has_cost"] = (outcomes["reward"] < 0).any()
    pairs = np.unique(
        outcomes["row"].astype(np.int64) << 16 | outcomes["action"], return_inverse=True
    )[1]
    steps = outcomes[np.bincount(pairs, outcomes["continues"] == 0)[pairs] == 0]
    is_free = steps["reward"] >= 0
    if is_free.any():
        from scipy.sparse import csgraph, csr_array  # SciPy is slow to import

        source, target = steps["row"].astype(np.int32), steps["next_row"].astype(np.int32)
        moves = csr_array((np.ones(len(steps)), (source, target)), shape=(run["states"],) * 2)
        _, component = csgraph.connected_components(moves, connection="strong")
        run["has_free_step"] = True
        run["has_loop"] |= (is_free & (component[source] == component[target])).any()


@inlined
def has_reward(run: Record) -> bool:
    return run.best_terminal + run.best_step + run.total_cost > 0


@inlined
def _horizon(run: Record, coming_updates: int) -> float:
    """Undiscounted, a free loop ties with the way out, and keeps any value that was once too high.

    A discount that vanishes as the updates add up cures both, and leads to an undiscounted optimum.
    """
    has_bonus = run.optimistic or run.planning_kappa > 0
    if not (has_bonus or (run.has_free_step and run.has_loop)):
        return math.inf
    is_certain = run.model != LAST and run.model != REPLAY and not run.branches
    if is_certain and not (has_bonus or run.has_cost) and run.initial_value <= 0:
        return TIE_BREAKING_HORIZON  # values only rise, so none is ever too high
    # A search in `predict` counts as imagined too, and must not change the run.
    imagined = run.real * run.simulations if run.decision or has_bonus else run.imagined
    return math.sqrt(SHORTEST_HORIZON**2 + run.real + imagined + coming_updates)


@inlined
def _kappa(run: Record) -> float:
    """A loop earns its bonus at every step, so kappa is a share of what a step is worth."""
    cost = run.total_cost / max(run.real, 1)
    step_worth = larger((1 - run.gamma) * run.best_terminal, larger(run.best_step, cost))
    return larger(step_worth, NO_REWARD_YET) / math.sqrt(PLUS_PERIOD * max(run.tried, 1))


@inlined
def update_scales(run: Record, coming_updates: int) -> None:
    if run.undiscounted:
        run.gamma = 1 - 1 / _horizon(run, coming_updates)
    if run.scales_kappa:
        if run.planning_kappa:
            run.planning_kappa = _kappa(run)
        else:
            run.acting_kappa = _kappa(run)
