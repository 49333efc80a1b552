"""How often `compare` calls a setting better when it has no effect, on real sweeps.

python benchmarks/sweep_null.py [SWEEPS]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np

from dynaloop.api.studies import sweep_in_folder
from dynaloop.runs.studies import running
from dynaloop.runs.studies.compare import Question, run_comparison
from dynaloop.runs.studies.sweep import Machines


class Lottery(gym.Env):
    """Every action pays alike, but changes what is drawn next, so no two settings tie."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, draw):
        self.history = [draw]

    def reset(self, *, seed=None, options=None):
        self.history += [] if seed is None else [seed]
        return 0, {}

    def step(self, action):
        self.history.append(int(action))
        return 0, np.random.default_rng(self.history).exponential(), True, False, {}


def trial(draw):
    settings = {"steps": 20, "episodes": 0, "seeds": 5, "curve": "cumulative_reward"}
    grid = {"epsilon": [0.25, 0.5, 0.75, 1]}
    with tempfile.TemporaryDirectory() as out:
        sweep_in_folder("Lottery-v0", grid, settings | {"env_args.draw": draw}, Machines(), out)
        return run_comparison([Path(out)], Question()).summary["verdict"]


if __name__ == "__main__":
    gym.register("Lottery-v0", Lottery)
    # In this process, because starting workers would take longer than the sweeps.
    running.in_processes = lambda work, jobs, *_: ((job, work(job)) for job in jobs)
    print(dict(Counter(map(trial, range(int(sys.argv[1]) if sys.argv[1:] else 400)))))
