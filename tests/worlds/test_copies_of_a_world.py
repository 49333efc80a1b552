"""Vector environments: every step is counted, and only real transitions are learned."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from neural_probes import Mass

import dynaloop as dl
from dynaloop.agents.driver import Quota

QUICK = {"seed": 0, "model_updates": 10, "planning_updates": 5}
MODES = list(gym.vector.AutoresetMode)


class Uneven(Mass):
    """Its episodes differ in length, so copies end at different times."""

    def start(self):
        self.length = int(self.np_random.integers(3, 12))
        return super().start()


class StableBaselinesLike:
    """The part of Stable-Baselines3's `VecEnv` that its documentation describes."""

    step_async = None

    def __init__(self, envs):
        self.envs, self.num_envs, self.unwrapped = envs, len(envs), self
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.reset_infos = [{}] * len(envs)

    def seed(self, seed):
        self.first_seed = seed

    def has_attr(self, name):
        return False

    def reset(self):
        return np.array([env.reset(seed=self.first_seed + n)[0] for n, env in enumerate(self.envs)])

    def step(self, actions):
        rows = []
        for env, action in zip(self.envs, actions, strict=True):
            seen, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                info = {"terminal_observation": seen, "TimeLimit.truncated": not terminated}
                seen = env.reset()[0]
            rows.append((seen, reward, terminated or truncated, info))
        *arrays, infos = zip(*rows, strict=True)
        return *map(np.array, arrays), infos


@pytest.mark.parametrize("mode", [*MODES, "Stable-Baselines3"])
def test_the_budget_is_exact_and_each_transition_is_real(mode):
    if mode in MODES:
        vector = gym.vector.SyncVectorEnv([Uneven] * 4, autoreset_mode=mode, copy=False)
    else:
        vector = StableBaselinesLike([Uneven() for _ in range(4)])
    agent = dl.Dyna(vector, history=0, **QUICK).learn(120).learn(80)
    assert agent.budget.real == sum(env.steps for env in vector.envs) == 200
    steps = agent.learner.experience.steps()
    moved = steps.state[:, :2] @ Mass.A.T + 6 * steps.action @ Mass.B.T
    assert steps.next_state[:, :2] == pytest.approx(moved)
    assert not steps.terminated.any()
    assert agent.episodes.lengths.sum() == 200 - sum(env.time for env in vector.envs)


def test_a_stop_in_the_middle_loses_no_step_and_a_budget_is_never_passed():
    vector = gym.vector.SyncVectorEnv([Uneven] * 4)
    agent = dl.Dyna(vector, **QUICK)
    agent.learn(40, callback=lambda *_: agent.budget.real < 10)
    assert agent.budget.real == sum(env.steps for env in vector.envs) == 12
    with pytest.warns(UserWarning, match="took 8 steps of the 11"):
        assert agent.learn(11).budget.real == 20


def test_each_copy_has_its_own_memory():
    agent = dl.Dyna(gym.vector.SyncVectorEnv([Uneven] * 3), history=1, **QUICK).learn(30)
    steps = agent.learner.experience.steps(encoding=agent.learner.plain)
    goes_on = steps.state[3:, -1] == 1
    assert 15 < goes_on.sum() < 27
    assert steps.state[3:][goes_on] == pytest.approx(steps.next_state[:-3][goes_on])


def test_a_tabular_agent_learns_in_masked_copies():
    class Strict(gym.Wrapper):
        steps: ClassVar = []

        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            self.steps.append(action)
            return self.env.step(action)

    agent = dl.Dyna(gym.make_vec("Taxi-v4", 4, "sync", wrappers=[Strict]), seed=0).learn(12_000)
    assert len(Strict.steps) == agent.budget.real == 12_000
    assert agent.episodes.lengths.max() <= 200 and agent.episodes.returns.max() <= 15
    assert dl.evaluate(agent, gym.make("Taxi-v4")).mean > 6


def test_copies_in_processes_go_on_from_a_checkpoint(tmp_path):
    def run(steps):
        vector = gym.make_vec("FrozenLake-v1", 2, "async")
        agent = dl.Dyna(vector, seed=0).learn(steps, checkpoint=tmp_path / "run")
        vector.close()
        return agent

    first = run(100).episodes.lengths
    assert (run(200).episodes.lengths[: len(first)] == first).all()
    assert dl.load(tmp_path / "run").budget.real == 200


def test_moving_units_are_refused():
    around = gym.wrappers.vector.NormalizeObservation(gym.make_vec("Pendulum-v1", 2))
    inside = gym.make_vec("Pendulum-v1", 2, wrappers=[gym.wrappers.NormalizeReward])
    for vector in (around, inside):
        with pytest.raises(dl.DynaloopError, match="Leave it out"):
            dl.Dyna(vector)


def test_a_batched_simulator_and_another_user_leave_no_false_step():
    for mode in ("vector_entry_point", "sync"):
        vector = gym.make_vec("CartPole-v1", 4, mode)
        agent = dl.Dyna(vector, seed=0, round_steps=10_000)
        for seed in range(3):  # `advance` runs no early round, so nothing compiles
            agent.advance(Quota(200 * (seed + 1)), lambda: None)
            agent.driver.settle()
            vector.reset(seed=seed)
        steps = agent.learner.experience.steps()
        assert len(steps.state) == agent.budget.real >= 600
        moved = steps.state[:, 0] + 0.02 * steps.state[:, 1]
        assert steps.next_state[:, 0] == pytest.approx(moved, abs=1e-6)


def test_listed_infos_and_held_actions_are_seen():
    held = gym.make_vec("Taxi-v4", 3, wrappers=[lambda env: dl.ActionRepeat(env, 2)])
    agent = dl.Dyna(gym.wrappers.vector.DictInfoToList(held), seed=0).learn(30)
    assert agent.has_met_masks and agent.action_repeat == 2
