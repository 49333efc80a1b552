"""The closed-form parts, against independent truth."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from dynaloop.core.spaces import describe, rebuild
from dynaloop.models.actions import Actions
from dynaloop.models.ensemble.normaliser import usual_steps
from dynaloop.models.ensemble.state import Steps
from dynaloop.models.ensemble.trend import ridge
from dynaloop.neural.acceptance import passes
from dynaloop.neural.exploration import CURIOSITY, Noise, curiosity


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


def test_a_plant_that_ran_away_sets_no_scale():
    costs = np.concatenate([np.linspace(1, 0, 70), np.geomspace(1, 1e6, 30)])
    assert costs[usual_steps(-costs, np.array([0, 70]))].max() < 20
    rare = 1.0 * (np.arange(100) == 60)
    assert usual_steps(rare, np.array([0])).all() and usual_steps(-rare, np.array([0])).all()


def test_ridge_fits_a_law_exactly_and_noise_hardly_at_all():
    rng = np.random.default_rng(0)
    features, law = rng.normal(size=(60, 20)), rng.normal(size=20)
    fitted = ridge(features, np.column_stack([features @ law, rng.normal(size=60)]), np.ones(60))
    assert fitted[:, 0] == pytest.approx(law, abs=1e-4)
    assert np.abs(fitted[:, 1]).max() < 0.06


def test_curiosity_lasts_while_rewards_are_rare():
    rng = np.random.default_rng(0)
    place, action = rng.random((2, 1000, 1))

    def weights(rewards, ends=0, setting="auto"):
        return curiosity(Steps(place, action, rewards[:, 0], place, np.full(1000, ends)), setting)

    assert weights(-(action**2)) == (CURIOSITY, 0)
    assert weights(1.0 * (place > 0.9)) == pytest.approx((0.8 * CURIOSITY, 1), abs=0.05)
    assert weights(1.0 * (place > 0.3)) == weights(place) == (0, 1)
    assert weights(0 * place, ends=1) == weights(0 * place, setting="never") == (0, 1)


def test_only_a_clear_loss_fails_the_acceptance_test():
    starts, scatter = np.random.default_rng(0).normal(size=(2, 16))
    assert not passes(100 * starts - 3 + scatter, 100 * starts, recent_best=0)
    tie = 100 * starts - 0.1 + scatter - scatter.mean()
    assert passes(tie, 100 * starts, recent_best=0)
    assert not passes(tie, 100 * starts, recent_best=1000)
    assert passes(tie + 3, 100 * starts, recent_best=1000)


def test_exploration_noise_has_unit_variance_and_a_memory():
    noise = Noise(50, seed=0)
    values = np.array([noise.advance() for _ in range(2000)])
    assert values.std() == pytest.approx(1, abs=0.05)
    assert 0.2 < np.mean(values[10:] * values[:-10]) < 0.4
