"""Judge logged episodes of the old and the new discrete policy."""

from dataclasses import asdict
from typing import Any

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Settings
from dynaloop.data.decisions import ENDED, DecisionLayout, Steps, read_decisions
from dynaloop.evaluation.intervals import estimate, estimate_difference
from dynaloop.evaluation.verdict import verdict
from dynaloop.runs.result import Result
from dynaloop.workflows.logs.choices import DiscreteGoal
from dynaloop.workflows.logs.sources import Logs, Source, opened

ROLES = {"old": "baseline", "new": "improved"}


class Recipe(Settings):
    """Each episode of `old` and `new` is one trial."""

    policy: Source
    old: Logs
    new: Logs


def _ages(steps: Steps) -> np.ndarray:
    return np.arange(len(steps.state)) - steps.firsts[steps.episode]


def run(recipe: Recipe, progress: Progress) -> Result:
    with opened(recipe.policy, "policy.json", "improve") as stored:
        layout, goal = (
            DecisionLayout(**stored["layout"]),
            DiscreteGoal.checked(stored["summary"]["goal"]),
        )
        imagined = {role: stored["summary"][name]["held_out_value"] for role, name in ROLES.items()}
    trials = {
        role: goal.rewarded(read_decisions(getattr(recipe, role), layout), layout) for role in ROLES
    }
    # An episode that was logged for longer would gather more reward, whatever its policy.
    cut = np.concatenate(
        [_ages(s)[s.lasts][s.next_state[s.lasts] != ENDED] + 1 for s in trials.values()]
    )
    horizon = cut.min() if len(cut) else np.inf
    returns = {
        role: np.add.reduceat(s.reward * goal.gamma ** _ages(s) * (_ages(s) < horizon), s.firsts)
        for role, s in trials.items()
    }
    gain = estimate_difference(returns["new"], returns["old"])
    notes = [f"Some episodes were cut, so all are scored on their first {horizon} steps."] * bool(
        len(cut)
    )
    summary: dict[str, Any] = {"verdict": verdict(gain), "gain": asdict(gain), "notes": notes}
    for role, each in returns.items():
        summary[role] = {"measured_value": asdict(estimate(each)), "imagined_value": imagined[role]}
    summary["budget"] = asdict(Budget(evaluation=sum(len(s.state) for s in trials.values())))
    return Result(summary)
