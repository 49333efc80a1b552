"""Statistics for the scores of a few seeds (after Agarwal et al., 2021). More is better.

Scores come in strata, and seeds are resampled within each. A stratum is one task's seeds, or tasks
by seeds where the tasks share their random numbers, so that a seed is lucky in all of them at once.
Tasks count equally, however many seeds each has.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynaloop.evaluation.intervals import RISK, Estimate
from dynaloop.evaluation.verdict import Verdict, verdict

Scores = Sequence[np.ndarray]
RESAMPLES = 2000
MAX_HELD = 2_000_000  # resampled scores in memory at once


def _middle_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of weights, the mean without the top and the bottom quarter.

    As in rliable, a quarter is rounded down to a whole number of runs.
    """
    cut = len(values) // 4 / len(values)
    order = np.argsort(values)
    values, above = values[order], weights[..., order].cumsum(axis=-1)
    shares = np.diff(above.clip(cut, 1 - cut), prepend=cut) / (1 - 2 * cut)
    centre = values[len(values) // 2]  # so that equal scores give that score exactly
    return centre + (shares * (values - centre)).sum(axis=-1)


def _tasks(scores: Scores) -> list[np.ndarray]:
    return [task for stratum in scores for task in np.atleast_2d(stratum)]


def _seeds(scores: Scores) -> np.ndarray:
    return np.array([stratum.shape[-1] for stratum in scores])


def interquartile_mean(scores: Scores) -> float:
    tasks = _tasks(scores)
    weights = [np.full(len(task), 1 / len(task) / len(tasks)) for task in tasks]
    return float(_middle_mean(np.concatenate(tasks), np.concatenate(weights)))


def _resampled(scores: Scores, generator: np.random.Generator) -> np.ndarray:
    values, tasks, means = np.concatenate(_tasks(scores)), len(_tasks(scores)), []
    batches = min(-(-RESAMPLES * len(values) // MAX_HELD), RESAMPLES)
    for _ in range(batches):
        weights = []
        for stratum, n in zip(scores, _seeds(scores), strict=True):
            drawn = generator.multinomial(n, np.full(n, 1 / n), RESAMPLES // batches)
            weights += [drawn / n / tasks] * (stratum.size // n)
        means.append(_middle_mean(values, np.hstack(weights)))
    return np.concatenate(means)


def _bootstrap(sides: Sequence[Scores], risk: float) -> Estimate:
    """The first side's interquartile mean, less the second's if there is one."""
    from scipy.special import ndtri, stdtrit  # slow to import

    signed = list(zip((1, -1), sides, strict=False))
    value = sum(sign * interquartile_mean(side) for sign, side in signed)
    fewest = min(_seeds(side).min() for side in sides)
    samples = sum(stratum.size for side in sides for stratum in side)
    if fewest < 2:
        return Estimate(value, None, None, samples)
    generator = np.random.default_rng(0)
    draws = sum(sign * _resampled(side, generator) for sign, side in signed)
    # Percentiles of few seeds lie too close. They are widened as Student's t widens a normal
    # interval. Trimming costs about a quarter of the degrees of freedom, by simulation.
    freedom = min(max(0.75 * _seeds(side).sum() - len(side), 1) for side in sides)
    widening = np.sqrt(fewest / (fewest - 1)) * stdtrit(freedom, risk / 2) / ndtri(RISK / 2)
    low, high = value + widening * (np.quantile(draws, [RISK / 2, 1 - RISK / 2]) - value)
    return Estimate(value, min(float(low), value), max(float(high), value), samples)


def estimate_iqm(scores: Scores) -> Estimate:
    """The interquartile mean, with a stratified bootstrap interval."""
    return _bootstrap([scores], RISK)


def _share_above(scores: np.ndarray, baseline: np.ndarray) -> float:
    ordered = np.sort(baseline)
    beaten = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return beaten.mean() / (2 * len(baseline))


def probability_of_improvement(scores: Scores, baseline: Scores, risk: float = RISK) -> Estimate:
    """The chance that one seed beats one seed of the baseline, a tie counting as half.

    A bootstrap would give a clean win no width. This is Newcombe's score interval, corrected for
    continuity, which excludes 1/2 only where Mann and Whitney's test rejects.
    """
    from scipy.special import ndtri

    shares = [_share_above(*pair) for pair in zip(_tasks(scores), _tasks(baseline), strict=True)]
    value, m, n = float(np.mean(shares)), _seeds(scores), _seeds(baseline)
    tasks = np.array([stratum.size for stratum in scores]) // m
    p = np.linspace(0, 1, 2001)[:, None]
    pairs = 1 + ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
    deviation = np.sqrt((tasks**2 * p * (1 - p) * pairs / (m * n)).sum(axis=1)) / tasks.sum()
    reach = 0.5 * (tasks / (m * n)).min() / tasks.sum() - ndtri(risk / 2) * deviation
    plausible = np.append(p[np.abs(p[:, 0] - value) <= reach], value)
    return Estimate(value, float(plausible.min()), float(plausible.max()), int(tasks @ (m + n)))


@dataclass(frozen=True)
class Improvement:
    """`gain` is in interquartile means. A verdict needs both intervals to agree."""

    gain: Estimate
    probability: Estimate
    verdict: Verdict


def improvement(scores: Scores, baseline: Scores, rivals: int = 1) -> Improvement:
    """Where several `rivals` face one baseline they share the risk, so their intervals widen."""
    gain = _bootstrap([scores, baseline], RISK / rivals)
    probability = probability_of_improvement(scores, baseline, RISK / rivals)
    agreed = verdict(gain) == verdict(probability, even=0.5)
    return Improvement(gain, probability, verdict(gain) if agreed else "cannot tell")
