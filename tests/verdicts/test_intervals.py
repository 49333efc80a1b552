import numpy as np
import pytest
from scipy import stats

from dynaloop.evaluation.intervals import estimate, estimate_difference, estimate_gain
from dynaloop.evaluation.trial import balanced_orders
from dynaloop.evaluation.verdict import verdict

SHAPES = {
    "normal": (lambda rng, n: rng.normal(3, 2, n), 3),
    "skewed": (lambda rng, n: rng.lognormal(0, 1.5, n), np.exp(1.125)),
    "heavy": (lambda rng, n: -rng.pareto(2, n), -1),
    "rare prize": (lambda rng, n: 50.0 * (rng.random(n) < 0.05), 2.5),
    "rare failure": (lambda rng, n: 7.0 * (rng.random(n) < 0.99), 6.93),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_means_interval_covers_the_closed_form(shape):
    (draw, truth), rng = SHAPES[shape], np.random.default_rng(0)
    found = [estimate(draw(rng, 100)) for _ in range(400)]
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.93


@pytest.mark.parametrize("successes", [1, 37, 99, 100])
def test_a_success_rate_gets_the_exact_binomial_interval(successes):
    found = estimate(np.arange(100) < successes)
    exact = stats.binomtest(successes, 100).proportion_ci(method="exact")
    assert (found.low, found.high) == pytest.approx(exact)


def test_normal_samples_pay_little_for_the_caution():
    samples = np.random.default_rng(0).normal(size=(50, 200))
    widths = [each.high - each.low for each in map(estimate, samples)]
    assert np.median(widths) < 1.2 * 2 * 1.96 / np.sqrt(200)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sizes", [(8, 8), (100, 100), (12, 300)])
def test_equals_are_seldom_told_apart(shape, sizes):
    draw, rng, words = SHAPES[shape][0], np.random.default_rng(1), []
    for _ in range(200):
        first, second = (draw(rng, size) for size in sizes)
        gains = estimate_difference(first, second), estimate_gain(first - second[: len(first)])
        words.append([verdict(gain) != "cannot tell" for gain in gains])
    assert np.mean(words, axis=0).max() <= 0.06


def test_a_real_gain_is_found_nearly_as_often_as_by_students_test():
    draws = np.random.default_rng(0).normal(0.3, 1, (200, 200))
    assert np.mean([verdict(estimate_gain(each)) == "better" for each in draws]) > 0.93


def test_constant_gains_need_as_many_pairs_as_the_sign_test():
    for pairs in range(1, 10):
        decided = verdict(estimate_gain(np.full(pairs, 0.1))) == "better"
        assert decided == (0.5**pairs < 0.025)
    assert str(estimate([-13, -13, -13])) == "-13 (every time)"


@pytest.mark.parametrize("policies", [2, 5])
def test_a_steady_drift_cancels_exactly(policies):
    orders = np.array(list(balanced_orders(policies, 36, seed=3)))
    times = np.argsort(orders.ravel(), kind="stable").reshape(policies, -1)
    assert times.shape[1] == 36 and not np.ptp(times.sum(axis=1))
