"""A world that refuses forbidden actions, and states its rules in each form of mask."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import dynaloop as dl

QUICK = {"model_updates": 3, "planning_updates": 3}


def runs(rule):
    """sb3-contrib's form: for each dimension in turn, a flag for each of its values."""
    dimensions = range(rule.ndim)
    return [np.int8(rule.any(tuple(d for d in dimensions if d != axis))) for axis in dimensions]


def flat_runs(rule):
    return np.concatenate(runs(rule)) != 0


def trits(flags):
    return np.int8([2 if off and on else on for off, on in flags])


def joint(rule):
    return np.int8(rule.ravel())


OFFSET, PAIR = Discrete(4, start=-2), MultiDiscrete([2, 2])
# The action space, its dimensions' sizes, where the mask is given, and in what form.
CASES = {
    "discrete info": (OFFSET, [4], "info", joint),
    "discrete method": (OFFSET, [4], "method", flat_runs),
    "discrete observation": (OFFSET, [4], "observation", joint),
    "pair method": (PAIR, [2, 2], "method", flat_runs),
    "pair method in rows": (PAIR, [2, 2], "method", lambda rule: np.array(runs(rule))),
    "pair info": (PAIR, [2, 2], "info", joint),
    "runs observation": (MultiDiscrete([2, 3]), [2, 3], "observation", flat_runs),
    "tuple info": (MultiDiscrete([2, 3]), [2, 3], "info", lambda rule: tuple(runs(rule))),
    "bits method": (MultiBinary(3), [2, 2, 2], "method", flat_runs),
    "two bits method": (MultiBinary(2), [2, 2], "method", flat_runs),
    "bits info": (MultiBinary(3), [2, 2, 2], "info", lambda rule: trits(runs(rule))),
    "dict info": (
        Dict(a=Discrete(3), b=Tuple([MultiBinary(2)])),
        [3, 2, 2],
        "info",
        lambda rule: {"b": (trits(runs(rule)[1:]),), "a": runs(rule)[0]},
    ),
    "neural info": (OFFSET, [4], "info", joint),
    "neural method": (OFFSET, [4], "method", flat_runs),
    "neural observation": (OFFSET, [4], "observation", joint),
}


def numbers(action):
    if isinstance(action, dict):
        action = tuple(action[name] for name in sorted(action))
    if isinstance(action, tuple):
        return tuple(number for part in action for number in numbers(part))
    return tuple(np.ravel(action).tolist())


class Rules(gym.Env):
    """Each state allows other actions, and higher ones pay more. One array holds every mask."""

    STATES = 5

    def __init__(self, name):
        self.action_space, sizes, self.source, self.spelled = CASES[name]
        self.start, self.continuous = -2 * (self.action_space is OFFSET), "neural" in name
        self.rules, rng = np.zeros((self.STATES, *sizes), bool), np.random.default_rng(3)
        for rule in self.rules:
            rule[np.ix_(*(rng.choice(size, size) for size in sizes))] = True
        self.taken, self.array = set(), None
        self.observation_space = Box(0, self.STATES) if self.continuous else Discrete(self.STATES)
        if self.source == "observation":
            flags = MultiBinary(len(self.spelled(self.rules[0])))
            self.observation_space = Dict(state=self.observation_space, action_mask=flags)
        if self.source == "method":
            self.action_masks = self.mask

    def mask(self):
        mask = self.spelled(self.rules[self.state])
        if not isinstance(mask, np.ndarray):
            return mask
        self.array = mask if self.array is None else self.array
        self.array[:] = mask
        return self.array

    def allows(self, state, action):
        return self.rules[state][tuple(np.array(numbers(action), int) - self.start)]

    def every_allowed_action(self):
        places = np.argwhere(self.rules)
        return {(state, tuple(np.add(rest, self.start).tolist())) for state, *rest in places}

    def seen(self):
        observation = np.float32([self.state]) if self.continuous else self.state
        if self.source == "observation":
            return {"state": observation, "action_mask": self.mask()}, {}
        return observation, {"action_mask": self.mask()} if self.source == "info" else {}

    def mask_to_pass(self):
        return None if self.source == "observation" else self.mask()

    def put(self, state):
        self.state = state
        return deepcopy(self.seen()[0]), deepcopy(self.mask_to_pass())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = int(self.np_random.integers(self.STATES)), 0
        return self.seen()

    def step(self, action):
        assert self.allows(self.state, action)
        self.taken.add((self.state, numbers(action)))
        self.state, self.steps = int(self.np_random.integers(self.STATES)), self.steps + 1
        observation, info = self.seen()
        return observation, float(sum(numbers(action))), False, self.steps == 10, info


def masked_agent(env, steps):
    return dl.Dyna(env, seed=0, **(QUICK if env.continuous else {})).learn(steps)


def own_loop(agent, env, steps):
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action = agent.act(observation, env.mask_to_pass())
        following, reward, terminated, truncated, _ = env.step(action)
        step = observation, action, reward, following, terminated, truncated
        agent.observe(*step, env.mask_to_pass())
        observation = env.reset()[0] if truncated else following
