"""Noticing that someone else used an environment between two calls to `learn`.

An agent that carried on regardless would learn a transition that never happened.
"""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import ClipAction, OrderEnforcing, PassiveEnvChecker, TimeLimit

from dynaloop.core.action_repeat import ActionRepeat
from dynaloop.core.copies import Copies
from dynaloop.core.internals.gymnasium import max_episode_steps
from dynaloop.core.seeds import generator_state


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """The wrappers of an environment from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def bare_world(env: gym.Env) -> gym.Env | None:
    """The environment inside, unless something but a time limit changes how it behaves."""
    *wrappers, world = every = list(layers(env))
    harmless = all(type(w) in (OrderEnforcing, PassiveEnvChecker, TimeLimit) for w in wrappers)
    patched = any("step" in vars(layer) or "reset" in vars(layer) for layer in every)
    return world if harmless and not patched else None


def bounded_action_space(env: gym.Env) -> gym.Space:
    """`ClipAction` declares that it takes any number, and the bounds beneath it still hold."""
    for layer in layers(env):
        if isinstance(layer, ClipAction):
            return bounded_action_space(layer.env)
        if isinstance(layer, gym.ActionWrapper) or layer.action_space != env.action_space:
            break
    return env.action_space


def take_ownership(env: gym.Env) -> None:
    """Tell earlier users of `env` that their episode is over."""
    vars(env.unwrapped)["_dynaloop_users"] = vars(env.unwrapped).get("_dynaloop_users", 0) + 1


def fingerprint(env: gym.Env) -> list[Any]:
    """Changes when dynaloop takes `env` over, and when other code visibly resets or steps it."""
    return [
        generator_state(env.unwrapped.np_random),
        vars(env.unwrapped).get("_dynaloop_users"),
        *(n for wrapper in _time_limits(env) for n in vars(wrapper).values() if type(n) is int),
    ]


def _time_limits(env: gym.Env) -> list[TimeLimit]:
    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]


def action_repeat(env: gym.Env) -> int:
    """For how many steps of the world inside each action is held."""
    return math.prod(
        own.held_steps for own in layers(env) if isinstance(own, ActionRepeat | Copies)
    )


def time_limit(env: gym.Env) -> int | None:
    """The most steps that an episode may take, if a wrapper limits them."""
    limits, repeat = [], 1
    for layer in layers(env):
        repeat *= layer.repeat if isinstance(layer, ActionRepeat) else 1
        if isinstance(layer, TimeLimit):
            limits.append(-(-max_episode_steps(layer) // repeat))
    return min(limits, default=None)


class _Idle(gym.Env):
    def step(self, action: Any) -> Any:
        return None, 0, False, False, {}


def count_toward_time_limits(env: gym.Env, steps: int, new_episode: bool) -> None:
    """Have the time limits count steps that the world inside took without them."""
    for wrapper in _time_limits(env):
        world = wrapper.env
        try:
            wrapper.env = _Idle()
            if new_episode:
                wrapper.reset()
            for _ in range(steps):
                wrapper.step(None)
        finally:
            wrapper.env = world
