"""Means with 95% intervals that hold on rare, skewed and constant samples.

Student's interval is too narrow there, because a sample's spread says little about outcomes that it
has hardly met. So each end is moved out to Gaffke's bound (Learned-Miller and Thomas, 2019), which
gives a random share of the weight to one more sample, at an extreme.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

RISK = 0.05  # that an interval misses, half on each side


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval. One sample gives no interval.

    Attributes:
        constant: All samples were equal. They do not show how large an exception would be, so the
            interval allows for one as large as they are, and is not printed.
    """

    mean: float
    low: float | None
    high: float | None
    samples: int
    constant: bool = field(default=False, kw_only=True)

    def interval_text(self) -> str:
        if self.low is None:
            return "one sample"
        if self.constant or self.low == self.high:
            return "every time"
        return f"{self.low:.4g} to {self.high:.4g}"

    def __str__(self) -> str:
        text = self.interval_text()
        return f"{self.mean:.4g} ({'95% interval ' * (' to ' in text)}{text})"

    def covering(self, other: "Estimate") -> "Estimate":
        """This estimate, with an interval that holds the other's too."""
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return self
        low, high = min(self.low, other.low), max(self.high, other.high)
        return replace(self, low=low, high=high, constant=self.constant and other.constant)


def critical_t(freedom: float, risk: float = RISK) -> float:
    from scipy.special import stdtrit  # slow to import, and many commands need no interval

    return float(stdtrit(freedom, 1 - risk / 2))


def student(samples: ArrayLike, risk: float = RISK) -> Estimate:
    """Student's interval alone, for samples that are themselves means of many."""
    values = np.asarray(samples, dtype=np.float64)
    count, constant = len(values), not np.ptp(values)
    mean = float(values[0] if constant else values.mean())
    if count < 2:
        return Estimate(mean, None, None, count)
    half = 0 if constant else critical_t(count - 1, risk) * float(values.std(ddof=1)) / count**0.5
    return Estimate(mean, mean - half, mean + half, count, constant=constant)


def _upper_bound(values: np.ndarray, extreme: float, risk: float) -> float:
    """Gaffke's bound, as a Beta quantile of equal moments. For flags, Clopper and Pearson's."""
    from scipy.special import betaincinv

    least = values.min()
    if extreme <= least:
        return float(least)
    shares = (np.append(values, extreme) - least) / (extreme - least)
    mean = shares.mean()
    size = mean * (1 - mean) * (len(shares) + 1) / shares.var() - 1
    return float(
        least + (extreme - least) * betaincinv(mean * size, size - mean * size, 1 - risk / 2)
    )


def _bounds(values: np.ndarray, extremes: Sequence[float], risk: float) -> tuple[float, float]:
    return -_upper_bound(-values, -extremes[0], risk), _upper_bound(values, extremes[1], risk)


def _are_flags(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all() and values.any())


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """How far out the next sample may lie: beyond a few samples, and well beyond a long tail."""
    if _are_flags(values):
        return 0, 1
    least, mean, most = values.min(), values.mean(), values.max()
    margin = 3 * (most - least) / len(values) or abs(mean) or 1
    lean = 2 * ((most - mean) - (mean - least))
    return least - margin + min(lean, 0), most + margin + max(lean, 0)


def _widened(values: np.ndarray, extremes: Sequence[float], risk: float) -> Estimate:
    plain = student(values, risk)
    low, high = _bounds(values, extremes, risk)
    return plain.covering(replace(plain, low=low, high=high))


def estimate(samples: ArrayLike, risk: float = RISK) -> Estimate:
    values = np.asarray(samples, dtype=np.float64)
    if len(values) > 1 and _are_flags(values):  # the binomial interval is exact
        return Estimate(float(values.mean()), *_bounds(values, (0, 1), risk), len(values))
    return _widened(values, _extremes(values), risk)


def estimate_gain(differences: ArrayLike, risk: float = RISK) -> Estimate:
    """The mean of paired differences. The next pair may go as far the other way as is typical.

    So a gain needs at least six pairs in its favour, as the sign test does.
    """
    values = np.asarray(differences, dtype=np.float64)
    typical = np.median(np.abs(values[values != 0])) if values.any() else 1
    least, most = _extremes(values)
    return _widened(values, (min(least, -typical), max(most, typical)), risk)


def over_seeds(pooled: Estimate, means: ArrayLike, risk: float = RISK) -> Estimate:
    """The mean of seeds' `means`. It is no surer than `pooled`, from all of their samples."""
    return student(means, risk).covering(pooled) if np.size(means) > 1 else pooled


def welch(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The first mean minus the second, for unpaired samples that are themselves means of many.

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
    half, constant = (
        critical_t(freedom) * float(variance) ** 0.5,
        not (np.ptp(first) or np.ptp(second)),
    )
    return Estimate(mean, mean - half, mean + half, int(sizes.sum()), constant=constant)


def estimate_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The first mean minus the second, for unpaired samples. Each may meet what the other has.

    The two means' bounds are combined by Newcombe's rule: their distances add in squares.
    """
    plain, extremes = welch(first, second), _extremes(np.append(first, second))
    (below, above), (other_below, other_above) = (
        np.subtract(_bounds(values, extremes, RISK), values.mean()) for values in (first, second)
    )
    low, high = plain.mean - np.hypot(below, other_above), plain.mean + np.hypot(above, other_below)
    return plain.covering(replace(plain, low=float(low), high=float(high)))
