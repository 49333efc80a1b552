"""What `train` and `evaluate` say in worlds where the truth is known."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import dynaloop as dl
from dynaloop.evaluation.policies import open_loop_policies
from dynaloop.report.page import page_for
from dynaloop.runs.recipe import build_recipe
from dynaloop.runs.run import run_recipe


class Paying(gym.Env):
    """Pays `pay(self, action)` in states that are drawn at random."""

    def __init__(self, pay, states=1, actions=2, length=1):
        self.observation_space, self.action_space = map(spaces.Discrete, (states, actions))
        self.pay, self.length, self.age = pay, length, 0

    def _look(self):
        return int(self.np_random.integers(self.observation_space.n))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return self._look(), {}

    def step(self, action):
        self.age, self.left = self.age + 1, self.left - 1
        return self._look(), self.pay(self, action), False, not self.left, {}


@pytest.fixture
def train(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def train(make, **settings):
        spec = gym.envs.registration.EnvSpec("Paying-v0", make, disable_env_checker=True)
        monkeypatch.setitem(gym.registry, "Paying-v0", spec)
        train.result = run_recipe(build_recipe({"kind": "train", "env": "Paying-v0"}, settings))
        assert train.result.stopped is None
        return train.result.summary["agents"]["dyna"]

    return train


@pytest.mark.parametrize(
    "pay",
    [
        lambda world, action: world.np_random.normal(size=2)[action] - world.age / 50,
        lambda world, action: world.age / 50,
        lambda world, action: float(world.np_random.random(2)[action] < 0.03),
        lambda world, action: world.age % 2,
    ],
    ids=["noisy drift", "pure drift", "rare reward", "cycle"],
)
def test_where_actions_do_nothing_there_is_seldom_a_verdict(train, pay):
    runs = [train(lambda: Paying(pay), steps=20, episodes=30, seed=seed) for seed in range(40)]
    assert sum(run["verdict"] != "cannot tell" for run in runs) <= 2


def test_a_policy_below_doing_nothing_is_worse_and_the_result_says_why_first(train):
    def upkeep():
        return Paying(lambda world, action: -float(action != 2), 5000, 4, length=10)

    found = train(upkeep, steps=500, episodes=30)
    assert (found["verdict"], found["baseline"]) == ("worse", "constant action 2")
    assert found["baseline_return"]["episodes"] == found["measured_return"]["episodes"] == 30
    assert found["measured_return"]["mean"] > -9  # above the other constant actions
    assert found["outside_data"] == pytest.approx(np.exp(-500 / 5000), abs=0.05)
    page = page_for(train.result)
    assert "outside the agent's data" in page.cautions[0] and "constant action 2" in page.headline


def test_random_actions_are_the_rival_where_no_constant_one_is_as_good(train):
    def variety(world, action):
        before, world.last = getattr(world, "last", None), action
        return float(before != action)

    found = train(lambda: Paying(variety, length=20), steps=50, episodes=20)
    assert (found["verdict"], found["baseline"]) == ("worse", "random actions")


def test_the_users_baseline_is_the_only_rival(train):
    def lever():
        return Paying(lambda world, action: action, actions=3)

    Path("mine.py").write_text("def middle(observation): return 1")
    found = train(lever, steps=50, episodes=10, baseline="mine.py:middle")
    assert (found["verdict"], found["baseline"]) == ("better", "mine.py:middle")
    assert (found["gain"]["mean"], found["budget"]["evaluation"]) == (1, 20)
    found = train(lever, steps=50, episodes=10, seeds=2, threads=2, baseline=lambda seen: 2)
    assert (found["verdict"], found["baseline"]) == ("cannot tell", "your function")
    with pytest.raises(dl.DynaloopError, match="not a policy"):
        train(lever, baseline=3)


def test_a_stored_recipe_cannot_run_its_baseline_unasked(train):
    Path("mine.py").write_text("def left(observation): return 0")
    folder = dl.train("FrozenLake-v1", steps=5, episodes=1, baseline="mine.py:left")["folder"]
    for repeat in (dl.run, dl.sweep):
        with pytest.raises(dl.DynaloopError, match="--set baseline=NAME"):
            repeat(folder)


def test_evaluate_carries_a_policys_state_and_marks_the_starts():
    class Counting:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            assert deterministic and bool(episode_start) == (state is None)
            return state or 0, (state or 0) + 1

    env = Paying(lambda world, action: action, actions=4, length=4)
    assert dl.evaluate(Counting(), env, 3).returns.tolist() == [6, 6, 6]
    assert dl.evaluate(lambda seen: 2, env, 3).mean == 8


@pytest.mark.parametrize(
    ("space", "names"),
    [
        (spaces.Discrete(3, start=-1), ["-1", "0", "1"]),
        (spaces.Discrete(101), ["0", "100", "50"]),
        (spaces.Box(-1, 5, (1,)), ["-1", "0", "2", "5"]),
        (spaces.MultiBinary(2), ["[0, 0]", "[1, 1]"]),
        (spaces.Dict(a=spaces.MultiDiscrete([3, 5])), ["a=[0, 0]", "a=[1, 2]", "a=[2, 4]"]),
    ],
)
def test_the_constant_rivals_are_in_the_space(space, names):
    rivals = open_loop_policies(space, 0)
    assert list(rivals) == [*(f"constant action {name}" for name in names), "random actions"]
    assert all(space.contains(rival(None)) for rival in rivals.values())


def test_compiled_random_actions_earn_their_exact_value():
    env = gym.make("dynaloop/RiverSwim-v0", max_episode_steps=30)
    mdp, values = dl.known_model(env), 0
    for _ in range(30):
        onward = mdp.probability * (mdp.reward + (values + np.zeros(mdp.n_states))[mdp.next_state])
        values = np.bincount(mdp.pairs() // 2, onward) / 2
    found = dl.evaluate(open_loop_policies(env.action_space, 0)["random actions"], env, 3000)
    assert found.mean == pytest.approx(mdp.start_value(values), abs=3 * found.returns.std() / 54)


def test_the_gain_from_a_log_where_no_action_matters_holds_zero():
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed + 1000)
        state, action, reward = rng.integers([[2], [3], [2]], size=(3, 300))
        log = {"episode": np.arange(300), "state": state, "action": action, "reward": reward}
        model = dl.fit(log, state="state", action="action", reward="reward", endings="final")
        gain = dl.improve(model, {"gamma": 1}).summary["gain"]
        covered.append(gain["low"] <= 0 <= gain["high"])
    assert np.mean(covered) >= 0.93


def test_an_agents_imagined_return_is_its_models_exact_one():
    env = gym.make("FrozenLake-v1")
    agent = dl.Dyna(env, seed=0).learn(20_000)
    mdp, policy, values = agent.model.as_mdp(), agent.greedy_policy(), np.zeros(16)
    for _ in range(100):
        onward = mdp.probability * (mdp.reward + values[mdp.next_state] * ~mdp.terminated)
        values = np.bincount(mdp.pairs(), onward, 64).reshape(16, 4)[np.arange(16), policy]
    found = dl.evaluate(agent, env, 300)
    assert found.imagined == pytest.approx(values[0]) and not found.cautions


def test_a_model_that_the_world_has_left_is_named_first():
    env = Paying(lambda world, action: action * (1 if world.age <= 200 else -1), length=10)
    found = dl.evaluate(dl.Dyna(env, seed=0).learn(200), env, 20)
    assert (found.imagined, found.mean, found.outside_data) == (10, -10, 0)
    assert str(found).startswith("The model imagines a return of 10 where the environment gave -10")


@pytest.mark.parametrize("gain", [1, -1])
def test_a_neural_agent_is_set_beside_its_model_and_its_data(gain):
    agent = dl.Dyna(gym.make("Pendulum-v1"), seed=0).learn(400)
    changed = gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda a: gain * a, None)
    found = dl.evaluate(agent, changed, 10)
    assert any("The model imagines" in each for each in found.cautions) == (gain < 0)
    assert -400 < found.imagined < -50
    far = gym.wrappers.TransformObservation(changed, lambda seen: np.add(seen, [0, 0, 40]), None)
    assert dl.evaluate(agent, far, 1).outside_data == 1


@pytest.mark.parametrize("name", ["dynaloop/DynaMaze-v0", "FrozenLake-v1"])
def test_a_given_model_leaves_no_state_outside_the_data(name):
    env = gym.make(name, max_episode_steps=20)
    assert dl.evaluate(dl.DynaQ(env, given_model=dl.known_model(env)), env, 2).outside_data == 0
    assert dl.evaluate(dl.DynaQ(env), env, 2).outside_data == 1


def test_an_action_is_given_to_the_world_in_the_spaces_own_form():
    lake = gym.make("FrozenLake-v1", desc=["SG"], is_slippery=False)
    assert dl.evaluate(lambda _: np.array(2), lake, 2).mean == 1  # as Stable-Baselines3 gives it
    plain, array = (
        dl.evaluate(p, gym.make("Pendulum-v1"), 1) for p in (lambda _: 1.0, lambda _: np.ones(1))
    )
    assert plain.mean == array.mean


@pytest.mark.parametrize(
    ("space", "action"),
    [(spaces.Discrete(2), action) for action in (-1, 0.5, None, (0, None))]
    + [(spaces.Box(-1, 1), action) for action in (np.nan, None, [0, 0])],
)
def test_an_action_that_does_not_fit_never_reaches_the_world(space, action):
    world = Paying(lambda *_: 0)
    world.action_space = space
    with pytest.raises(dl.DynaloopError, match="action"):
        dl.evaluate(lambda _: action, world)
    assert world.age == 0


def test_a_baseline_that_cannot_play_is_refused_before_training(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    others = dl.Dyna(Paying(None), seed=0)
    for baseline, cause in ((lambda o, info: 0, "info"), (Paying, "arguments"), (others, "space")):
        with pytest.raises(dl.DynaloopError, match=cause):
            dl.train("FrozenLake-v1", baseline=baseline, steps=10)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_repeating_a_run_asks_for_a_baseline_that_was_an_object(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    first = dl.train("FrozenLake-v1", baseline=lambda _: 0, steps=10, episodes=1)
    with pytest.raises(dl.DynaloopError, match="Give it again"):
        dl.run(first["folder"])


def test_the_exact_value_obeys_masks_in_states_never_seen(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    found = dl.train("Taxi-v4", steps=300, episodes=0)
    agent, taxi = dl.load(found["folder"]), gym.make("Taxi-v4")
    masks = map(taxi.unwrapped.action_mask, range(500))
    policy = [agent.predict(s, deterministic=True, action_masks=m)[0] for s, m in enumerate(masks)]
    world = dl.known_model(taxi)
    value = world.start_value(dl.policy_values(world, policy, agent.settings.gamma))
    assert found["agents"]["dyna"]["exact"]["value"] == pytest.approx(value)
    assert value >= -100  # which only a forbidden action can undercut
