"""The updates, against values worked out by hand."""

import numpy as np
import pytest
from toy_envs import Scripted, blank

import dynaloop as dl
from dynaloop.tabular.watching import latest_updates, steps_since_tried, watch


@pytest.mark.parametrize("n_actions", [2, 4])
@pytest.mark.parametrize(
    ("terminated", "truncated", "target"),
    [(False, False, 1 + 0.9 * 5), (False, True, 1 + 0.9 * 5), (True, False, 1), (True, True, 1)],
)
def test_only_termination_stops_the_bootstrap(terminated, truncated, target, n_actions):
    agent = blank(dl.QLearning, n_actions=n_actions, alpha=0.5, gamma=0.9)
    agent.observe(1, 0, 10.0, 2, True, False)
    agent.observe(0, 1, 1.0, 1, terminated, truncated)
    assert agent.q_values(0)[1] == pytest.approx(0.5 * target)


def test_termination_belongs_to_the_transition():
    agent = blank(dl.DynaQ, gamma=0.5)
    agent.observe(1, 0, 8.0, 2, True, False)
    agent.observe(0, 0, 0.0, 1, True, False)
    agent.observe(0, 1, 0.0, 1, False, False)
    assert agent.plan(200).q_values(0).tolist() == [0, 4]


def test_a_step_makes_n_plus_one_updates():
    agent = blank(dl.DynaQ, alpha=0.5, planning_steps=3)
    agent.observe(0, 0, 1.0, 1, True, False)
    assert agent.q_values(0)[0] == 1 - 0.5**4
    assert (agent.budget.real, agent.budget.imagined) == (1, 3)


def test_watching_shows_each_update_and_changes_nothing():
    watched, plain = (blank(dl.DynaQPlus, n_actions=4, alpha=0.5, kappa=0.1) for _ in range(2))
    watch(watched)
    for agent in (watched, plain):
        agent.observe(1, 2, 3.0, 2, True, False)
        agent.observe(0, 1, 1.0, 1, False, False)
    assert np.array_equal(watched.q_table, plain.q_table)
    updates = latest_updates(watched)
    assert [update.imagined for update in updates] == [False] + [True] * 50
    assert (updates[0].observation, updates[0].action, updates[0].reward) == (0, 1, 1.0)
    for update in updates[1:]:
        tau = {(0, 1): 0, (1, 2): 1}.get((update.observation, update.action), 2)
        assert update.bonus == pytest.approx(0.1 * tau**0.5)
        assert update.after == pytest.approx((update.before + update.target) / 2)


def test_the_clock_runs_across_episodes_and_untried_actions_stay_put():
    agent = blank(dl.DynaQPlus, gamma=0.0, kappa=0.5)
    for _ in range(9):
        agent.observe(0, 0, 0.0, 1, True, False)
    assert agent.q_values(0).tolist() == [0, 0.5 * 3]
    assert agent.model.outcomes(0, 1) == []
    assert steps_since_tried(agent)[0, 0] == 0


def test_a_bonus_in_acting_leaves_q_alone_and_takes_turns():
    env = Scripted(lambda step, action: (0, 0.0, False, False, {}), n_actions=3)
    agent = dl.DynaQPlus(env, seed=0, bonus="acting", epsilon=0).learn(30)
    assert not agent.q_table.any()
    assert [agent.model.outcomes(0, a)[0].times_seen for a in range(3)] == [10, 10, 10]


def test_ties_are_broken_at_random():
    agent = blank(dl.QLearning, n_actions=4, epsilon=0)
    assert np.bincount([agent.act(0) for _ in range(2000)]) == pytest.approx([500] * 4, abs=80)


def test_epsilon_is_the_share_of_random_actions():
    agent = blank(dl.QLearning, n_actions=4, epsilon=0.4)
    agent.observe(0, 2, 1.0, 1, True, False)
    for choose in (agent.act, lambda obs: agent.predict(obs)[0]):
        shares = np.bincount([choose(0) for _ in range(4000)]) / 4000
        assert shares == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.03)


def test_configure_changes_numbers_but_not_parts():
    agent = blank(dl.DynaQ, alpha=0.5).configure(alpha=0.25, planning_steps=0)
    agent.observe(0, 0, 1.0, 1, True, False)
    assert agent.q_values(0)[0] == 0.25
    with pytest.raises(dl.DynaloopError, match="new agent"):
        agent.configure(model="last")
