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
        return f"{self.mean:.4g} (95% interval {self.low:.4g} to {self.high:.4g})"


def half_width(samples: np.ndarray) -> np.ndarray:
    """Half the width of the mean's 95% interval, along the first axis. Needs two samples."""
    from scipy.special import stdtrit  # slow to import, and many commands need no interval

    count = len(samples)
    return stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(count)


def estimate(samples: ArrayLike) -> Estimate:
    values = np.asarray(samples, dtype=np.float64)
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, None, None, len(values))
    half = float(half_width(values))
    return Estimate(mean, mean - half, mean + half, len(values))
