"""What each seed of a training run leaves behind, and what they say together."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.evaluation.intervals import RISK, estimate, over_seeds
from dynaloop.evaluation.measure import Evaluation
from dynaloop.evaluation.trial import gain_over_best
from dynaloop.evaluation.verdict import NOTHING_MEASURED, verdict


@dataclass
class SeedRun:
    """One agent and one seed, filled in as it goes, so that a stop loses nothing."""

    label: str
    index: int
    budget: Budget = field(default_factory=Budget)
    bins: np.ndarray | None = None
    milestones: np.ndarray | None = None
    in_model: bool = False
    cut_episodes: int = 0  # by resuming inside them
    glitches: list[int] = field(default_factory=list)
    violations: int | None = None
    history: int = 0
    video: dict[str, str] | None = None
    settings: dict[str, Any] | None = None
    save: bytes | None = None
    picture: dict[str, Any] | None = None
    imagination: dict[str, Any] | None = None
    exact: dict[str, float] | None = None
    trained: Evaluation | None = None
    untrained: Evaluation | None = None
    rivals: dict[str, Evaluation] = field(default_factory=dict)


def _pooled(evaluations: list[Evaluation], risk: float = RISK) -> dict[str, Any] | None:
    if not evaluations:
        return None
    means = [evaluation.mean for evaluation in evaluations]
    episodes = estimate(np.concatenate([evaluation.returns for evaluation in evaluations]), risk)
    return asdict(over_seeds(episodes, means, risk)) | {
        "per_seed": means,
        "episodes": sum(evaluation.samples for evaluation in evaluations),
        "mean_length": np.mean([evaluation.lengths.mean() for evaluation in evaluations]),
        "cut_episodes": sum(evaluation.cut_episodes for evaluation in evaluations),
        "max_episode_steps": evaluations[0].max_episode_steps,
    }


def _judged(trials: list[tuple[Evaluation, dict[str, Evaluation]]]) -> dict[str, Any]:
    """The verdict of each seed's policy against its rivals."""
    if not trials:
        return {"baseline": None, "baseline_return": None, "verdict": verdict(None)}
    differences = {
        name: [own.returns[: rivals[name].samples] - rivals[name].returns for own, rivals in trials]
        for name in trials[0][1]
        if any(rivals[name].samples == own.samples for own, rivals in trials)  # else it retired
    }
    best, gain = gain_over_best(differences)
    return {
        "baseline": best,
        "baseline_return": _pooled([rivals[best] for _, rivals in trials], RISK / len(differences)),
        "gain": asdict(gain),
        "verdict": verdict(gain),
    }


def _measurements(runs: list[SeedRun]) -> dict[str, Any]:
    trained = [run.trained for run in runs if run.trained]
    cautions = [each.cautions for each in trained if each.cautions]
    share = f"In {len(cautions)} of {len(trained)} seeds, such as this one: " * (len(trained) > 1)
    worst = max(cautions or [[]], key=len)
    found = {
        "cautions": [share * (not n) + text for n, text in enumerate(worst)],
        "measured_return": _pooled(trained),
        "untrained_return": _pooled([run.untrained for run in runs if run.untrained]),
    }
    for name, field_name in (("imagined_return", "imagined"), ("outside_data", "outside_data")):
        values = [getattr(each, field_name) for each in trained]
        found[name] = np.mean(values) if values and None not in values else None
    return found | _judged(
        [(run.trained, run.rivals) for run in runs if run.trained and run.rivals]
    )


def _glitch_caution(runs: list[SeedRun]) -> str:
    steps = [step for run in runs for step in run.glitches]
    seeds = f", in {sum(bool(run.glitches) for run in runs)} of {len(runs)} seeds" * (len(runs) > 1)
    return (
        f"Glitches in the observations were left out of learning: {len(steps):,}{seeds}, the first "
        f"at step {min(steps):,}. Check your sensors."
    )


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
    if runs[0].in_model:
        summary["return_in_model"] = summary["measured_return"]
        summary |= {"measured_return": None, "verdict": verdict(None)}
        summary["cautions"].insert(0, NOTHING_MEASURED)
    if any(run.glitches for run in runs):
        summary["glitches"] = [run.glitches for run in runs]
        summary["cautions"].append(_glitch_caution(runs))
    if runs[0].violations is not None:
        summary["violations"] = sum(run.violations or 0 for run in runs)
    if any(run.history for run in runs):
        summary["history"] = [run.history for run in runs]
    if exact := [run.exact for run in runs if run.exact]:
        summary["exact"] = {key: np.mean([each[key] for each in exact]) for key in exact[0]}
    return summary
