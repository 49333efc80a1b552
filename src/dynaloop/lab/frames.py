"""What the page draws of one agent. A pair is numbered `4 * cell + action`."""

from typing import Any

import numpy as np

from dynaloop.core.mdp import MDP
from dynaloop.tabular.watching import Update, latest_updates, steps_since_tried
from dynaloop.worlds.maze import MOVES
from dynaloop.worlds.maze_text import FLOOR, GOAL, WALL, maze_text

CURVE_POINTS = 150
UNKNOWN = ord("?")
PLANNING_SETTINGS = {"planning_steps", "rollout_depth"}


def _likeliest(mdp: MDP) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair: its likeliest next cell or -1, the chance of that, and whether it pays."""
    n_pairs, n_kinds = mdp.n_states * mdp.n_actions, 2 * mdp.n_states
    outcomes = mdp.pairs().astype(np.int64) * n_kinds + 2 * mdp.next_state + (mdp.reward > 0)
    outcomes, alike = np.unique(outcomes, return_inverse=True)
    chances = np.bincount(alike, mdp.probability)
    order = np.lexsort((-chances, outcomes // n_kinds))
    pairs, firsts = np.unique(outcomes[order] // n_kinds, return_index=True)
    kind, chance = np.full(n_pairs, -2), np.zeros(n_pairs)
    kind[pairs], chance[pairs] = outcomes[order[firsts]] % n_kinds, chances[order[firsts]]
    return kind // 2, chance, kind % 2 == 1


def _believed_grid(
    shape: tuple[int, int], leads_to: np.ndarray, pays: np.ndarray, ages: np.ndarray
) -> np.ndarray:
    """The model knows moves, not cells. A cell is drawn as the latest move towards it found it."""
    pairs = np.flatnonzero(leads_to >= 0)
    pairs = pairs[np.argsort(-ages[pairs])]
    cells, actions = np.divmod(pairs, len(MOVES))
    aimed = np.column_stack(np.divmod(cells, shape[1])) + np.array(MOVES)[actions]
    bumped = leads_to[pairs] == cells
    targets = np.where(bumped, aimed @ [shape[1], 1], leads_to[pairs])
    marks = np.select([bumped, pays[pairs]], [WALL, GOAL], FLOOR)
    inside = ~bumped | ((aimed >= 0) & (aimed < shape)).all(axis=1)
    latest = dict.fromkeys(cells.tolist(), FLOOR) | dict(
        zip(targets[inside].tolist(), marks[inside].tolist(), strict=True)
    )
    grid = np.full(shape, UNKNOWN, np.uint8)
    grid.flat[list(latest)] = list(latest.values())
    return grid


def _model_view(agent: Any, world: Any, ages: np.ndarray) -> dict[str, Any]:
    leads_to, chance, pays = _likeliest(agent.model.as_mdp())
    truly_leads_to, _, truly_pays = _likeliest(world.mdp)
    # No step starts inside a wall or a goal, so predictions for those could never be corrected.
    usable = np.repeat((world.grid != WALL) & (world.grid != GOAL), len(MOVES))
    differs = (leads_to != truly_leads_to) | (pays != truly_pays)
    return {
        "grid": maze_text(_believed_grid(world.grid.shape, leads_to, pays, ages)).split(),
        "leads_to": leads_to,
        "chance": chance.round(2),
        "wrong": np.flatnonzero(usable & (leads_to >= 0) & differs),
        "known": np.count_nonzero(usable & (leads_to >= 0)),
        "moves": np.count_nonzero(usable),
    }


def _curves(agent: Any, marks: np.ndarray) -> dict[str, Any]:
    """Every episode ends at a goal. Long runs are averaged over equal runs of episodes."""
    ends, lengths, _ = agent.episodes
    size = max(1, -(-len(ends) // CURVE_POINTS))
    whole = len(ends) // size * size
    return {
        "goals": np.searchsorted(ends, marks, side="right"),
        "episodes": np.arange(size, whole + 1, size),
        "lengths": lengths[:whole].reshape(-1, size).mean(axis=1),
        "last_length": lengths[-1] if len(ends) else None,
    }


def _pair(update: Update) -> int:
    return len(MOVES) * update.observation + update.action


def _explanation(updates: list[Update], ages: np.ndarray) -> dict[str, Any]:
    """An agent with no direct update shows its latest move only by that pair's age."""
    taken = [_pair(update) for update in updates if not update.imagined]
    return {
        "taken": next(iter([*taken, *np.flatnonzero(ages == 0)]), None),
        "updates": [update._asdict() | {"pair": _pair(update)} for update in updates],
    }


def view(agent: Any, marks: np.ndarray, explain: bool) -> dict[str, Any]:
    """`marks` are the steps at which to read the curve of goals."""
    world, budget = agent.env.unwrapped, agent.budget
    ages = np.nan_to_num(steps_since_tried(agent).ravel(), nan=-1).astype(int)
    updates = latest_updates(agent)
    uses_model = not PLANNING_SETTINGS.isdisjoint(agent.Settings.model_fields)
    return {
        "grid": maze_text(world.grid).split(),
        "cell": world.position["state"][0] if budget.real else world.mdp.start_states[0],
        "ages": ages,
        "q": agent.q_table.ravel(),
        "model_view": _model_view(agent, world, ages) if uses_model else None,
        "imagined": [(_pair(u), u.after - u.before) for u in updates if u.imagined],
        "budget": {"real": budget.real, "imagined": budget.imagined},
        "curves": _curves(agent, marks),
        "step": _explanation(updates, ages) if explain and budget.real else None,
    }
