"""A world's true dynamics, for exact reference values or to hand to a planner. No learner asks."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.ownership import bare_world
from dynaloop.core.table_env import as_table


def known_model_or_none(env: gym.Env) -> MDP | None:
    if (table := as_table(env)) is not None:
        return table.mdp
    # `P` ignores wrappers and subclasses, and Taxi's leaves out the fickle passenger.
    world = bare_world(env)
    if type(world) not in (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv):
        return None
    facts = vars(world)
    if facts.get("fickle_passenger"):
        return None
    rows = [
        (state, action, *outcome)
        for state, actions in facts["P"].items()
        for action, outcomes in actions.items()
        for outcome in outcomes
    ]
    names = ("state", "action", "probability", "next_state", "reward", "terminated")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return MDP.from_outcomes(
        len(facts["P"]), len(facts["P"][0]), **columns, start=facts["initial_state_distrib"]
    )


def known_masks(env: gym.Env, mdp: MDP) -> np.ndarray:
    """States by actions: what the masks of a known world allow. Taxi's table holds more."""
    if isinstance(world := env.unwrapped, TaxiEnv):
        return np.array([world.action_mask(state) for state in range(mdp.n_states)])
    return mdp.available | ~mdp.available.any(axis=1, keepdims=True)


def known_model(env: gym.Env) -> MDP:
    """The true MDP of a built-in world, FrozenLake, CliffWalking or Taxi, as it is now."""
    if (mdp := known_model_or_none(env)) is None:
        raise DynaloopError(
            f"The dynamics of {env} are not known, or a wrapper or option changes them. "
            "Describe them with dynaloop.MDP.from_outcomes()."
        )
    return mdp
