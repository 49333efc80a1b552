"""The limit of a `TimeLimit`. Its `spec` is cached, so it misses a later change to the limit."""

from copy import copy

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

TRIED = gym.__version__.startswith(("1.0.", "1.1.", "1.2.", "1.3.", "1.4."))


def max_episode_steps(wrapper: gym.wrappers.TimeLimit) -> int:
    if TRIED:
        return wrapper._max_episode_steps
    probe = copy(wrapper)
    probe.env = gym.Env()
    probe.env.spec = EnvSpec("Probe")  # a wrapper has a spec only if its environment has one
    assert probe.spec and probe.spec.max_episode_steps
    return probe.spec.max_episode_steps
