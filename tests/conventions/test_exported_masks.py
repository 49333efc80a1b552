"""Exports take no forbidden action, and the best that is left. Python and C agree."""

import gymnasium as gym
import numpy as np
import pytest
from exports import Exports, needs_compiler
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from masked_envs import CASES, QUICK, Rules, masked_agent, numbers

import dynaloop as dl

pytestmark = needs_compiler


def values_of(agent, observation):
    if isinstance(agent, dl.NeuralDyna):
        return gym.spaces.flatten(agent.observation_space, observation).tolist()
    return list(numbers(observation))


@pytest.mark.parametrize("name", CASES)
def test_an_export_obeys_any_states_mask(name, tmp_path):
    env = Rules(name)
    masked_agent(env, 60 if env.continuous else 400).save(tmp_path / "agent")
    agent = dl.load(tmp_path / "agent")
    exports = Exports(agent, tmp_path)
    situations = [env.put(state) for state in range(Rules.STATES)]
    for state, (observation, _) in enumerate(situations):
        for rule, (other, mask) in enumerate(situations):
            if mask is None:
                observation = observation | {"action_mask": other["action_mask"]}
                action = exports.step(values_of(agent, observation))
            else:
                action = exports.step_masked(values_of(agent, observation), mask, numbers(mask))
            assert env.allows(rule, action)
            if rule == state or env.continuous:  # elsewhere untried actions tie
                best, _ = agent.predict(observation, deterministic=True, action_masks=mask)
                assert tuple(action) == numbers(best)


def test_a_table_takes_the_best_action_that_is_left(tmp_path):
    agent = dl.DynaQ(observation_space=Discrete(2), action_space=Discrete(4), seed=0, alpha=1)
    for action, reward in enumerate([1, 4, 2, 3]):
        agent.observe(0, action, reward, 1, True, False)
    agent.act(0, [1, 0, 1, 1])
    exports = Exports(agent, tmp_path)
    masks = [1, 1, 1, 1], [1, 0, 1, 1], [1, 0, 1, 0], [1, 0, 0, 0]
    assert [exports.step_masked([0], mask, mask)[0] for mask in masks] == [1, 3, 2, 0]
    assert exports.step([0]) == 3  # as predict, under the mask that it last saw there
    assert exports.step_masked([np.nan], [0, 0, 1, 1], [0, 0, 1, 1]) == 2
    for useless in ([0, 0, 0, 0], [1, 1, 1]):
        assert exports.step_masked([0], useless, useless) is None


@pytest.mark.parametrize(
    "seen",
    [
        Dict(a=Discrete(10**6), action_mask=MultiBinary(3)),  # too many to list
        Dict([("z", Box(0, 9)), ("action_mask", MultiDiscrete([2, 2, 2]))]),  # one-hot flags
        Dict(a=Box(0, 9), action_mask=Box(-np.inf, np.inf, (3,))),
    ],
)
def test_the_mask_in_an_observation_binds_where_the_policy_knows_nothing(seen, tmp_path):
    (name,) = set(seen) - {"action_mask"}
    settings = QUICK if isinstance(seen[name], Box) else {}
    agent = dl.Dyna(observation_space=seen, action_space=Discrete(3), seed=0, **settings)
    seen.seed(0)
    for _ in range(5):
        observation = seen.sample() | {"action_mask": np.ones(3, seen["action_mask"].dtype)}
        agent.observe(observation, agent.act(observation), 1, observation, True, False)
    exports = Exports(agent.plan(1), tmp_path)
    for action, mask in enumerate(np.eye(3, dtype=seen["action_mask"].dtype)):
        values = values_of(agent, seen.sample() | {"action_mask": mask})
        assert exports.step(values) == exports.step([np.nan, *values[1:]]) == action
