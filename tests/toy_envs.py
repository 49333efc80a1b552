"""Small environments with known answers."""

import gymnasium as gym
import numpy as np


class Counting(gym.Wrapper):
    """Counts steps. Being a wrapper, it also makes a built-in world run in Python."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


class Corridor(gym.Env):
    """The last of `actions` walks along `cells`, and pays 1 at the end; any other goes back."""

    def __init__(self, observation_space, cells, action_space=None, actions=(0, 1)):
        self.observation_space, self.cells = observation_space, cells
        self.action_space, self.forward = action_space or gym.spaces.Discrete(2), actions[-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return self.cells[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        flat = [gym.spaces.flatten(self.action_space, a) for a in (action, self.forward)]
        self.at = self.at + 1 if np.array_equal(*flat) else 0
        done = self.at == len(self.cells) - 1
        return self.cells[self.at], float(done), done, False, {}


class Scripted(gym.Env):
    """Every step returns `script(steps_so_far, action)`."""

    def __init__(self, script, n_states=2, n_actions=2):
        self.observation_space = gym.spaces.Discrete(n_states)
        self.action_space = gym.spaces.Discrete(n_actions)
        self.script, self.steps = script, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        return self.script(self.steps, action)


def blank(agent_class, n_states=3, n_actions=2, **settings):
    """An agent with no environment, to be fed by hand."""
    return agent_class(
        observation_space=gym.spaces.Discrete(n_states),
        action_space=gym.spaces.Discrete(n_actions),
        seed=0,
        **settings,
    )


def same_run(one, other):
    return (
        np.array_equal(one.q_table, other.q_table)
        and (one.budget.real, one.budget.imagined) == (other.budget.real, other.budget.imagined)
        and all(map(np.array_equal, one.episodes, other.episodes))
    )
