import numpy as np
import pytest
from scipy import stats

from dynaloop.evaluation import scores
from dynaloop.evaluation.scores import (
    estimate_iqm,
    improvement,
    interquartile_mean,
    probability_of_improvement,
)


@pytest.fixture
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(scores, "RESAMPLES", 300)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 10, 40])
def test_the_iqm_is_rliables_trimmed_mean(size):
    values = np.random.default_rng(size).exponential(size=size)
    assert interquartile_mean([values]) == pytest.approx(stats.trim_mean(values, 0.25))


def test_environments_count_equally_however_many_seeds_they_have():
    few, many = np.array([0.0, 3.0]), np.arange(6.0)
    expected = stats.trim_mean(np.append(few.repeat(3), many), 0.25)
    assert interquartile_mean([few, many]) == pytest.approx(expected)


def test_with_many_seeds_the_interval_is_scipys_stratified_bootstrap():
    rng = np.random.default_rng(0)
    strata = [rng.normal(shift, 1, 200) for shift in (0, 3)]

    def iqm(*parts, axis):
        return stats.trim_mean(np.concatenate(parts, axis), 0.25, axis)

    theirs = stats.bootstrap(strata, iqm, method="percentile", rng=rng).confidence_interval
    ours = estimate_iqm(strata)
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.015)
    pooled = estimate_iqm([np.concatenate(strata)])
    assert pooled.high - pooled.low > 1.5 * (ours.high - ours.low)


@pytest.mark.parametrize("seeds", [3, 10])
def test_intervals_cover_the_exponentials_closed_form(seeds, fewer_resamples):
    truth = 1 + 0.5 * np.log(0.25) - 1.5 * np.log(0.75)
    samples = np.random.default_rng(seeds).exponential(size=(600, seeds))
    covered = [each.low <= truth <= each.high for each in (estimate_iqm([s]) for s in samples)]
    assert 0.93 <= np.mean(covered) <= 0.99


def test_the_probability_is_mann_and_whitneys_averaged_over_environments():
    rng = np.random.default_rng(0)
    new, old = ([rng.integers(0, 4, n) for n in sizes] for sizes in ((5, 9), (7, 4)))
    shares = [stats.mannwhitneyu(a, b)[0] / len(a) / len(b) for a, b in zip(new, old, strict=True)]
    assert probability_of_improvement(new, old).mean == pytest.approx(np.mean(shares))


def test_the_probabilitys_interval_covers_the_normal_closed_form():
    truth, draws = (
        stats.norm.cdf(1 / np.sqrt(2)),
        np.random.default_rng(0).normal(size=(600, 2, 12)),
    )
    found = [probability_of_improvement([new + 1], [old]) for new, old in draws]
    assert 0.94 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.99


@pytest.mark.parametrize(("m", "n"), [(1, 12), (3, 3), (3, 8), (4, 4), (5, 5), (10, 10)])
def test_an_interval_over_one_half_implies_the_exact_rank_test(m, n):
    for wins in range(m * n + 1):
        new, old = np.clip(wins - n * np.arange(m), 0, n) - 0.5 + np.arange(m) / 1e3, np.arange(n)
        if probability_of_improvement([new], [old]).low > 0.5:
            assert stats.mannwhitneyu(new, old, alternative="greater", method="exact")[1] <= 0.025
            return
    assert 1 / stats.binom.pmf(m, m + n, 0.5) / 2 ** (m + n) > 0.025  # no result could be enough


def test_many_rivals_that_are_no_better_share_the_risk(fewer_resamples):
    draws = np.random.default_rng(0).normal(size=(300, 7, 10))
    fooled = [
        any(improvement([new], [old], len(rest)).verdict == "better" for new in rest)
        for old, *rest in draws
    ]
    assert np.mean(fooled) <= 0.025


def test_tasks_that_share_their_luck_are_not_more_evidence():
    new, old = np.random.default_rng(0).normal(size=(2, 12))
    once, thrice = (improvement([np.tile(new, (n, 1))], [np.tile(old, (n, 1))]) for n in (1, 3))
    for figure in ("gain", "probability"):
        a, b = getattr(once, figure), getattr(thrice, figure)
        assert (b.mean, b.low, b.high) == pytest.approx((a.mean, a.low, a.high))


def test_verdicts():
    low, high = np.arange(5.0), np.arange(5.0) + 20
    assert improvement([high], [low]).verdict == "better"
    assert improvement([low], [high]).verdict == "worse"
    assert improvement([high[:3]], [low[:3]]).verdict == "cannot tell"
    assert improvement([high[:1]], [low]).gain.low is None
    same = improvement([np.full(7, 0.1)], [np.full(9, 0.1)])
    assert (same.gain.low, same.gain.high, same.verdict) == (0, 0, "cannot tell")
