"""Budgets, repeatability, interruption and bad input."""

import _thread
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Counting, Scripted, blank, same_run

import dynaloop as dl
from dynaloop.core.table_env import TableEnv, as_table
from dynaloop.worlds.maze import DynaMaze

AGENTS = {
    "dyna": dl.Dyna,
    "q-learning": dl.QLearning,
    "dyna-q": dl.DynaQ,
    "textbook": partial(dl.DynaQ, model="last", alpha=0.1),
    "replay": partial(dl.DynaQ, model="replay"),
    "trajectory": partial(dl.DynaQ, search_control="trajectory"),
    "plus": dl.DynaQPlus,
    "plus-acting": partial(dl.DynaQPlus, bonus="acting"),
    "sweeping": dl.PrioritizedSweeping,
    "sweeping-pairs": partial(dl.PrioritizedSweeping, model="last", alpha=0.5),
    "rtdp": dl.RTDP,
    "mcts": partial(dl.MCTS, simulations=10),
}
every_agent = pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)


def slippery_maze():
    return gym.make("dynaloop/BlockingMaze-v0", slip=0.2, max_episode_steps=150)


@every_agent
def test_compiled_and_python_drivers_agree_bit_for_bit(make):
    counted = Counting(slippery_maze())
    compiled, in_python = make(slippery_maze(), seed=3), make(counted, seed=3)
    assert same_run(compiled.learn(2500), in_python.learn(2500))
    assert counted.steps == 2500
    measured = [dl.evaluate(agent, agent.env, 3) for agent in (compiled, in_python)]
    assert measured[0].lengths.tolist() == measured[1].lengths.tolist()
    assert counted.steps - 2500 == in_python.budget.evaluation == compiled.budget.evaluation


@every_agent
@pytest.mark.parametrize("world", [slippery_maze, partial(gym.make, "Taxi-v4", is_rainy=True)])
def test_learning_in_pieces_equals_learning_at_once(make, world):
    pieces = make(world(), seed=1)
    for steps in (1, 0, 199, 200, 1100):
        pieces.learn(steps)
        pieces.predict(np.arange(5))
        pieces.greedy_policy()
    whole = make(world(), seed=1).learn(1500)
    assert np.array_equal(pieces.q_table, whole.q_table)
    assert np.array_equal(pieces.episodes.end_steps, whole.episodes.end_steps)
    assert not same_run(whole, make(world(), seed=2).learn(1500))


@every_agent
def test_a_saved_agent_goes_on_exactly_as_the_original(make, tmp_path):
    original = make(slippery_maze(), seed=0).learn(800)
    dl.evaluate(original, slippery_maze(), 2)
    original.save(tmp_path / "agent")
    loaded = dl.load(tmp_path / "agent")
    assert loaded.budget == original.budget
    assert np.array_equal(loaded.greedy_policy(), original.greedy_policy())
    for agent in (original, loaded):
        drive(agent, slippery_maze(), 500)
    assert same_run(loaded, original)


def drive(agent, env, steps):
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else following
    return agent


@every_agent
def test_a_loop_of_ones_own_equals_learn(make):
    by_hand = drive(make(DynaMaze(), seed=0), DynaMaze(), 1500)
    assert same_run(by_hand, make(DynaMaze(), seed=0).learn(1500))


@pytest.mark.parametrize("name", ["dyna", "plus", "replay", "sweeping-pairs"])
def test_tables_grow_without_changing_the_run(name):
    worlds = DynaMaze(scale=12, slip=0.1), Counting(DynaMaze(scale=12, slip=0.1))
    compiled, in_python = (AGENTS[name](world, seed=0).learn(50_000) for world in worlds)
    assert np.count_nonzero(compiled.visit_counts) > 2000
    assert same_run(compiled, in_python)


def test_q_learning_is_dyna_q_without_planning():
    plain = dl.QLearning(slippery_maze(), seed=0).learn(5000)
    assert same_run(plain, dl.DynaQ(slippery_maze(), seed=0, planning_steps=0).learn(5000))


def test_gym_make_runs_compiled_unless_behaviour_changes(monkeypatch):
    class Windy(DynaMaze):
        def step(self, action):
            return super().step(0)

    assert as_table(Windy()) is None
    doubled = gym.wrappers.TransformReward(gym.make("dynaloop/DynaMaze-v0"), lambda r: 2 * r)
    assert dl.DynaQ(doubled, seed=0).learn(5000).q_table.max() == 2
    monkeypatch.setattr(TableEnv, "step", None)
    assert dl.DynaQ(gym.make("dynaloop/DynaMaze-v0"), seed=0).learn(5000).q_table.max() == 1


def test_budgets_equal_what_a_wrapper_counts():
    env = Counting(gym.make("Taxi-v4"))
    agent = dl.DynaQ(env, seed=0, planning_steps=7).learn(1234)
    before = agent.q_table
    assert (env.steps, agent.budget) == (1234, dl.Budget(1234, 7 * 1234, 0))
    dl.evaluate(agent, env, 5)
    assert agent.budget == dl.Budget(1234, 7 * 1234, env.steps - 1234)
    assert np.array_equal(agent.q_table, before)


@pytest.mark.parametrize("world", [partial(gym.make, "CliffWalking-v1"), DynaMaze])
@pytest.mark.parametrize("meddle", ["evaluate", "reset"])
def test_using_the_env_between_pieces_teaches_nothing_false(world, meddle):
    env = world()
    agent, truth = dl.DynaQ(env, seed=0), dl.known_model(env)
    for _ in range(40):
        agent.learn(20)
        dl.evaluate(agent, env, 1, max_episode_steps=3) if meddle == "evaluate" else env.reset()
    learned = agent.model.as_mdp()
    assert np.array_equal(learned.next_state, truth.next_state[learned.pairs()])


def test_evaluation_ends_without_a_time_limit_and_says_so():
    env = gym.make("CliffWalking-v1")
    result = dl.evaluate(dl.DynaQ(env, seed=0), env, 2)
    assert result.cut_episodes == 2
    assert "cut after 1,000 steps" in str(result)


def test_the_measured_interval_covers_the_exact_return():
    env = gym.make("FrozenLake-v1")
    agent = dl.DynaQ(env, seed=0).learn(10_000)
    exact = dl.policy_values(dl.known_model(env), agent.greedy_policy(), 1, horizon=100)[0]
    results = [dl.evaluate(agent, env, 60, seed=seed) for seed in range(20)]
    assert sum(result.low <= exact <= result.high for result in results) >= 17


@pytest.mark.parametrize("world", [DynaMaze, partial(gym.make, "Taxi-v4")])
def test_ctrl_c_keeps_what_was_learned(world, tmp_path):
    agent = dl.DynaQ(world(), seed=0).learn(1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, _thread.interrupt_main).start()
        agent.learn(10**15)
    steps = agent.budget.real
    agent.save(tmp_path / "agent")
    assert steps > 1
    assert dl.load(tmp_path / "agent", env=world()).learn(10).budget.real == steps + 10


@pytest.mark.parametrize(
    ("observation", "reward", "message"),
    [
        (0, float("nan"), "reward was nan"),
        (0, float("inf"), "reward was inf"),
        (0, None, "reward was None"),
        (2, 0.0, "observation 2 is outside"),
        (-1, 0.0, "observation -1 is outside"),
        (0.5, 0.0, "observation 0.5 is outside"),
        ("1", 0.0, "observation '1' is outside"),
    ],
)
def test_a_bad_step_is_refused_counted_and_not_learned(observation, reward, message):
    bad, good = (observation, reward, False, False, {}), (1, 1.0, True, False, {})
    agent = dl.DynaQ(Scripted(lambda step, action: bad if step == 50 else good), seed=0)
    with pytest.raises(dl.DynaloopError, match=message):
        agent.learn(100)
    assert (agent.budget.real, agent.q_table.max()) == (50, 1)
    assert agent.learn(10).budget.real == 60


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: blank(dl.DynaQ, planing_steps=5), "Did you mean 'planning_steps'"),
        (lambda: blank(dl.DynaQ, gamma=1.5), "gamma cannot be 1.5.*less than or equal to 1"),
        (lambda: blank(dl.DynaQ, alpha=0), "alpha cannot be 0"),
        (lambda: blank(dl.DynaQ, epsilon=float("nan")), "epsilon cannot be nan"),
        (lambda: blank(dl.DynaQ, planning_steps=10**9), "planning_steps cannot"),
        (lambda: blank(dl.DynaQ, model="replay", backup="expected"), "Replay can only"),
        (lambda: blank(dl.DynaQ).learn(5), "no environment"),
        (lambda: blank(dl.DynaQ).plan(5), "knows something"),
        (lambda: blank(dl.DynaQ).predict([0, 7]), "outside"),
        (lambda: blank(dl.DynaQ).observe(0, 2, 0, 0, False, False), "action 2 is outside"),
        (lambda: dl.DynaQ(DynaMaze()).learn(-1), "whole number"),
        (lambda: dl.DynaQ("Taxi-v4"), "gym.make"),
        (lambda: dl.evaluate(abs, gym.make_vec("Taxi-v4", 2)), "vector environment"),
        (lambda: dl.evaluate(blank(dl.DynaQ), DynaMaze()), "trained in"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(dl.DynaloopError, match=message):
        call()
