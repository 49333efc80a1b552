"""Noticing that someone else used an environment between two calls to `learn`.

An agent that carried on regardless would learn a transition that never happened.
"""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """The wrappers of an environment from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def take_custody(env: gym.Env) -> None:
    """Tell earlier users of `env` that their episode is over."""
    vars(env.unwrapped)["_dynaloop_users"] = vars(env.unwrapped).get("_dynaloop_users", 0) + 1


def fingerprint(env: gym.Env) -> list[Any]:
    """Changes when dynaloop takes `env` over, and when other code visibly resets or steps it."""
    generator = env.unwrapped._np_random
    return [
        None if generator is None else generator.bit_generator.state,
        vars(env.unwrapped).get("_dynaloop_users"),
        *(vars(layer).get("_elapsed_steps") for layer in layers(env)),
    ]
