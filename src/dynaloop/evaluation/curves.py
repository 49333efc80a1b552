"""Learning curves of a fixed size, however long the run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynaloop.core.protocols import Episodes
from dynaloop.evaluation.intervals import estimate

POINTS = 30
# Real steps at which every run is read, so that any two runs can be compared at the same one.
MILESTONES = np.outer(10 ** np.arange(17), [10, 12, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90]).ravel()
MAX_SEEDS_WITH_MILESTONES = 1000


def edges(total: int) -> np.ndarray:
    """The right edges of equal bins from 1 to `total`: `POINTS` of them, or one for each of few."""
    count = total if total <= 4 * POINTS else POINTS
    return np.array([total * point // count for point in range(1, count + 1)])


def binned(episodes: Episodes, right_edges: np.ndarray, by_episode: bool) -> np.ndarray:
    """For each bin: its episodes, and the sums of their returns, lengths and squares of those."""
    at = np.arange(1, len(episodes.returns) + 1) if by_episode else episodes.end_steps
    bins = np.searchsorted(right_edges, at)
    returns, lengths = episodes.returns, episodes.lengths.astype(np.float64)
    weights = (None, returns, lengths, returns**2, lengths**2)
    return np.array([np.bincount(bins, weight, len(right_edges)) for weight in weights], float)


def milestones(episodes: Episodes, real_steps: int) -> np.ndarray:
    """Rows of steps, return, length and cumulative reward, at each milestone and the last step.

    Return and length are means over the episodes that ended in the last fifth of the steps so far,
    or else of the latest episode. Before the first has ended, the return is NaN.
    """
    steps = np.append(MILESTONES[: np.searchsorted(MILESTONES, real_steps)], real_steps)
    ended, earlier = np.searchsorted(episodes.end_steps, [steps, steps - steps // 5], "right")
    earlier = np.maximum(np.minimum(earlier, ended - 1), 0)
    rewards, lengths = (np.append(0.0, x.cumsum()) for x in (episodes.returns, episodes.lengths))
    count = np.where(ended, ended - earlier, np.nan)
    mean_return, mean_length = ((x[ended] - x[earlier]) / count for x in (rewards, lengths))
    return np.array([steps, mean_return, np.where(ended, mean_length, steps), rewards[ended]])


def stored_milestones(runs: Sequence[Any]) -> list[dict[str, list[float | None]]]:
    """`milestones` for each seed, as JSON."""
    names = ("real_steps", "training_return", "training_length", "cumulative_reward")
    return [
        dict(zip(names, np.where(np.isnan(run), np.array(None), run).tolist(), strict=True))
        for run in runs[:MAX_SEEDS_WITH_MILESTONES]
    ]


def band(x: np.ndarray, samples: np.ndarray) -> dict[str, Any]:
    """A curve's mean and 95% interval, from runs by points. NaN means that a run has no value."""
    points = [(at, column[np.isfinite(column)]) for at, column in zip(x, samples.T, strict=True)]
    found = [(at, estimate(values), values) for at, values in points if len(values)]
    return {
        "x": np.array([at for at, *_ in found]),
        "mean": np.array([each.mean for _, each, _ in found]),
        "low": np.array([e.mean if e.constant or e.low is None else e.low for _, e, _ in found]),
        "high": np.array([e.mean if e.constant or e.high is None else e.high for _, e, _ in found]),
        "sd": np.array([values.std(ddof=len(values) > 1) for *_, values in found]),
    }


def _spread(x: np.ndarray, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> dict:
    """One run's episodes are no sample of anything fixed, so they get a standard error only."""
    x, counts, sums, squares = (column[counts > 0] for column in (x, counts, sums, squares))
    mean = sums / counts
    deviation = np.sqrt(np.maximum(squares - sums * mean, 0) / np.maximum(counts - 1, 1))
    error = deviation / np.sqrt(counts)
    return {"x": x, "mean": mean, "low": mean - error, "high": mean + error, "sd": deviation}


def learning_curves(right_edges: np.ndarray, runs: np.ndarray) -> dict[str, Any]:
    """From `binned` for each run."""
    counts, returns, lengths, return_squares, length_squares = runs.transpose(1, 0, 2)
    curves = {"cumulative_reward": band(right_edges, returns.cumsum(axis=1))}
    for name, sums, squares in (
        ("return", returns, return_squares),
        ("length", lengths, length_squares),
    ):
        if len(runs) == 1:
            curves[name] = _spread(right_edges, counts[0], sums[0], squares[0])
        else:
            curves[name] = band(right_edges, sums / np.where(counts, counts, np.nan))
    return curves
