"""Seeds fit any generator, and any of NumPy's generators may be an environment's `np_random`."""

import math

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.agents import checkpoint
from dynaloop.callbacks import EveryNTimesteps
from dynaloop.core.seeds import reset_seed

GENERATORS = {
    "RandomState": np.random.RandomState,
    **{
        kind.__name__: lambda seed, kind=kind: np.random.Generator(kind(seed))
        for kind in (np.random.Philox, np.random.MT19937, np.random.SFC64)
    },
}


class Drift(gym.Env):
    """Never ends, so a run can go on exactly only if its generator is restored."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, generator, continuous):
        self.generator, self.continuous = generator, continuous
        self.observation_space = gym.spaces.Box(0, 6) if continuous else gym.spaces.Discrete(7)

    def seen(self):
        return np.float32([self.at]) if self.continuous else self.at

    def reset(self, *, seed=None, options=None):
        self.np_random, self.at = self.generator(np.int32(seed)), 3
        return self.seen(), {}

    def step(self, action):
        self.at = int(self.at + action - (self.np_random.normal() > 0)) % 7
        return self.seen(), float(self.at == 6), False, False, {}

    def checkpoint_state(self):
        return self.at

    def restore_state(self, state):
        self.at = state


def test_reset_seeds_fit_a_c_int_and_differ():
    seeds = [reset_seed(2**63 - 1, "world", step) for step in range(2000)]
    assert 0 <= min(seeds) < 2**30 < max(seeds) < 2**31
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    ("name", "continuous"), [*((name, False) for name in GENERATORS), ("RandomState", True)]
)
def test_a_run_resumes_exactly_with_any_generator(name, continuous, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "LARGEST_SHARE", math.inf)
    settings = {"model_updates": 3, "planning_updates": 3} if continuous else {}

    def make():
        return dl.Dyna(Drift(GENERATORS[name], continuous), seed=1, **settings)

    make().learn(43, EveryNTimesteps(7, []), checkpoint=tmp_path / "run")
    assert make().learn(90, checkpoint=tmp_path / "run").to_bytes() == make().learn(90).to_bytes()
