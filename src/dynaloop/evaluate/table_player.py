"""Evaluation episodes of a table of actions in a built-in world, compiled."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from dynaloop.core.contracts import NEVER
from dynaloop.core.custody import time_limit
from dynaloop.core.table_env import as_table, follow_policy

SLICE_STEPS = 5_000_000  # short enough for Ctrl-C


def table_player(agent: Any, env: gym.Env) -> Callable[..., tuple[float, int, bool]] | None:
    """Plays the same episodes as stepping `env` would. None unless `env` is a built-in world."""
    if (world := as_table(env)) is None:
        return None
    policy, truncates_at = agent.greedy_policy(), time_limit(env) or NEVER

    def play(agent: Any, env: gym.Env, seed: int, limit: int) -> tuple[float, int, bool]:
        world.restart(seed)
        total, length, ended = 0.0, 0, False
        while not ended and length < min(limit, truncates_at):
            steps = min(limit - length, truncates_at - length, SLICE_STEPS)
            total, taken, ended = follow_policy(world.mdp, world.position, policy, steps, total)
            length += taken
            agent.budget.evaluation += taken
        return total, length, not ended and length < truncates_at

    return play
