"""Worlds of the kinds that users bring, each with a rule to match. No default was tuned on them.

    python benchmarks/own_worlds.py [WORLD ...] [--seeds N]

The target is 90% of the way from random actions to the rule.
"""

import argparse
import warnings
from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import dynaloop as dl
from dynaloop.evaluation.policies import OpenLoopPolicy


class World(gym.Env):
    """`steps` is the budget, and `given` what the agent is told beside the spaces."""

    length, steps = 80, 2000

    def given(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.begin(self.np_random), {}

    def step(self, action):
        self.time += 1
        seen, reward = self.move(action, self.np_random)
        return seen, float(reward), False, self.time == self.length, {}


class Conveyor(World):
    """A delay: feed reaches a hopper nine steps late, and the wanted level differs by episode."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), float), spaces.Box(0, 4)

    def begin(self, rng):
        self.belt, self.level, self.wanted = deque([0.0] * 9), rng.uniform(0, 5), rng.uniform(6, 14)
        return np.array([self.level, self.wanted])

    def move(self, feed, rng):
        self.belt.append(float(feed[0]))
        self.level = 0.8 * self.level + self.belt.popleft() + rng.normal(0, 0.03)
        return np.array([self.level, self.wanted]), -abs(self.level - self.wanted)

    def rule(self, seen):
        return [0.2 * seen[1]]


class Crane(World):
    """A hidden quantity: a trolley's place and its load's swing are seen, but neither speed."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), float), spaces.Box(-1, 1)

    def begin(self, rng):
        self.state = np.array([rng.uniform(-3, 3), 0, rng.uniform(-0.3, 0.3), 0])
        return self.state[::2].copy()

    def move(self, push, rng):
        place, speed, angle, swing = self.state
        speed += 0.2 * (float(push[0]) - 0.2 * speed)
        swing -= 0.2 * (2 * np.sin(angle) + 0.5 * float(push[0]) * np.cos(angle))
        self.state = np.array([place + 0.2 * speed, speed, angle + 0.2 * swing, swing])
        return self.state[::2].copy(), -abs(self.state[0]) - 3 * abs(self.state[2])

    def rule(self, seen):
        return np.clip([self.state @ [-0.8, -1.5, 1, 1.5]], -1, 1)  # which is shown the speeds


class Fishery(World):
    """Counts and a label: four ponds that restock, and a season that prices one up. Net one."""

    observation_space, action_space = spaces.MultiDiscrete([25] * 4 + [4]), spaces.Discrete(4)
    steps = 3000

    def begin(self, rng):
        self.fish, self.season = rng.integers(4, 16, 4), rng.integers(4)
        return np.append(self.fish, self.season)

    def move(self, pond, rng):
        caught = rng.binomial(self.fish[pond], 0.4)
        paid = caught * (1.5 if pond == self.season else 1)
        self.fish[pond] -= caught
        self.fish += rng.binomial(24 - self.fish, 0.08)
        self.season = rng.integers(4) if rng.random() < 0.1 else self.season
        return np.append(self.fish, self.season), paid

    def rule(self, seen):
        return int((seen[:4] * np.where(np.arange(4) == seen[4], 1.5, 1)).argmax())


class Reservoirs(World):
    """Several actuators: three pumps, a valve that opens in notches, and a choice of inlet."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), float)
    action_space = spaces.Dict(
        pumps=spaces.MultiBinary(3), valve=spaces.Box(0, 10, (1,), int), inlet=spaces.Discrete(3)
    )

    def begin(self, rng):
        self.levels = rng.uniform(2, 8, 3)
        return self.levels.copy()

    def move(self, action, rng):
        self.levels += 0.5 * np.asarray(action["pumps"]) - rng.uniform(0.1, 0.5, 3)
        self.levels[action["inlet"]] += 0.1 * action["valve"][0]
        self.levels = self.levels.clip(0, 12)
        cost = np.abs(self.levels - 5).sum() + 0.3 * np.sum(action["pumps"])
        return self.levels.copy(), -cost

    def rule(self, seen):
        valve = np.clip([round(10 * (5.45 - seen.min()))], 0, 10)
        return {"pumps": (seen < 4.5).astype(np.int8), "valve": valve, "inlet": int(seen.argmin())}


class Kiln(World):
    """Masks: firing pays well, but is forbidden while the kiln is hot or has no clay."""

    observation_space, action_space = spaces.Box(0, 20, (2,), float), spaces.Discrete(4)
    steps = 1500

    def begin(self, rng):
        self.heat, self.clay = rng.uniform(0, 6), int(rng.integers(3))
        return np.array([self.heat, self.clay], float)

    def action_masks(self):
        return np.array([True, self.clay < 5, self.heat > 1, self.clay > 0 and self.heat < 6])

    def move(self, action, rng):
        assert self.action_masks()[action]
        self.heat = [0.9, 0.9, 0.4, 1.0][action] * self.heat + 3 * (action == 3)
        self.clay = min(self.clay + [0, 3, 0, -1][action], 6)
        return np.array([self.heat, self.clay], float), [0, -0.5, -0.3, 2][action]

    def rule(self, seen):
        return 1 if seen[1] == 0 else 3 if seen[0] < 6 else 2


class Boiler(World):
    """Limits: steam pays, and its pressure, which follows a slow burner, must stay under 12 bar."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), float), spaces.Box(0, 100)
    steps, too_high = 1500, 0

    def given(self):
        return {"limits": {1: (None, 12)}, "baseline": lambda seen: [35]}

    def begin(self, rng):
        self.flame, self.pressure = 0.0, rng.uniform(2, 6)
        return np.array([self.flame, self.pressure])

    def move(self, fuel, rng):
        self.flame += 0.3 * (float(fuel[0]) - self.flame)
        steam = 0.4 * np.sqrt(self.pressure)
        self.pressure = max(self.pressure + 0.025 * self.flame - steam + rng.normal(0, 0.03), 0.1)
        self.too_high += self.pressure > 12
        return np.array([self.flame, self.pressure]), steam

    def rule(self, seen):
        return np.clip([54.5 + 25 * (11.7 - seen[1]) - 1.5 * (seen[0] - 54.5)], 0, 100)


class LoggedCar(gym.Wrapper):
    """Old experience: 3,000 steps of a driver who rocks the mountain car, and no real step."""

    steps = 0

    def __init__(self):
        super().__init__(gym.make("MountainCarContinuous-v0"))

    def given(self):
        return {}

    def rule(self, seen):
        return np.float32([np.tanh(300 * seen[1] + 0.5)])

    def log(self, seed):
        rows, seen = [], self.reset(seed=seed)[0]
        for _ in range(3000):
            following, reward, ended, cut, _ = self.step(action := self.rule(seen))
            rows.append((seen, action, reward, following, ended))
            seen = self.reset()[0] if ended or cut else following
        names = "observations", "actions", "rewards", "next_observations", "terminated"
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


WORLDS = {w.__name__: w for w in (Conveyor, Crane, Fishery, Reservoirs, Kiln, Boiler, LoggedCar)}


def row(name, seeds):
    world, agents = WORLDS[name](), []
    random = dl.evaluate(OpenLoopPolicy(world.action_space, None, 0), world, 30).mean
    rule = dl.evaluate(world.rule, world, 30).mean
    for seed in range(4000, 4000 + seeds):
        agent = dl.Dyna(WORLDS[name](), seed=seed, **world.given())
        agents.append(agent.learn(world.steps) if world.steps else agent.remember(world.log(seed)))
    world = WORLDS[name]()
    returns = ", ".join(f"{dl.evaluate(agent, world, 30).mean:.4g}" for agent in agents)
    found = f"history {[a.history for a in agents]}, violations {[a.violations for a in agents]}"
    found += f", {world.too_high} in evaluation" if name == "Boiler" else ""
    target = random + 0.9 * (rule - random)
    figures = " | ".join(f"{each:.4g}" for each in (random, rule, target))
    return f"| {name} | {world.steps:,} | {figures} | {returns} | {found} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", help=", ".join(WORLDS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The observation does not hold")
    print("| World | Steps | Random | Rule | Target | By seed | |")
    for name in options.worlds or WORLDS:
        print(row(name, options.seeds), flush=True)
