"""With gamma 1, a free loop ties with the way to the goal. No agent may stay in one."""

import runpy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.core.table_env import TableEnv

AGENTS = {
    "q-learning": dl.QLearning,
    "dyna-q": dl.DynaQ,
    "sampled": partial(dl.DynaQ, backup="sample"),
    "optimistic": partial(dl.DynaQ, initial_value=2),
    "plus": dl.DynaQPlus,
    "sweeping": dl.PrioritizedSweeping,
    "dyna": dl.Dyna,
    "rtdp": dl.RTDP,
    "mcts": partial(dl.MCTS, simulations=10),
}
every_agent = pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)


def model(name, **arguments):
    return dl.known_model(gym.make(name, **arguments))


def limited(mdp):
    return gym.wrappers.TimeLimit(TableEnv(mdp), 1000)


def exact_return(mdp, agent, horizon):
    return mdp.start_value(dl.policy_values(mdp, agent.greedy_policy(), 1, horizon=horizon))


@every_agent
@pytest.mark.parametrize("cost", [0, 0.02])
@pytest.mark.parametrize("slip", [0, 0.2])
def test_the_goal_is_reached_in_training_and_after(make, slip, cost):
    maze = model("dynaloop/DynaMaze-v0", slip=slip)
    paid = maze._replace(reward=maze.reward - cost)
    for seed in range(3):
        agent = make(limited(paid), seed=seed, gamma=1).learn(30_000)
        assert (agent.episodes.end_steps > 25_000).sum() > 5000 / 40  # the path has 14 steps
        assert exact_return(maze, agent, horizon=100) > 0.95


@pytest.mark.parametrize("name", ["q-learning", "dyna-q", "plus", "sweeping", "dyna", "rtdp"])
def test_a_lucky_estimate_does_not_hold_it_on_the_safe_row_of_the_lake(name):
    lake = model("FrozenLake-v1")
    agents = (AGENTS[name](limited(lake), seed=s, gamma=1).learn(50_000) for s in range(5))
    assert np.median([exact_return(lake, agent, 1000) for agent in agents]) > 0.75  # best: 14 / 17


@pytest.mark.parametrize("make", [dl.DynaQ, dl.PrioritizedSweeping, dl.RTDP])
def test_values_are_undiscounted_where_the_world_is_certain(make):
    lake = limited(model("FrozenLake-v1", is_slippery=False))
    assert make(lake, seed=0, gamma=1).learn(10_000).q_values(0).max() == pytest.approx(1)
    cliff = limited(model("CliffWalking-v1"))
    assert make(cliff, seed=0, gamma=1).learn(10_000).q_values(36).max() == pytest.approx(-13)


@pytest.mark.parametrize("given", [False, True])
def test_values_are_undiscounted_where_no_state_can_recur(given):
    chain = dl.MDP.from_outcomes(
        30,
        1,
        state=np.arange(30).repeat(2),
        action=0,
        next_state=np.minimum(np.arange(30).repeat(2) + [1, 2] * 30, 29),
        probability=0.5,
        reward=np.arange(60) >= 58,
        terminated=np.arange(60) >= 58,
    )
    agent = dl.DynaQ(TableEnv(chain), seed=0, gamma=1, given_model=chain if given else None)
    assert agent.learn(2000).q_values(0) == pytest.approx(1, abs=1e-12)


@every_agent
def test_evaluation_and_the_export_reach_the_goal(make, tmp_path):
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    agent = make(lake, seed=0, gamma=1).learn(5000)
    assert dl.evaluate(agent, lake, 2).mean == 1
    if agent.policy_is_a_table:
        dl.export(agent, tmp_path / "policy.py")
        exported = runpy.run_path(tmp_path / "policy.py")["Policy"]()
        assert dl.evaluate(lambda state: int(exported.step([state])[0]), lake, 2).mean == 1


def test_gamma_can_become_1_in_mid_run():
    maze = model("dynaloop/DynaMaze-v0")
    agent = dl.DynaQ(TableEnv(maze), seed=0).learn(4000).configure(gamma=1).plan(100_000)
    assert agent.q_table.max(axis=1)[maze.start_states] == pytest.approx(1)
    assert exact_return(maze, agent, horizon=30) == 1


def test_a_slightly_larger_reward_is_worth_any_walk():
    maze = gym.make("dynaloop/Maze-v0", layout="ES" + "." * 40 + "G", decoy_reward=0.9)
    assert dl.evaluate(dl.Dyna(maze, seed=0, gamma=1).learn(20_000), maze, 1).mean == 1


@pytest.mark.parametrize("slip", [0, 0.2])
def test_planning_in_a_given_model(slip):
    maze = model("dynaloop/DynaMaze-v0", slip=slip)
    agent = dl.DynaQ(TableEnv(maze), seed=0, gamma=1, given_model=maze).plan(200_000)
    assert exact_return(maze, agent, horizon=40) > 0.99


@every_agent
def test_a_save_predicts_and_goes_on_as_the_original_does(make, tmp_path):
    lake = model("FrozenLake-v1")
    agent = make(limited(lake), seed=0, gamma=1).learn(2000, episodes=50)
    agent.save(tmp_path / "lake")
    loaded = dl.load(tmp_path / "lake")
    assert np.array_equal(loaded.greedy_policy(), agent.greedy_policy())
    for learner in (agent, loaded):
        learner.observe(14, learner.act(14), 1.0, 15, True, False)
    assert np.array_equal(loaded.q_table, agent.q_table)
