"""Time limits, on Gymnasium's versions that were tried and on any other."""

import gymnasium as gym
import pytest
from gymnasium.wrappers import TimeLimit
from toy_envs import Counting

import dynaloop as dl
from dynaloop.core.internals import gymnasium as internals
from dynaloop.core.ownership import time_limit
from dynaloop.worlds.river import RiverSwim


@pytest.fixture(params=[True, False], ids=["tried", "untried"])
def either_version(request, monkeypatch):
    monkeypatch.setattr(internals, "TRIED", request.param and internals.TRIED)


def test_the_limit_is_found_with_a_spec_or_without(either_version):
    assert time_limit(gym.make("FrozenLake-v1")) == 100
    assert time_limit(TimeLimit(gym.Wrapper(TimeLimit(RiverSwim(), 7)), 9)) == 7
    assert time_limit(RiverSwim()) is None


@pytest.mark.parametrize("pieces", [[3], [3, 2], [7], [5, 4], [7, 7, 1], [1] * 9, [23]])
def test_compiled_steps_count_toward_the_limit(pieces, either_version):
    env = TimeLimit(RiverSwim(), 7)
    compiled, stepped = (dl.DynaQ(e, seed=0) for e in (env, Counting(TimeLimit(RiverSwim(), 7))))
    for steps in pieces:
        compiled.learn(steps)
    assert compiled.to_bytes() == stepped.learn(sum(pieces)).to_bytes()
    left = 7 - sum(pieces) % 7
    assert [env.step(0)[3] for _ in range(left)] == [False] * (left - 1) + [True]


class Still(gym.Env):
    """Draws no random number, so only its time limit shows that it was stepped."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}


def test_a_step_by_someone_else_begins_a_new_episode():
    agent = dl.DynaQ(env := TimeLimit(Still(), 7), seed=0).learn(3)
    env.step(0)
    assert agent.learn(7).episodes.end_steps.tolist() == [10]
