"""Checking that an environment is a single one, and that its rewards are numbers."""

from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError

MAX_REWARD = 1e100  # leaves room to sum and square returns without overflow


def checked_reward(reward: Any) -> float:
    try:
        value = float(reward.item() if type(reward) is np.ndarray else reward)
        if -MAX_REWARD <= value <= MAX_REWARD:
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise DynaloopError(
        f"The reward was {reward!r:.80}, and must be one finite number, of size at most "
        f"{MAX_REWARD:g} and not NaN. Correct the environment's step()."
    )


def require_single_env(env: Any) -> None:
    if isinstance(env, gym.vector.VectorEnv) or hasattr(env, "num_envs"):
        raise DynaloopError(
            "This is a vector environment, which only Dyna(env) and the other agents take. "
            "Pass one environment, as gym.make() gives."
        )
    if not isinstance(env, gym.Env):
        raise DynaloopError(
            f"{env!r:.80} is not a Gymnasium environment. Pass one, as gym.make() gives."
        )
