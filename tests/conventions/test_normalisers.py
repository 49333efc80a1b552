"""Running normalisers change nothing. The truth is the same agent in the bare world."""

import pickle
import runpy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from masked_envs import QUICK

import dynaloop as dl


class Point(gym.Env):
    """Drive x to 0, from a sensor with a large offset."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-2, 2), 0
        return np.float32([self.x + 50, 0]), {}

    def step(self, action):
        self.x, self.steps = self.x + 0.3 * float(action[0]), self.steps + 1
        return np.float32([self.x + 50, action[0]]), -30 * self.x**2, False, self.steps == 10, {}


def both(env):
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


def clipped(env):
    """As in CleanRL's PPO, but with limits that are reached."""
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(env))
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -1, 1), env.observation_space)
    env = wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -1, 1))
    return wrappers.TimeLimit(env, 10)


def trained(env):
    return dl.Dyna(env, seed=0, **QUICK).learn(60)


def returns(policy, env):
    return dl.evaluate(policy, env, 3).returns.tolist()


def own_loop(agent, env, steps):
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else following
    return agent


@pytest.fixture(scope="module")
def bare():
    return trained(Point())


@pytest.mark.parametrize("wrap", [both, clipped])
def test_learning_measuring_and_exports_are_as_in_the_bare_world(wrap, bare, tmp_path):
    agent = trained(env := wrap(Point()))
    assert agent.episodes.returns.tolist() == bare.episodes.returns.tolist()
    agent.save(tmp_path / "agent")
    for policy in (agent, dl.load(tmp_path / "agent"), dl.load(tmp_path / "agent", env=Point())):
        for world in (env, wrap(Point()), Point()):
            assert returns(policy, world) == returns(bare, Point())
    dl.export(agent, tmp_path / "policy.py")
    exported = runpy.run_path(tmp_path / "policy.py")
    assert exported["self_test"]() == 0
    step = exported["Policy"]().step
    assert returns(step, Point()) == pytest.approx(returns(bare, Point()), rel=1e-5)


@pytest.mark.parametrize("wrap", [both, clipped])
def test_a_loop_of_ones_own_learns_what_the_bare_world_teaches(wrap):
    plain, wrapped = (
        own_loop(dl.Dyna(env, seed=0, **QUICK), env, 60) for env in (Point(), wrap(Point()))
    )
    assert wrapped.experience_checksum() == plain.experience_checksum()


@pytest.mark.parametrize("kept", ["as it is", "pickled", "saved", "saved, in a new env"])
def test_predict_takes_what_the_wrapped_environment_gives(kept, bare, tmp_path):
    agent = trained(env := both(Point()))
    agent.save(file := tmp_path / "agent")
    if kept == "pickled":
        agent = pickle.loads(pickle.dumps(agent))
    elif kept != "as it is":
        agent = dl.load(file, env=(env := both(Point())) if "new" in kept else None)
    env = agent.env or env
    env.env.update_running_mean = False
    seen, truth = (np.array([e.reset(seed=s)[0] for s in range(6)]) for e in (env, Point()))
    expected, _ = bare.predict(truth, deterministic=True)
    assert agent.predict(seen, deterministic=True)[0] == pytest.approx(expected, abs=1e-5)


def test_a_normaliser_that_cannot_be_seen_past_is_switched_off():
    def stacked(env):
        return wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 2))

    with pytest.warns(UserWarning, match="NormalizeObservation is now switched off"):
        agent = trained(stacked(both(Point())))
    plain = trained(stacked(Point()))
    assert returns(agent, stacked(both(Point()))) == returns(plain, stacked(Point()))


def test_a_tabular_agent_sees_past_both():
    def lake():
        return gym.make("FrozenLake-v1", reward_schedule=(7, -3, -1))

    plain, wrapped = (dl.Dyna(env, seed=0).learn(500) for env in (lake(), both(lake())))
    assert np.array_equal(wrapped.q_table, plain.q_table)
    assert returns(wrapped, both(lake())) == returns(plain, lake())


def test_any_policy_is_paid_in_the_worlds_units_and_leaves_the_statistics_alone():
    env, seen = both(Point()), []
    trained(env)
    statistics = env.env.obs_rms
    before = statistics.count, env.return_rms.count

    def push(observation):
        seen.append(observation[0])
        return np.float32([0.5])

    assert returns(push, env) == returns(lambda _: np.float32([0.5]), Point())
    assert np.abs(seen).max() < 10  # normalised, as such a policy expects
    assert (statistics.count, env.return_rms.count) == before
    env.step(np.float32([0]))
    assert (statistics.count, env.return_rms.count) == (before[0] + 1, before[1] + 1)
