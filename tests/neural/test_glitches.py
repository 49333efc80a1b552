"""A glitch is found and does no harm. What merely looks like one is learned from."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl


class Glitching(gym.Wrapper):
    def __init__(self, name, steps=(), factor=100):
        super().__init__(gym.make(name))
        self.at, self.factor, self.steps = steps, np.float32(factor), 0

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.steps += 1
        return observation * self.factor if self.steps in self.at else observation, *rest


def explore(env, steps, seed):
    agent = dl.Dyna(env, seed=seed, round_steps=10_000)
    agent.use_every_step = lambda now: None  # the data is all that is needed
    return agent.learn(steps)


def told(readings):
    """The glitches that are found, and the rows that are left out, in one stream of readings."""
    space = gym.spaces.Box(-np.inf, np.inf, readings.shape[1:])
    agent = dl.Dyna(observation_space=space, action_space=gym.spaces.Discrete(2))
    for before, after in pairwise(readings):
        agent.observe(before, 0, 0.0, after, False, False, learn=False)
    return agent.glitches, agent.learner.experience.glitches.spoiled


def test_pendulum_is_solved_despite_a_glitch():
    with pytest.warns(UserWarning, match="step 120 is a glitch") as warned:
        agent = dl.Dyna(Glitching("Pendulum-v1", [120]), seed=0).learn(450)
    assert agent.glitches == [120] and sum("glitch" in str(w.message) for w in warned) == 1
    assert dl.evaluate(agent, gym.make("Pendulum-v1"), 30).mean > -200


@pytest.mark.filterwarnings("ignore:.*glitch")
@pytest.mark.parametrize("steps", [[], [40, 70]])
def test_a_train_run_names_its_glitches(tmp_path, steps):
    arguments = {"env_args": {"name": "Pendulum-v1", "steps": steps}, "steps": 100, "episodes": 0}
    result = dl.train(f"{__file__}:Glitching", seeds=2, out=tmp_path / "run", **arguments)
    (found,) = result["agents"].values()
    assert found.get("glitches") == ([steps, steps] if steps else None)
    said = "left out of learning: 4, in 2 of 2 seeds, the first at step 40"
    assert (said in (tmp_path / "run" / "report.html").read_text("utf-8")) == bool(steps)
    assert len(found["cautions"]) == bool(steps)


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("factor", [100, -100, 1e6, [1, 1, 1e4]])
@pytest.mark.parametrize("steps", [[7], [200], [31, 33, 150, 260]])
def test_glitches_are_found_wherever_they_come(factor, steps):
    agent = explore(Glitching("Pendulum-v1", steps, factor), 300, seed=len(steps))
    assert agent.glitches == steps
    learned = agent.learner.experience.steps()
    assert np.abs([learned.state, learned.next_state]).max() <= 8


def swinging(steps=200):
    return np.column_stack([np.sin(np.arange(steps) / 9), np.cos(np.arange(steps) / 9)])


def test_the_first_reading_and_the_newest():
    readings = swinging()
    readings[[0, -1]] *= 100
    assert told(readings) == ([1], [0, 198])  # the newest may yet prove to last
    assert told(np.vstack([readings[1:], readings[-1]])) == ([], [])


def test_an_absurd_number_in_noise():
    readings = np.random.default_rng(0).normal(1, 0.2, (200, 2))
    readings[80, 1] *= 1e6
    assert told(readings) == ([80], [79, 80])


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0"])
def test_clean_worlds_have_none(name):
    for seed, steps in enumerate([20, 50, 100, 600]):
        assert explore(gym.make(name), steps, seed).learner.experience.glitches == ([], [])


@pytest.mark.parametrize("seed", range(5))
def test_real_surprises_are_kept(seed):
    rng, time = np.random.default_rng(seed), np.arange(200)
    at = rng.integers(30, 170)
    spike, since = 100.0 * (time == at), np.maximum(time - at, 0)
    sine = swinging()[:, 0]
    surprises = {
        "contact force": [spike],
        "noisy contact force": [spike + rng.normal(0, 0.01, 200)],
        "heavy tail": [rng.standard_cauchy(200)],
        "constant, then moving": [7 + 50.0 * since],
        "switch": [sine + 100 * (time >= at)],
        "kick that fades": [sine + 100 * (time >= at) * 0.5**since],
        "impact that changes the speed": [sine + spike, sine + 3 * (time >= at)],
        "runaway": [sine + 1.5 ** np.minimum(since, 60)],
    }
    for name, columns in surprises.items():
        assert told(np.column_stack([swinging(), *columns])) == ([], []), name
