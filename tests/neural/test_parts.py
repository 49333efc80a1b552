"""The closed-form parts, against independent truth."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from dynaloop.core.spaces import describe, rebuild
from dynaloop.models.ensemble.constraints import fit_constraints, project
from dynaloop.models.ensemble.normaliser import centre_and_spread
from dynaloop.models.ensemble.trend import ridge
from dynaloop.models.spaces import Actions
from dynaloop.neural.acceptance import passes
from dynaloop.neural.exploration import Noise


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e3, 1e3, width=32), st.floats(2**-5, 1e3, width=32), st.floats(-2, 2))
def test_actions_stay_in_bounds_and_come_back(low, width, action):
    space = spaces.Box(np.float32([low]), np.float32([low + width]))
    sent = Actions(space).to_world(np.array([[action]]))[0]
    assert space.contains(sent)
    assert Actions(space).from_world(sent) == pytest.approx(np.clip(action, -1, 1), abs=0.01)


def test_spaces_survive_json():
    box = spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf]))
    parts = spaces.MultiBinary(3), spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.Box(0, 1, ())
    space = spaces.Dict(z=box, a=spaces.Tuple(parts))
    assert rebuild(describe(space, keep_order=True)) == space
    assert list(rebuild(describe(space, keep_order=True))) == list(space)


def test_the_spread_ignores_a_heavy_tail():
    values = np.random.default_rng(0).normal(5, 2, 10_000)
    values[:20] = 1000
    assert centre_and_spread(values) == pytest.approx((5, 2), rel=0.05)


def test_ridge_fits_a_law_exactly_and_noise_hardly_at_all():
    rng = np.random.default_rng(0)
    features, law = rng.normal(size=(60, 20)), rng.normal(size=20)
    fitted = ridge(features, np.column_stack([features @ law, rng.normal(size=60)]), np.ones(60))
    assert fitted[:, 0] == pytest.approx(law, abs=1e-4)
    assert np.abs(fitted[:, 1]).max() < 0.06


def test_states_are_put_back_on_the_circle_and_left_alone_along_it():
    rng = np.random.default_rng(0)
    angle, speed = rng.uniform(-3, 3, (2, 200))
    states = np.column_stack([np.cos(angle), np.sin(angle), speed])
    back = project(states * [1.03, 1.03, 2], *fit_constraints(states), np)
    assert np.asarray(back) == pytest.approx(states * [1, 1, 2], abs=2e-3)


def test_only_a_clear_loss_fails_the_acceptance_test():
    starts, scatter = np.random.default_rng(0).normal(size=(2, 16))
    assert not passes(100 * starts - 3 + scatter, 100 * starts, recent_best=0)
    tie = 100 * starts - 0.1 + scatter - scatter.mean()
    assert passes(tie, 100 * starts, recent_best=0)
    assert not passes(tie, 100 * starts, recent_best=1000)
    assert passes(tie + 3, 100 * starts, recent_best=1000)


def test_exploration_noise_has_unit_variance_and_a_memory():
    noise = Noise(1, 50, seed=0)
    values = np.array([noise.advance() for _ in range(2000)])
    assert values.std() == pytest.approx(1, abs=0.05)
    assert 0.2 < np.mean(values[10:] * values[:-10]) < 0.4
