"""The arguments that every agent takes, whatever its engine."""

from secrets import randbits

import gymnasium as gym

from dynaloop.core.errors import DynaloopError
from dynaloop.core.settings import whole_number
from dynaloop.core.signals import require_single_env


def spaces_of(
    env: gym.Env | None, observation_space: gym.Space | None, action_space: gym.Space | None
) -> tuple[gym.Space, gym.Space]:
    """The environment's spaces, or without one, those that were given."""
    if env is not None:
        require_single_env(env)
        observation_space, action_space = env.observation_space, env.action_space
    if observation_space is None or action_space is None:
        raise DynaloopError(
            "The agent has no spaces. Pass env, or observation_space and action_space."
        )
    return observation_space, action_space


def chosen_seed(seed: int | None) -> int:
    return randbits(63) if seed is None else whole_number("seed", seed)


def no_environment() -> DynaloopError:
    return DynaloopError(
        "This agent has no environment to learn in. Pass one: dynaloop.load(path, env=env)."
    )
