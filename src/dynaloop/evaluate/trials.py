"""Judging real trials of an old and a new policy, which were run apart and not in pairs."""

import numpy as np

from dynaloop.evaluate.intervals import Estimate


def difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The mean of `first` less that of `second`, with Welch's 95% interval.

    A single trial borrows the spread of the other side's repeats. Two single trials give none.
    """
    from scipy.special import stdtrit  # slow to import

    mean, counts = float(first.mean() - second.mean()), np.array([len(first), len(second)])
    if counts.max() < 2:
        return Estimate(mean, None, None, 2)
    if counts.min() < 2:
        variance = max(first, second, key=len).var(ddof=1) * np.sum(1 / counts)
        freedom = counts.max() - 1
    else:
        parts = np.array([first.var(ddof=1), second.var(ddof=1)]) / counts
        variance = parts.sum()
        freedom = variance**2 / np.sum(parts**2 / (counts - 1)) if variance else counts.min()
    half = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return Estimate(mean, mean - half, mean + half, int(counts.sum()))
