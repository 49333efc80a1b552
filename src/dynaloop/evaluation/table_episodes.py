"""Evaluation episodes of a table of actions in a built-in world, compiled."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.compiled import below, kernel, scramble
from dynaloop.core.mdp import MDP
from dynaloop.core.ownership import time_limit
from dynaloop.core.protocols import NEVER
from dynaloop.core.seeds import derive_seed
from dynaloop.core.table_env import as_table, take_step
from dynaloop.evaluation.cautions import Diagnostics
from dynaloop.evaluation.policies import OpenLoopPolicy

SLICE_STEPS = 5_000_000  # short enough for Ctrl-C
AT_RANDOM = -1


@kernel
def _follow(
    mdp: MDP,
    position: np.ndarray,
    policy: np.ndarray,
    known: np.ndarray,
    steps: int,
    total: float,
    salt: int,
) -> tuple[float, int, int, bool]:
    """Add up to `steps` rewards to `total`.

    Also returns the steps, those from states that are not `known`, and whether they terminated.
    """
    taken, unknown, terminated = 0, 0, False
    while taken < steps and not terminated:
        action = policy[position[0].state]
        if action == AT_RANDOM:
            action = below(scramble(np.uint64(salt + taken)), mdp.n_actions)
        unknown += not known[position[0].state]
        reward, terminated = take_step(mdp, position[0], action)
        total, taken = total + reward, taken + 1
    return total, taken, unknown, terminated


def table_episodes(
    policy: Any, env: gym.Env, budget: Budget, diagnostics: Diagnostics | None
) -> Callable[[int, int], tuple[float, int, bool, bool]] | None:
    """Runs episodes as stepping `env` would. None unless `env` is a built-in world."""
    if (world := as_table(env)) is None or world.may_be_masked:
        return None
    states, actions = world.table[:2]
    if (env.observation_space, env.action_space) != tuple(
        map(gym.spaces.Discrete, (states, actions))
    ):
        return None  # its spaces were redeclared, and only stepping checks them
    if isinstance(policy, OpenLoopPolicy):
        table = np.full(states, AT_RANDOM if policy.action is None else policy.action, np.int64)
    else:
        table = policy.greedy_policy()
    known = np.ones(states, bool) if diagnostics is None else policy.known_states()
    if len(table) != states or not AT_RANDOM <= table.min() <= table.max() < actions:
        return None  # the policy is another world's, and stepping says how it misfits
    truncates_at = time_limit(env) or NEVER

    def run_episode(seed: int, limit: int) -> tuple[float, int, bool, bool]:
        start, total, length, ended = world.restart(seed), 0.0, 0, False
        while not ended and (steps := min(limit - length, truncates_at - length, SLICE_STEPS)):
            salt = derive_seed(seed, "actions", length) >> 1
            total, taken, unknown, ended = _follow(
                world.table, world.position, table, known, steps, total, salt
            )
            length += taken
            budget.evaluation += taken
            if diagnostics is not None:
                diagnostics.count(taken, unknown)
        if diagnostics is not None:
            diagnostics.see_start(start)
        return total, length, ended, length == truncates_at

    return run_episode
