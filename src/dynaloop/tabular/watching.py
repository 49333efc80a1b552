"""Watching an agent update by update, for teaching and debugging."""

from typing import Any, NamedTuple

import numpy as np

from dynaloop.tabular.agent import TabularAgent
from dynaloop.tabular.model_view import require_small
from dynaloop.tabular.tables import UPDATE


class Update(NamedTuple):
    """`after = before + step_size * (target - before)`, where the target includes the `bonus`.

    For a sampled or real step, `target = reward + bonus + gamma * next_value`. An expected backup
    averages that over all outcomes, and `reward` and `next_value` are then their means.
    """

    imagined: bool
    observation: Any
    action: Any
    reward: float
    next_value: float
    bonus: float
    target: float
    step_size: float
    before: float
    after: float


def watch(agent: TabularAgent, most_updates: int = 1000) -> None:
    """From now on, keep the first `most_updates` updates of each real step."""
    agent.memory.tables = agent.memory.tables._replace(trace=np.zeros(most_updates, UPDATE))
    agent.memory.set_parameters({"traced": 0})


def latest_updates(agent: TabularAgent) -> list[Update]:
    """The updates made for the latest real step, in order."""
    memory, updates = agent.memory, []
    keys, gamma = memory.keys(), memory.count("gamma")
    for entry in memory.tables.trace[: memory.count("traced")].tolist():
        imagined, row, action, reward, bonus, target, *change = entry
        pair = memory.states.decode(keys[row - 1]), memory.actions.decode(action)
        next_value = (target - reward - bonus) / gamma if gamma else 0.0
        updates.append(Update(imagined, *pair, reward, next_value, bonus, target, *change))
    return updates


def steps_since_tried(agent: TabularAgent) -> np.ndarray:
    """Dyna-Q+'s tau, shaped like `q_table`. It is NaN for a pair that was never tried."""
    memory = agent.memory
    require_small(memory, "The table", "latest_updates()", of_pairs=True)
    pairs = memory.by_action(memory.tables.pairs, memory.all_rows())
    now = np.uint32(memory.count("real") % 2**32)
    return np.where(pairs["count"] > 0, now - pairs["tried_at"], np.nan)
