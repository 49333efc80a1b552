"""Tables with missing pairs, and indices that must not reach compiled code."""

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.core.table_env import TableEnv
from dynaloop.evaluation.exact import ExactEvaluator


def line(moves, length=5, **others):
    """Action 0 goes left and 1 right. The last cell pays, and has no outcomes of its own."""
    state, action = np.array(moves).T
    following = np.clip(state + 2 * action - 1, 0, length - 1)
    columns = {"state": state, "action": action, "next_state": following}
    reward = following == length - 1
    return dl.MDP.from_outcomes(length, 2, probability=1, reward=reward, **columns, **others)


BOTH_WAYS = [(cell, action) for cell in range(4) for action in (0, 1)]
ONE_WAY_START = BOTH_WAYS[1:]


@pytest.mark.parametrize("moves", [BOTH_WAYS, ONE_WAY_START])
def test_a_dead_end_terminates_and_missing_pairs_are_never_taken(moves):
    env = TableEnv(line(moves))
    agent = dl.Dyna(env, seed=0, gamma=0.9).learn(300)
    assert dl.evaluate(agent, env, episodes=1).lengths[0] == 4
    learned = agent.model.as_mdp()
    assert np.array_equal(learned.available, line(moves).available)
    assert dl.solve(learned, 0.9).values == pytest.approx(dl.solve(line(moves), 0.9).values)


def test_a_missing_pair_is_masked_and_refused():
    env = TableEnv(line(ONE_WAY_START))
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [0, 1]
    with pytest.raises(dl.DynaloopError, match="Action 0 has no outcomes in state 0"):
        env.step(0)
    assert [env.step(1)[:3] for _ in range(4)][-2:] == [(3, 0, False), (4, 1, True)]
    with pytest.raises(dl.DynaloopError, match="in state 4"):
        env.step(1)


def test_a_world_may_lose_an_action_in_mid_run():
    class Narrowing(TableEnv):
        def change(self):
            self.mdp = line(ONE_WAY_START)

    env = Narrowing(line(BOTH_WAYS))
    env.schedule_change(50)
    agent = dl.Dyna(env, seed=0, epsilon=1).learn(500)
    assert agent.q_values(0)[0] == -np.inf
    assert (agent.episodes.returns == 1).all()


def test_the_exact_value_of_a_policy_obeys_the_masks():
    assert ExactEvaluator(line(ONE_WAY_START), 0.5).value(np.array([0, 1, 1, 1, 0])) == 0.5**3


def test_a_wild_table_is_refused():
    good = line(BOTH_WAYS)
    wild, env = good._replace(next_state=good.next_state + 9), TableEnv(good)
    for use in (
        TableEnv,
        lambda mdp: setattr(env, "mdp", mdp),
        lambda mdp: dl.solve(mdp, 0.9),
        lambda mdp: dl.policy_values(mdp, [1] * 5, 0.9),
        lambda mdp: dl.DynaQ(env, given_model=mdp),
    ):
        with pytest.raises(dl.DynaloopError, match="next_state"):
            use(wild)
    with pytest.raises(dl.DynaloopError, match="could start"):
        TableEnv(line(BOTH_WAYS, start=4))
    with pytest.raises(dl.DynaloopError, match="cannot change"):
        env.mdp = line(BOTH_WAYS, length=9)


def test_a_table_cannot_be_spoiled_after_its_check():
    mdp = line(BOTH_WAYS)
    env = TableEnv(mdp)
    mdp.next_state[:] = 10**9
    with pytest.raises(ValueError, match="read-only"):
        env.mdp.next_state[:] = 10**9
    env.reset(seed=0)
    assert env.step(1)[0] == 1


@pytest.mark.parametrize(("states", "actions"), [(2, 2), (5, 50)])
def test_a_policy_for_another_world_is_refused(states, actions):
    spaces = map(gym.spaces.Discrete, (states, actions))
    agent = dl.Dyna(observation_space=next(spaces), action_space=next(spaces), seed=0)
    with pytest.raises(dl.DynaloopError):
        dl.evaluate(agent, TableEnv(line(BOTH_WAYS, start=3)))
