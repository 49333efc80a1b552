"""Means with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% Student-t interval. One sample gives no interval."""

    mean: float
    low: float | None
    high: float | None
    samples: int

    def __str__(self) -> str:
        if self.low is None:
            return f"{self.mean:.4g} (one sample)"
        if self.low == self.high:
            return f"{self.mean:.4g} (every time)"
        return f"{self.mean:.4g} (95% interval {self.low:.4g} to {self.high:.4g})"


def _critical_t(freedom: ArrayLike) -> np.ndarray:
    from scipy.special import stdtrit  # slow to import, and many commands need no interval

    return stdtrit(freedom, 0.975)


def half_width(deviation: ArrayLike, count: ArrayLike) -> np.ndarray:
    """Half the width of a mean's 95% interval, from the standard deviation of its samples."""
    return _critical_t(np.subtract(count, 1)) * deviation / np.sqrt(count)


def estimate(samples: ArrayLike) -> Estimate:
    values = np.asarray(samples, dtype=np.float64)
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, None, None, len(values))
    half = float(half_width(values.std(ddof=1), len(values)))
    return Estimate(mean, mean - half, mean + half, len(values))


def estimate_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The first mean minus the second, for unpaired samples (Welch).

    A single sample borrows the spread of the other side. Two single samples give no interval.
    """
    mean, sizes = float(first.mean() - second.mean()), np.array([len(first), len(second)])
    if sizes.max() < 2:
        return Estimate(mean, None, None, int(sizes.sum()))
    if sizes.min() < 2:
        variance = max(first, second, key=len).var(ddof=1) * np.sum(1 / sizes)
        freedom = sizes.max() - 1
    else:
        parts = np.array([first.var(ddof=1), second.var(ddof=1)]) / sizes
        variance = parts.sum()
        freedom = 1 / np.sum((parts / variance) ** 2 / (sizes - 1)) if variance else 1
    half = float(_critical_t(freedom) * np.sqrt(variance))
    return Estimate(mean, mean - half, mean + half, int(sizes.sum()))
