"""The solver, against linear algebra and published optima."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import dynaloop as dl
from dynaloop.tabular.solving.solver import action_values


@pytest.mark.parametrize(
    ("name", "arguments", "value", "episode_return"),
    [
        ("FrozenLake-v1", {}, 0.542026, 0.740165),
        ("FrozenLake8x8-v1", {}, 0.414640, 0.862955),
        ("Taxi-v4", {}, 6.327464, 7.93),
        ("Taxi-v4", {"is_rainy": True}, 2.247629, 3.954575),
        ("CliffWalkingSlippery-v1", {}, -46.352672, -64.709176),
        ("CliffWalking-v1", {}, -(1 - 0.99**13) / 0.01, -13),
    ],
)
def test_known_optima(name, arguments, value, episode_return):
    env = gym.make(name, **arguments)
    mdp = dl.known_model(env)
    solution = dl.solve(mdp, 0.99)
    undiscounted = dl.policy_values(mdp, solution.policy, 1, horizon=env.spec.max_episode_steps)
    assert mdp.start_value(solution.values) == pytest.approx(value, abs=1e-6)
    assert mdp.start_value(undiscounted) == pytest.approx(episode_return, abs=1e-6)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.95, 0.999]), st.sampled_from([0, 0.2]))
def test_random_mdps_agree_with_linear_programming(seed, gamma, termination):
    rng = np.random.default_rng(seed)
    states, actions, branching = shape = tuple(rng.integers(1, [12, 4, 4]))
    state, action, _ = np.indices(shape)
    next_state, reward = rng.integers(states, size=shape), rng.normal(size=shape)
    chance, ends = rng.dirichlet(np.ones(branching), shape[:2]), rng.random(shape) < termination
    mdp = dl.MDP.from_outcomes(
        states,
        actions,
        state=state,
        action=action,
        next_state=next_state,
        probability=chance,
        reward=reward,
        terminated=ends,
    )
    moves, pays = np.zeros((states, actions, states)), (chance * reward).sum(axis=2)
    np.add.at(moves, (state, action, next_state), gamma * chance * ~ends)
    constraints = (moves - np.eye(states)[:, None]).reshape(-1, states)
    optimum = linprog(np.ones(states), constraints, -pays.ravel(), bounds=(None, None)).x
    solution = dl.solve(mdp, gamma)
    assert solution.values == pytest.approx(optimum, abs=1e-5)
    assert dl.policy_values(mdp, solution.policy, gamma) == pytest.approx(optimum, abs=1e-5)
    assert dl.solve(mdp, gamma, tolerance=0.01).values == pytest.approx(optimum, abs=0.0101)
    at_random = np.linalg.solve(np.eye(states) - moves.mean(axis=1), pays.mean(axis=1))
    uniform = np.full((states, actions), 1 / actions)
    assert dl.policy_values(mdp, uniform, gamma) == pytest.approx(at_random, abs=1e-7)


@pytest.mark.parametrize("name", ["Garnet", "RiverSwim", "BranchingTask"])
@pytest.mark.parametrize("gamma", [0.9, 0.999])
def test_larger_worlds_satisfy_bellmans_equation(name, gamma):
    size = {"length" if name == "RiverSwim" else "states": 500}
    mdp = dl.known_model(gym.make(f"dynaloop/{name}-v0", **size))
    values = dl.solve(mdp, gamma).values
    assert action_values(mdp, values, gamma).max(axis=1) == pytest.approx(values, abs=1e-9)


def loop(**changes):
    columns = {"state": 0, "action": 0, "next_state": 0, "probability": 1, "reward": 1}
    return dl.MDP.from_outcomes(1, 1, **columns | changes)


def test_values_converge_though_the_policy_was_right_at_once():
    mdp = loop(probability=[0.999, 0.001], terminated=[False, True])
    assert dl.solve(mdp, 0.999).values[0] == pytest.approx(1 / (1 - 0.999**2), abs=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dl.solve(loop(), 1), "never to end"),
        (lambda: dl.solve(loop(), 1.1), "gamma cannot"),
        (lambda: loop(next_state=1), "next_state that is not"),
        (lambda: loop(probability=0.5), "sum to 1"),
        (lambda: loop(reward=np.nan), "not finite"),
        (lambda: dl.policy_values(loop(), [1], 0.5), "does not fit"),
        (lambda: dl.known_model(gym.make("Taxi-v4", fickle_passenger=True)), "not known"),
        (
            lambda: dl.known_model(gym.wrappers.TransformReward(gym.make("Taxi-v4"), abs)),
            "wrapper",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(dl.DynaloopError, match=message):
        call()


def test_what_is_no_mdp_is_refused_with_the_remedy():
    columns = {"state": [0, 1, 2], "action": 0, "next_state": 0, "probability": 1, "reward": 0}
    for wrong, remedy in (({"start": [0, 1]}, "3 probabilities"), ({"reward": [1, 2]}, "length")):
        with pytest.raises(dl.DynaloopError, match=remedy):
            dl.MDP.from_outcomes(3, 1, **columns | wrong)
    with pytest.raises(dl.DynaloopError, match="known_model"):
        dl.solve(gym.make("FrozenLake-v1"), 0.9)
