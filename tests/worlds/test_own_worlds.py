"""Delays, counts, masks, limits, old logs and known physics, each against a known answer."""

import warnings

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from neural_probes import Mass, Probe

import dynaloop as dl

QUICK = {"seed": 0, "model_updates": 10, "planning_updates": 5}


class Echo(Probe):
    """The first number is the action of two steps ago, and is to equal the second."""

    length = 25

    def start(self):
        self.pipe = [0.0, 0.0]
        return super().start()

    def move(self, x, y, action):
        self.pipe.append(action)
        x = self.pipe.pop(0)
        return np.array([x, y]), -((x - y) ** 2), False


def test_a_delay_is_found_told_and_remembered(tmp_path):
    with pytest.warns(UserWarning, match="remembers the last 2 steps"):
        dl.Dyna(Echo(), seed=0).learn(550).save(tmp_path / "agent")
    agent = dl.load(tmp_path / "agent")
    assert agent.history == 2
    assert dl.evaluate(agent, Echo(), 20).mean > -1.5  # the first two steps cost about 0.7
    forces = np.linspace(-1, 1, 8)
    assert agent.model.simulate(forces, [0, 0, 7])[3:, 0] == pytest.approx(forces[:5], abs=0.05)
    with pytest.warns(UserWarning, match="needs its memory"):
        for _ in range(20):
            agent.predict([0, 0, 7])


def test_a_fully_observed_world_learns_as_with_no_review():
    with warnings.catch_warnings(action="error"):
        free, told = (dl.Dyna(Mass(), seed=0, history=each).learn(450) for each in (None, 0))
    assert free.rounds == told.rounds and free.history == 0


def test_counts_are_told_from_labels():
    class Shelf(gym.Env):
        observation_space, action_space = spaces.MultiDiscrete([9, 9]), spaces.Box(0, 1)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place = 4
            return np.array([0, 4]), {}

        def step(self, action):
            self.place = np.clip(self.place + self.np_random.choice([-1, 1]), 0, 8)
            return np.array([self.np_random.integers(9), self.place]), 0.0, False, False, {}

    agent = dl.Dyna(Shelf(), model_width=8, policy_width=8, **QUICK).learn(200)
    assert agent.learner.train_state.encoding.counts == ((9, 9),)
    batch = agent.model.predict([[1, 2], [3, 4]], [[0.1], [0.9]])
    assert batch.observation.shape == (2, 2) and batch.reward.shape == (2,)


class Jar(gym.Env):
    """Putting a coin in costs 1, and taking one out pays 3, but not while the jar is empty."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.coins = self.time = 0
        return np.zeros(1, "f"), {}

    def action_masks(self):
        return [self.coins < 4, self.coins > 0]

    def step(self, action):
        assert self.action_masks()[action]
        self.coins, self.time = self.coins + 1 - 2 * action, self.time + 1
        return np.array([self.coins], "f"), 4.0 * action - 1, False, self.time == 20, {}


def test_imagination_counts_on_no_forbidden_action():
    agent = dl.Dyna(Jar(), seed=0).learn(200)
    measured = dl.evaluate(agent, Jar(), 2)
    assert measured.mean == 20 and measured.imagined == pytest.approx(20, abs=2)
    assert agent.rounds[-1].imagined_return == pytest.approx(20, abs=2)
    assert agent.model.as_env().reset()[1]["action_mask"].tolist() == [1, 0]


class Climb(Probe):
    """Higher pays more, without end."""

    length = 40

    def start(self):
        return np.array([0.0, self.np_random.uniform(-1, 1)])

    def move(self, x, y, action):
        x = 0.9 * x + 0.3 * action + self.np_random.normal(0, 0.01)
        return np.array([x, y]), x, False


def test_limits_bind_exploration_and_the_policy():
    agent = dl.Dyna(Climb(), seed=0, limits={0: (None, 1)}, baseline=lambda seen: [0.1]).learn(400)
    steps = agent.learner.experience.steps()
    assert np.abs(steps.action[:50] - 0.1).max() < 0.6  # the baseline's, with a little noise
    assert agent.violations == np.sum(steps.next_state[:, 0] > 1) <= 1
    assert 0.8 * 37 < dl.evaluate(agent, Climb(), 5).mean < 39
    careless = dl.Dyna(Climb(), limits={0: (None, 0.2)}, **QUICK).learn(50)
    assert careless.violations == np.sum(careless.learner.experience.steps().next_state[:, 0] > 0.2)
    assert careless.violations > 0 and dl.Dyna(Climb()).violations is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"limits": {3: (0, 1)}}, "Use 0 to 2"),
        ({"limits": {0: (1, 0)}}, "leave no room"),
        ({"limits": {0: 0.9}}, "the least and the greatest"),
        ({"baseline": 0.5}, "not a policy"),
        ({"model": "physics"}, "not a model"),
    ],
)
def test_bad_arguments_are_refused_before_any_step(given, message):
    with pytest.raises(dl.DynaloopError, match=message):
        dl.Dyna(Mass(), **given)


def logged(env, policy, episodes):
    rows = []
    for seed in range(episodes):
        seen, over = env.reset(seed=seed)[0], False
        while not over:
            following, reward, ended, cut, _ = env.step(action := policy(seen))
            rows.append((seen, action, reward, following, ended, cut))
            seen, over = following, ended or cut
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def pilot(seen):
    return np.float32([-2 * seen[0] - 2 * seen[1]])


def test_with_no_real_step_the_agent_keeps_to_its_data_and_says_so():
    agent = dl.Dyna(Mass(), seed=0).remember(logged(Mass(), pilot, 10))
    assert repr(agent).endswith("not yet tried") and agent.budget.real == 0
    flown = dl.evaluate(pilot, Mass(), 20).mean
    assert dl.evaluate(agent, Mass(), 20).mean > 1.1 * flown
    assert "not yet tried" not in repr(agent)


def test_a_baseline_leads_even_after_a_log():
    agent = dl.Dyna(Mass(), baseline=lambda seen: [3.0], **QUICK).remember(logged(Mass(), pilot, 1))
    forces = 6 * agent.learn(20).learner.experience.steps().action[30:]
    assert forces.mean() == pytest.approx(3, abs=0.7)


def test_a_mask_told_to_observe_binds_the_next_action():
    agent = dl.Dyna(observation_space=Jar.observation_space, action_space=spaces.Discrete(9))
    agent.observe([0], 0, 0.0, [1], False, False, np.arange(9) == 4)
    assert {agent.act([1]) for _ in range(20)} == {4}


def test_a_table_remembers_for_free_and_goes_on(tmp_path):
    env, rng = gym.make("FrozenLake-v1", is_slippery=False), np.random.default_rng(0)
    agent = dl.Dyna(env, seed=0).learn(30)
    before = agent.episodes.end_steps.tolist()
    agent.remember(logged(env, lambda seen: int(rng.integers(4)), 600)).save(tmp_path / "agent")
    agent = dl.load(tmp_path / "agent", env=env)
    assert (agent.budget.real, agent.episodes.end_steps.tolist()) == (30, before)
    assert dl.evaluate(agent, env, 3).mean == 1
    assert agent.learn(50).budget.real == 80 >= agent.episodes.end_steps[-1] > 30


def test_a_minari_dataset_is_the_same_as_its_arrays(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector, rng = minari.DataCollector(gym.make("Blackjack-v1")), np.random.default_rng(0)
    arrays = logged(collector, lambda seen: int(rng.integers(2)), 200)
    with warnings.catch_warnings(action="ignore"):
        dataset = collector.create_dataset("cards/random-v0")
    arrays["observations"] = tuple(map(tuple, arrays["observations"]))  # as zip gives them
    with pytest.raises(dl.DynaloopError, match="The dataset is of"):
        dl.Dyna(gym.make("Taxi-v4")).remember(dataset)
    tables = [
        dl.Dyna(gym.make("Blackjack-v1"), seed=0).remember(each).q_table
        for each in (dataset, arrays)
    ]
    assert (tables[0] == tables[1]).all() and np.ptp(tables[0]) > 1


def test_known_physics_and_reward_need_hardly_a_real_step():
    def physics(seen, force):
        return np.column_stack([seen[:, :2] @ Mass.A.T + force @ Mass.B.T, seen[:, 2]])

    def reward(seen, force, following):
        return -(seen[0] ** 2) - 0.1 * seen[1] ** 2 - 0.1 * jnp.sum(force**2)

    agent = dl.Dyna(Mass(), seed=0, model=physics, reward=reward).learn(10).plan(4)
    assert dl.evaluate(agent, Mass(), 20).mean > -6  # the best is about -5.3
    assert agent.model.predict([1, 2, 7], [3.0]).observation == pytest.approx([1.23, 2.3, 7])
    with pytest.raises(dl.DynaloopError, match="shape"):
        dl.Dyna(Mass(), model=lambda seen, force: seen[:, :2], **QUICK).learn(50)
