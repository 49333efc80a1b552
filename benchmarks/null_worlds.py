"""How often `train` gives a verdict where actions do nothing, and its intervals hold the truth.

python benchmarks/null_worlds.py [RUNS [SEEDS ...]]
"""

import sys

import gymnasium as gym
import numpy as np

from dynaloop.runs.recipe import build_recipe
from dynaloop.runs.run import run_recipe

# For each world: two draws of a reward after so many steps of its life, and their true mean.
WORLDS = {
    "drift up": (lambda rng, age: rng.normal(age / 100, 1, 2), None),
    "drift down": (lambda rng, age: rng.normal(-age / 100, 1, 2), None),
    "rare rewards": (lambda rng, age: 1.0 * (rng.random(2) < 0.03), 0.03),
    "rare accidents": (lambda rng, age: rng.normal(1, 0.1, 2) - 100 * (rng.random(2) < 0.03), -2),
    "heavy tails": (lambda rng, age: rng.pareto(2, 2), 1),
    "constant returns": (lambda rng, age: [0.1, 0.1], 0.1),
    "running normaliser": (lambda rng, age: rng.normal(5, 1, 2), 5),
}


class Lottery(gym.Env):
    """The action picks one of two equal draws, so paired starts do not cancel the luck."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, world):
        self.draw, self.age = WORLDS[world][0], 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.age += 1
        return 0, self.draw(self.np_random, self.age)[action], True, False, {}


def make(world):
    env = Lottery(world)
    return gym.wrappers.NormalizeReward(env) if world == "running normaliser" else env


def trial(world, seed, seeds):
    recipe = {"kind": "train", "env": "Lottery-v0", "env_args": {"world": world}, "steps": 100}
    result = run_recipe(build_recipe(recipe, {"seed": seed, "seeds": seeds}))
    return result.summary["agents"]["dyna"]


def covered(runs, figure, truth):
    if truth is None or runs[0][figure]["low"] is None:
        return "-"
    ends = np.array([(run[figure]["low"], run[figure]["high"]) for run in runs])
    return f"{np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])):.1%}"


if __name__ == "__main__":
    gym.register("Lottery-v0", make, disable_env_checker=True, order_enforce=False)
    count, *sizes = map(int, sys.argv[1:] or ["500"])
    print("world | seeds | false verdicts | covered: gain | return | rival's | cumulative reward")
    for seeds in sizes or (1, 5):
        for world, (_, mean) in WORLDS.items():
            runs = [trial(world, 1000 + number * seeds, seeds) for number in range(count)]
            false = np.mean([run["verdict"] != "cannot tell" for run in runs])
            truths = {"gain": 0, "measured_return": mean, "baseline_return": mean}
            truths["cumulative_reward"] = mean and 100 * mean
            shares = [covered(runs, *pair) for pair in truths.items()]
            print(world, seeds, f"{false:.1%}", *shares, sep=" | ", flush=True)
