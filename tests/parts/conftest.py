"""One of each model and policy, made once."""

import gymnasium as gym
import numpy as np
import pytest
from plants import OVEN_GOAL, Oven, log_of

import dynaloop as dl
from dynaloop.worlds.cart import Cart


@pytest.fixture(scope="session")
def rehearsal():
    rng, starts = np.random.default_rng(0), [[1, 0], [-0.5, 0.5]]
    data = dl.collect(Cart(), rng.uniform(-1, 1, (8, 2)), rng.uniform(-2, 2, (8, 20, 1)))
    cost = dl.QuadraticCost([1, 0.1], [0.0025])
    return dl.rehearse(
        Cart(), cost, data, training_starts=starts, development_starts=starts, action_limit=2
    )


@pytest.fixture(scope="session")
def neural():
    return dl.Dyna(gym.make("Pendulum-v1"), seed=0).learn(400)


@pytest.fixture(scope="session")
def fitted():
    power = np.repeat([50, 100, 20, 80, 0, 60, 100, 30, 70, 10], 90)
    return dl.fit(log_of(Oven(), power), inputs="power", outputs="temperature", dt=1)


@pytest.fixture(scope="session")
def improved(fitted):
    return dl.improve(fitted, OVEN_GOAL)
