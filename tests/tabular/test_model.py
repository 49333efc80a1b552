"""The learned p(s', r | s, a)."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import blank

import dynaloop as dl


def feed(agent, next_states):
    for next_state in next_states:
        agent.observe(0, 0, 0.0, int(next_state), True, False)
    return {o.next_observation: o.probability for o in agent.model.outcomes(0, 0)}


@pytest.mark.parametrize("model", ["counts", "replay"])
def test_probabilities_are_the_observed_frequencies(model):
    draws = np.random.default_rng(0).choice(3, 3000, p=[0.7, 0.28, 0.02])
    learned = feed(blank(dl.DynaQ, model=model), draws)
    assert learned == pytest.approx(dict(enumerate(np.bincount(draws) / 3000)))


@pytest.mark.parametrize("agent_class", [dl.DynaQ, dl.PrioritizedSweeping])
def test_the_textbook_model_keeps_the_last_outcome(agent_class):
    assert feed(blank(agent_class, model="last"), [1, 1, 2, 1, 1, 2]) == {2: 1.0}


def test_one_next_state_can_come_with_different_rewards():
    agent = dl.DynaQ(gym.make("CliffWalkingSlippery-v1"), seed=0, epsilon=1).learn(6000)
    up = {(o.next_observation, o.reward): o.probability for o in agent.model.outcomes(36, 0)}
    assert up == pytest.approx({(24, -1): 1 / 3, (36, -1): 1 / 3, (36, -100): 1 / 3}, abs=0.07)


def test_noisy_rewards_keep_their_mean_in_bounded_memory():
    rewards, agent = np.random.default_rng(1).normal(3, 2, 3000), blank(dl.DynaQ)
    for reward in rewards:
        agent.observe(0, 0, reward, 1, True, False)
    assert len(agent.model.outcomes(0, 0)) <= 8
    assert agent.q_values(0)[0] == pytest.approx(rewards.mean())


def test_a_changed_deterministic_pair_is_relearned_within_a_few_tries():
    assert feed(blank(dl.DynaQ), [1] * 5000 + [2] * 3) == {2: 1.0}


def test_a_changed_noisy_pair_is_relearned():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        draws = np.append(rng.choice(2, 2000, p=[0.8, 0.2]), rng.choice(2, 100, p=[0.2, 0.8]))
        assert feed(blank(dl.DynaQ, planning_steps=0), draws)[1] > 0.6


def test_steady_noise_is_seldom_taken_for_change():
    rng, forgot = np.random.default_rng(2), 0
    for _ in range(60):
        agent = blank(dl.DynaQ, planning_steps=0)
        feed(agent, rng.choice(3, 500, p=rng.dirichlet([0.5] * 3)))
        forgot += sum(outcome.times_seen for outcome in agent.model.outcomes(0, 0)) < 480
    assert forgot <= 1


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"search_control": "cycle"},
        {"search_control": "sweeping"},
        {"search_control": "trajectory", "epsilon": 1},
    ],
)
def test_planning_converges_to_the_exact_solution_of_the_model(settings):
    agent = dl.DynaQ(gym.make("FrozenLake-v1"), seed=0, gamma=0.9, **{"epsilon": 1} | settings)
    agent.learn(5000).plan(1_000_000)
    exact = dl.solve(agent.model.as_mdp(), 0.9).values
    assert exact[0] > 0.01
    assert agent.q_table.max(axis=1) == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize("model", ["counts", "replay"])
def test_sample_backups_draw_outcomes_by_their_counts(model):
    agent = blank(dl.DynaQ, model=model, alpha=0.0005)
    for reward in [1, 0, 0, 0] * 5:
        agent.observe(0, 0, reward, 1, True, False)
    assert agent.plan(50_000).q_values(0)[0] == pytest.approx(0.25, abs=0.025)
