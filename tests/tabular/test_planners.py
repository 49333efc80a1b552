"""Sweeping, RTDP, tree search, and parts that a user supplies."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import blank

import dynaloop as dl
from dynaloop.tabular.watching import latest_updates, watch
from dynaloop.worlds.maze import DynaMaze, Maze


@pytest.mark.parametrize("model", ["last", "counts"])
@pytest.mark.parametrize("reward", [1.0, -1.0])
def test_sweeping_carries_news_back_in_one_update_a_state(model, reward):
    agent = blank(dl.PrioritizedSweeping, 11, 1, model=model, gamma=0.5)
    for state in range(10):
        agent.observe(state, 0, reward * (state == 9), state + 1, state == 9, False)
    assert agent.q_table[:10, 0].tolist() == [reward * 0.5 ** (9 - state) for state in range(10)]
    assert agent.budget.imagined == 9 + (model == "last")  # which makes no direct update


@pytest.mark.parametrize("model", ["last", "counts"])
def test_a_state_can_be_its_own_predecessor(model):
    agent = blank(dl.PrioritizedSweeping, 1, 1, model=model, gamma=0.5, planning_steps=1000)
    agent.observe(0, 0, 1.0, 0, False, False)
    assert agent.q_table[0, 0] == pytest.approx(2)
    assert agent.budget.imagined < 60


def test_the_queue_gives_the_largest_change_first_and_each_pair_once():
    agent = blank(dl.PrioritizedSweeping, 30, 1, model="last", alpha=0.5, planning_steps=0)
    payouts = np.random.default_rng(0).normal(size=30)
    for _ in range(3):
        for state, payout in enumerate(payouts):
            agent.observe(state, 0, payout, 0, True, False)
    watch(agent)
    order = [update.observation for update in latest_updates(agent.plan(1000))]
    assert order == np.argsort(-np.abs(payouts)).tolist()


def test_rtdp_on_a_given_model_finds_the_optimum():
    env = gym.make("CliffWalkingSlippery-v1")
    mdp = dl.known_model(env)
    agent = dl.RTDP(env, seed=0, given_model=mdp, epsilon=0).learn(5000)
    assert dl.policy_values(mdp, agent.greedy_policy(), 0.99)[36] == pytest.approx(
        -46.3527, abs=0.05
    )


def test_rtdp_learns_its_own_model():
    env = gym.make("CliffWalking-v1")
    assert dl.evaluate(dl.RTDP(env, seed=0).learn(2000), env, 1).mean == -13


def gamble():
    """Action 0 pays 1 for sure. Action 1 is worth 2, but only if the next choice fits the luck."""
    outcomes = [(0, 0, 0, 1, 1, True), (0, 1, 1, 0.5, 0, False), (0, 1, 2, 0.5, 0, False)]
    outcomes += [(s, a, 0, 1, 2 if a == s - 1 else -4, True) for s in (1, 2) for a in (0, 1)]
    names = ("state", "action", "next_state", "probability", "reward", "terminated")
    return dl.MDP.from_outcomes(3, 2, **dict(zip(names, zip(*outcomes, strict=True), strict=True)))


@pytest.mark.parametrize(("search", "best"), [("bellman-uct", 1), ("uct", 1), ("rollouts", 0)])
def test_uct_finds_the_optimum_and_rollouts_improve_on_the_random_policy(search, best):
    agent = blank(dl.MCTS, given_model=gamble(), search=search, simulations=3000, epsilon=0)
    assert [agent.act(0) for _ in range(10)] == [best] * 10
    assert agent.predict(0, deterministic=True)[0] == best


def test_each_simulated_move_is_charged_to_the_imagined_budget():
    line = dl.MDP.from_outcomes(1, 2, state=0, action=[0, 1], next_state=0, probability=1, reward=0)
    agent = blank(dl.MCTS, 1, given_model=line, search="rollouts", simulations=7, rollout_depth=4)
    agent.act(0)
    assert agent.budget == dl.Budget(imagined=7 * 5)


def test_mcts_with_a_given_model_needs_no_real_steps_to_cross_a_maze():
    env = Maze(layout="S.#.G\n..#..\n.....")
    agent = dl.MCTS(env, seed=0, given_model=env.mdp, gamma=0.9, simulations=2000, search="uct")
    assert dl.evaluate(agent, env, 1).lengths[0] == 8
    assert agent.budget.real == 0


@pytest.mark.parametrize(
    ("name", "shortest"), [("CliffWalking-v1", 13), ("dynaloop/DynaMaze-v0", 14)]
)
def test_mcts_learns_its_own_model(name, shortest):
    env = gym.make(name)
    for seed in range(3):
        agent = dl.MCTS(env, seed=seed).learn(6000)
        assert dl.evaluate(agent, env, 1).lengths[0] <= shortest + 2


def test_a_given_model_survives_saving(tmp_path):
    env = DynaMaze()
    dl.DynaQ(env, seed=0, given_model=env.mdp).save(tmp_path / "agent")
    agent = dl.load(tmp_path / "agent", env).plan(100_000)
    assert dl.evaluate(agent, env, 1).lengths[0] == 14


def test_a_given_model_must_fit():
    with pytest.raises(dl.DynaloopError, match="3 states"):
        dl.RTDP(DynaMaze(), given_model=gamble())


def test_a_users_search_control_chooses_the_updates():
    history = []

    def newest_first(observation, action):
        history.append((observation, action))
        return reversed(history)

    agent = blank(dl.DynaQ, 6, 1, search_control=newest_first, planning_steps=4, gamma=0.5)
    for state in range(5):
        agent.observe(state, 0, float(state == 4), state + 1, state == 4, False)
    assert agent.q_table[:5, 0].tolist() == [0, 0.125, 0.25, 0.5, 1]
    assert agent.budget.imagined == 1 + 2 + 3 + 4 + 4


class Remembering(dict):
    def update(self, observation, action, reward, next_observation, terminated):
        self[observation, action] = reward, next_observation, terminated

    def sample(self, observation, action):
        return self[observation, action]


def test_a_users_model_is_planned_with_and_asked_for_again_on_loading(tmp_path):
    env, model = DynaMaze(), Remembering()
    agent = dl.DynaQ(env, seed=1, model=model, alpha=1, planning_steps=10).learn(3000)
    assert agent.budget.imagined == 30_000
    agent.save(tmp_path / "agent")
    assert dl.evaluate(dl.load(tmp_path / "agent"), DynaMaze(), 1).lengths[0] <= 16
    with pytest.raises(dl.DynaloopError, match="your own model"):
        dl.load(tmp_path / "agent", env)
    assert dl.load(tmp_path / "agent", env, model=model).learn(1).budget.imagined == 30_010


def test_a_users_model_may_imagine_states_that_were_never_seen():
    class Dreaming:
        dreams = 0

        def update(self, *transition):
            pass

        def sample(self, observation, action):
            self.dreams += 1
            return 5.0, self.dreams, True

    agent = blank(dl.DynaQ, 10_000, 1, model=Dreaming(), planning_steps=5000)
    agent.observe(0, 0, 0.0, 1, False, False)
    assert agent.q_values(0)[0] == 5
