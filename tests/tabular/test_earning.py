"""Real steps are dear while learning too, so exploring must not keep an agent from the goal."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import dynaloop as dl
from dynaloop.core.table_env import TableEnv

SEEDS = range(300, 308)


def earned(agent_class, env):
    runs = (agent_class(env, seed=seed).learn(4000) for seed in SEEDS)
    return np.mean([run.episodes.returns.sum() for run in runs])


@pytest.mark.parametrize("slip", [0, 0.2])
@pytest.mark.parametrize("size", [None, 5, 7, 9])
def test_explorers_earn_as_dyna_q_does(size, slip):
    env = gym.make("dynaloop/DynaMaze-v0", slip=slip)
    if size:
        layout = "\n".join(generate_random_map(size, 0.8, 300)).replace("F", ".").replace("H", "#")
        env = gym.make("dynaloop/Maze-v0", layout=layout, slip=slip)
    plain = earned(dl.DynaQ, env)
    assert earned(dl.Dyna, env) >= plain > 100
    assert earned(dl.DynaQPlus, env) >= 0.8 * plain


@pytest.mark.parametrize("cost", [0.001, 0.01])
def test_a_small_cost_of_steps_does_not_bring_the_loops_back(cost):
    maze = dl.known_model(gym.make("dynaloop/DynaMaze-v0", slip=0.2))
    env = TableEnv(maze._replace(reward=maze.reward - cost))
    assert earned(dl.Dyna, env) >= 0.9 * earned(dl.DynaQ, env) > 50


@pytest.mark.parametrize("bonus", ["planning", "acting"])
@pytest.mark.parametrize("scale", [2.0**-10, 2.0**10])
def test_the_default_kappa_follows_the_unit_of_reward(scale, bonus):
    mazes = (gym.make("dynaloop/DynaMaze-v0", goal_reward=reward) for reward in (1, scale))
    one, other = (dl.DynaQPlus(maze, seed=0, bonus=bonus).learn(3000) for maze in mazes)
    assert np.array_equal(one.episodes.end_steps, other.episodes.end_steps)


def test_default_dyna_q_plus_recovers_in_the_blocking_maze():
    for seed in SEEDS:
        env = gym.make("dynaloop/BlockingMaze-v0")
        agent = dl.DynaQPlus(env, seed=seed).learn(3000)
        assert agent.episodes.returns.sum() > 134  # the textbook's mean
        assert dl.evaluate(agent, env, 1).lengths[0] == 16


def test_an_easy_exit_does_not_hide_a_prize_up_a_slippery_slope():
    outcomes = []
    for cell in range(6):
        below, top = max(cell - 1, 0), cell == 5
        outcomes += [
            (cell, 0, below, 1, 0.05 * (cell == 0), cell == 0),
            (cell, 1, min(cell + 1, 5), 0.35, float(top), top),
            (cell, 1, cell, 0.55, 0, False),
            (cell, 1, below, 0.1, 0, False),
        ]
    names = ("state", "action", "next_state", "probability", "reward", "terminated")
    slope = dl.MDP.from_outcomes(6, 2, **dict(zip(names, zip(*outcomes, strict=True), strict=True)))
    for seed in SEEDS:
        assert dl.Dyna(TableEnv(slope), seed=seed).learn(3000).greedy_policy().all()
