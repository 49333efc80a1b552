"""What each seed of a training run leaves behind, and what they say together."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.evaluate.intervals import estimate, estimate_difference
from dynaloop.evaluate.measure import Evaluation
from dynaloop.evaluate.verdict import verdict


@dataclass
class SeedRun:
    """One agent and one seed, filled in as it goes, so that a stop loses nothing."""

    label: str
    index: int
    budget: Budget = field(default_factory=Budget)
    bins: np.ndarray | None = None
    milestones: np.ndarray | None = None
    cut_episodes: int = 0  # by resuming inside them
    settings: dict[str, Any] | None = None
    save: bytes | None = None
    picture: dict[str, Any] | None = None
    imagination: dict[str, Any] | None = None
    exact: dict[str, float] | None = None
    trained: Evaluation | None = None
    untrained: Evaluation | None = None


def _pooled(evaluations: list[Evaluation]) -> dict[str, Any]:
    """Over seeds where there are several, since they differ more than episodes do."""
    means = [evaluation.mean for evaluation in evaluations]
    return asdict(estimate(means if len(means) > 1 else evaluations[0].returns)) | {
        "per_seed": means,
        "episodes": sum(evaluation.samples for evaluation in evaluations),
        "mean_length": np.mean([evaluation.lengths.mean() for evaluation in evaluations]),
        "cut_episodes": sum(evaluation.cut_episodes for evaluation in evaluations),
        "max_episode_steps": evaluations[0].max_episode_steps,
    }


def _measurements(runs: list[SeedRun]) -> dict[str, Any]:
    pairs = [(run.trained, run.untrained) for run in runs if run.trained and run.untrained]
    if not pairs:
        return {"measured_return": None, "untrained_return": None, "verdict": verdict(None)}
    if len(pairs) > 1:
        gain = estimate([trained.mean - untrained.mean for trained, untrained in pairs])
    else:
        gain = estimate_difference(pairs[0][0].returns, pairs[0][1].returns)
    return {
        "measured_return": _pooled([trained for trained, _ in pairs]),
        "untrained_return": _pooled([untrained for _, untrained in pairs]),
        "gain": asdict(gain),
        "verdict": verdict(gain),
    }


def summarise(runs: list[SeedRun]) -> dict[str, Any]:
    """The figures for one agent, over its seeds."""
    totals = np.array([run.bins for run in runs])[:, 1].sum(axis=1)
    summary = {
        "settings": runs[0].settings,
        "seeds": len(runs),
        "budget": asdict(sum((run.budget for run in runs), Budget())),
        **_measurements(runs),
        "cumulative_reward": asdict(estimate(totals)) | {"sd": totals.std()},
    }
    if exact := [run.exact for run in runs if run.exact]:
        summary["exact"] = {key: np.mean([each[key] for each in exact]) for key in exact[0]}
    return summary
