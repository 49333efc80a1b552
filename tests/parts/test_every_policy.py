"""The same checks over every kind of policy."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from plants import OVEN_GOAL, Oven

import dynaloop as dl
from dynaloop.core.protocols import Policy


@pytest.fixture(params=["table", "search", "neural", "cart", "controller"])
def pair(request):
    """A policy, its world, and a constant action that it should beat."""
    get = request.getfixturevalue
    if request.param in ("table", "search"):
        env = gym.make("dynaloop/DynaMaze-v0", max_episode_steps=100)
        agent = (dl.Dyna if request.param == "table" else dl.MCTS)(env, seed=0)
        return agent.learn(6000), env, 0
    if request.param == "neural":
        return get("neural"), gym.make("Pendulum-v1"), np.zeros(1)
    if request.param == "cart":
        policy = get("rehearsal").policies["imagined"].policy
        return policy, gym.make("dynaloop/Cart-v0"), np.zeros(1)
    return get("improved").controller, get("fitted").model.as_env(OVEN_GOAL, Oven()), [40.0]


def play(policy, env, seed, steps, state=None):
    seen, rows = env.reset(seed=seed)[0], []
    for step in range(steps):
        action, state = policy.predict(seen, state, np.array([not step]), deterministic=True)
        rows.append((copy.copy(seen), action))
        seen = env.step(action)[0]
    return rows, state


def test_its_actions_are_in_the_space_and_it_beats_a_constant_one(pair):
    policy, env, constant = pair
    assert isinstance(policy, Policy)
    assert all(env.action_space.contains(action) for _, action in play(policy, env, 0, 8)[0])
    assert dl.evaluate(policy, env, 4).mean > dl.evaluate(lambda seen: constant, env, 4).mean


def test_episode_start_forgets_the_state(pair):
    policy, env, _ = pair
    first, state = play(policy, env, 0, 8)
    np.testing.assert_equal(play(policy, env, 0, 8, state)[0], first)


def test_a_batch_is_its_episodes_side_by_side(pair):
    policy, env, _ = pair
    episodes, state = [play(policy, env, seed, 8)[0] for seed in range(3)], None
    for step in zip(*episodes, strict=True):
        seen, alone = map(np.array, zip(*step, strict=True))
        together, state = policy.predict(seen, state, deterministic=True)
        assert together == pytest.approx(alone)


def test_an_observation_of_another_shape_is_refused(pair):
    with pytest.raises(dl.DynaloopError):
        pair[0].predict(np.zeros((2, 1, 1)))
