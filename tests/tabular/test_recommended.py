"""The recommended agent, with its one setting. `benchmarks/tabular_steps.py` has the full check."""

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.core.table_env import TableEnv
from dynaloop.tabular.smoothing import smoothed

SEEDS = range(200, 210)
DECOY_MAZE = ".......#G\n..#....#.\nS.#....#.\n..#......\nE....#...\n........."


def near_optimal_seeds(make_env, steps):
    mdp = dl.known_model(make_env())
    best = mdp.start_value(dl.solve(mdp, 0.99).values)
    policies = (dl.Dyna(make_env(), seed=seed).learn(steps).greedy_policy() for seed in SEEDS)
    values = [mdp.start_value(dl.policy_values(mdp, policy, 0.99)) for policy in policies]
    return sum(best - value <= 0.05 * abs(best) for value in values)


@pytest.mark.parametrize(
    ("name", "arguments", "steps"),
    [
        ("FrozenLake-v1", {}, 6000),
        ("FrozenLake8x8-v1", {}, 50_000),
        ("Taxi-v4", {}, 6000),
        ("Taxi-v4", {"is_rainy": True}, 30_000),
        ("CliffWalkingSlippery-v1", {}, 15_000),
        ("dynaloop/DynaMaze-v0", {}, 300),
    ],
)
def test_solves_the_usual_worlds(name, arguments, steps):
    env = gym.make(name, **arguments)
    mdp, limit = dl.known_model(env), env.spec.max_episode_steps or 10**9
    assert near_optimal_seeds(lambda: gym.wrappers.TimeLimit(TableEnv(mdp), limit), steps) >= 9


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_decoys_do_not_hold_it_at_any_scale(scale):
    maze = {"layout": DECOY_MAZE, "goal_reward": scale, "decoy_reward": scale / 10}
    assert near_optimal_seeds(lambda: gym.make("dynaloop/Maze-v0", **maze), 1000) == 10
    river = {"reward_scale": scale, "max_episode_steps": -1}
    assert near_optimal_seeds(lambda: gym.make("dynaloop/RiverSwim-v0", **river), 3000) >= 9


def test_a_goal_far_beyond_a_decoy_is_found_in_the_end():
    maze = {"layout": "ES" + "." * 150 + "G", "decoy_reward": 0.01}
    assert near_optimal_seeds(lambda: gym.make("dynaloop/Maze-v0", **maze), 20_000) == 10


def test_step_costs_do_not_hide_a_prize():
    plain = dl.known_model(gym.make("dynaloop/Maze-v0", layout=DECOY_MAZE, goal_reward=50))
    costly = plain._replace(reward=plain.reward - 1)
    assert near_optimal_seeds(lambda: TableEnv(costly), 2000) == 10


@pytest.mark.parametrize("scale", [2.0**-10, 2.0**10])
def test_the_unit_of_reward_does_not_change_a_single_step(scale):
    runs = [
        dl.Dyna(gym.make("dynaloop/DynaMaze-v0", goal_reward=reward, slip=0.1), seed=0).learn(3000)
        for reward in (1, scale)
    ]
    assert np.array_equal(runs[0].episodes.end_steps, runs[1].episodes.end_steps)


@pytest.mark.parametrize(
    ("name", "steps", "dyna_q_plus_earns", "path"),
    [("Blocking", 3000, 134, 16), ("Shortcut", 6000, 365, 10)],
)
def test_notices_when_the_maze_changes(name, steps, dyna_q_plus_earns, path):
    for seed in SEEDS:
        env = gym.make(f"dynaloop/{name}Maze-v0")
        agent = dl.Dyna(env, seed=seed).learn(steps)
        assert agent.episodes.returns.sum() > dyna_q_plus_earns
        assert dl.evaluate(agent, env, 1).lengths[0] == path


@pytest.mark.parametrize("truth", ["thirds", "varied"])
def test_smoothing_beats_raw_frequencies(truth):
    rng = np.random.default_rng(0)
    chances = np.full((300, 3), 1 / 3) if truth == "thirds" else rng.dirichlet([2] * 3, 300)
    counts = rng.multinomial(15, chances)
    pairs, _ = seen = np.nonzero(counts)
    raw, smooth = counts[seen] / 15, smoothed(counts[seen], pairs)
    errors = [np.mean((guess - chances[seen]) ** 2) for guess in (smooth, raw)]
    assert errors[0] < (0.2 if truth == "thirds" else 0.9) * errors[1]


def test_smoothing_leaves_a_well_measured_rare_outcome_alone():
    counts, pairs = np.array([5.0, 5, 9990, 10]), np.array([0, 0, 1, 1])
    assert smoothed(counts, pairs) == pytest.approx([0.5, 0.5, 0.999, 0.001])
