"""Judge logs of real trials of the old and the new controller."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Settings
from dynaloop.data.checks import without_spikes
from dynaloop.data.log import Episode, Layout, read_log
from dynaloop.evaluation.intervals import Estimate, welch
from dynaloop.evaluation.verdict import verdict
from dynaloop.planning.goal import Goal, travel
from dynaloop.planning.pid.controller import Controller
from dynaloop.runs.result import Result
from dynaloop.workflows.logs.curves import thinned
from dynaloop.workflows.logs.sources import Logs, Source, opened

ROLES = {"old": "baseline", "new": "improved"}
LEAST_SHARE = 0.1  # of the cost: the least difference that two single trials can show
LEAST_COVERED = 0.95  # of the goal's duration
MAX_MISMATCH = 0.05  # of an input's range
MAX_TRIALS_DRAWN = 5


class Recipe(Settings):
    """Each file, sheet or episode of `old` and `new` is one trial of the goal's schedule."""

    policy: Source
    old: Logs
    new: Logs


@dataclass(frozen=True, eq=False)
class Trial:
    """Rows on the controller's clock, with the goal's signals in the goal's order."""

    source: str
    readings: np.ndarray
    inputs: np.ndarray
    disturbances: np.ndarray

    def first(self, steps: int) -> "Trial":
        return Trial(
            self.source, self.readings[:steps], self.inputs[:steps], self.disturbances[:steps]
        )


def _trial(episode: Episode, goal: Goal, dt: float) -> Trial:
    rows = np.arange(len(episode.times))
    known = np.isfinite(episode.outputs)
    if len(rows) * dt < LEAST_COVERED * goal.duration or not known.any(axis=0).all():
        raise DynaloopError(
            f"{episode.source} has a run of only {len(rows) * dt:g} s without a gap, and a trial "
            f"of this goal takes {goal.duration:g} s. Give whole trials, from their first row."
        )
    filled = [
        np.interp(rows, rows[k], y[k]) for y, k in zip(episode.outputs.T, known.T, strict=True)
    ]
    return Trial(
        episode.source, np.column_stack(filled), *np.hsplit(episode.inputs, [len(goal.inputs)])
    )


def _mismatch(trial: Trial, controller: Controller, goal: Goal) -> float:
    """How far the logged inputs are from what this controller does with the logged readings."""
    readings = np.hstack([trial.readings, trial.disturbances])[:, controller.wiring(goal)]
    replayed = controller.replay(
        readings, goal.set_points(np.arange(len(readings)) * controller.dt)
    )
    spans = [wish.max - wish.min for wish in goal.inputs.values()]
    return float(np.max(np.abs(replayed - trial.inputs).mean(axis=0) / spans))


def _identity_notes(
    trials: dict[str, list[Trial]], controllers: dict[str, Controller], goal: Goal
) -> list[str]:
    notes = []
    for role, other in (("old", "new"), ("new", "old")):
        for trial in trials[role]:
            own, rival = (_mismatch(trial, controllers[each], goal) for each in (role, other))
            if rival < min(0.2 * own, MAX_MISMATCH):
                notes.append(
                    f"{trial.source} is given as {role}, but its inputs are those of the "
                    f"{other} controller."
                )
            elif own > MAX_MISMATCH:
                notes.append(
                    f"The inputs in {trial.source} are not what the {role} controller gives "
                    "for its readings and the goal's set points. What was imagined does not "
                    "describe it."
                )
    return notes[:10]


def _wobble(trial: Trial, goal: Goal, errors: np.ndarray, dt: float) -> float:
    """How much the cost could change if every reading were off by the model's held-out error."""
    set_points = goal.set_points(np.arange(len(trial.readings)) * dt)
    away = np.zeros_like(trial.readings)
    tracked = [list(goal.outputs).index(name) for name in goal.tracked]
    away[:, tracked] = np.where(trial.readings[:, tracked] >= set_points, 1, -1)
    shifted, actual = (
        goal.cost(trial.readings + k * away * errors, trial.inputs, dt) for k in (1, 0)
    )
    return abs(float(shifted - actual))


def _head_start(
    trials: dict[str, list[Trial]], goal: Goal, errors: np.ndarray, winner: str
) -> list[str]:
    """A trial that starts nearer its set point is cheaper whatever controls it."""
    notes = []
    for name, target in zip(goal.tracked, goal.set_points(np.zeros(1))[0], strict=True):
        index = list(goal.outputs).index(name)
        gaps = {
            role: np.mean([abs(t.readings[0, index] - target) for t in each])
            for role, each in trials.items()
        }
        lead = max(gaps.values()) - gaps[winner]
        if lead > max(0.5 * goal.outputs[name].tolerance, 3 * errors[index]):
            notes.append(
                f"The {winner} controller's trials start with {name} {lead:.2g} nearer its set "
                "point, which may explain the difference. Start both from the same state."
            )
    return notes


def run(recipe: Recipe, progress: Progress) -> Result:
    with opened(recipe.policy, "policy.json", "improve") as stored:
        imagined = {role: stored["summary"][name] for role, name in ROLES.items()}
        controllers = {
            role: Controller.checked(each["controller"]) for role, each in imagined.items()
        }
        goal, units = Goal.checked(stored["summary"]["goal"]), stored["units"]
        layout = replace(
            Layout(**stored["layout"]), inputs=[*goal.inputs, *goal.disturbances], inherited=True
        )
        errors = np.array([stored["error"][name] for name in goal.outputs])
    dt, notes, trials = controllers["new"].dt, list[str](), {}
    for role in ROLES:
        log = without_spikes(read_log(getattr(recipe, role), layout, units), layout.outputs)
        trials[role] = [_trial(episode, goal, dt) for episode in log.on_grid(dt).episodes]
        notes += [note for note in log.notes if note not in notes]
    steps = min(
        round(goal.duration / dt), *(len(t.inputs) for each in trials.values() for t in each)
    )
    trials = {role: [trial.first(steps) for trial in each] for role, each in trials.items()}
    costs = {
        role: np.array([goal.cost(trial.readings, trial.inputs, dt) for trial in each])
        for role, each in trials.items()
    }
    saving = welch(costs["old"], costs["new"])
    # Copies of one log, or a noiseless simulator, show no spread, which is no proof of having none.
    if saving.low is None or saving.constant:
        saving = replace(saving, low=None, high=None)
        wobble = sum(_wobble(each[0], goal, errors, dt) for each in trials.values())
        threshold = max(wobble, LEAST_SHARE * min(each.mean() for each in costs.values()))
        word = verdict(Estimate(saving.mean, saving.mean - threshold, saving.mean + threshold, 2))
    else:
        threshold, word = None, verdict(saving)
    if word != "cannot tell" and (
        unfair := _head_start(trials, goal, errors, "new" if word == "better" else "old")
    ):
        word, notes = "cannot tell", unfair + notes

    summary: dict[str, Any] = {"verdict": word, "saving": asdict(saving), "threshold": threshold}
    for role, each in trials.items():
        moved = np.mean([travel(trial.inputs) for trial in each], axis=0)
        summary[role] = {
            "measured_costs": costs[role].tolist(),
            "measured_cost": float(costs[role].mean()),
            "imagined_cost": imagined[role]["imagined_cost"],
            "measured_travel": dict(zip(goal.inputs, moved.tolist(), strict=True)),
            "imagined_travel": imagined[role]["travel"],
        }
    notes += [
        f"{name} travels {moved / before:.2g} times as far as before; the goal allows "
        f"{goal.max_travel:g}."
        for name, moved in summary["new"]["measured_travel"].items()
        if moved > goal.max_travel * (before := summary["old"]["measured_travel"][name]) > 0
    ]
    summary["notes"] = notes + _identity_notes(trials, controllers, goal)
    summary["goal"] = goal.model_dump(mode="json", exclude_none=True)
    summary["budget"] = asdict(Budget(evaluation=steps * sum(map(len, trials.values()))))
    times = np.arange(steps) * dt
    details = {"time": thinned(times), "set_points": thinned(goal.set_points(times))}
    for role, each in trials.items():
        details[role] = [
            thinned(np.hstack([t.readings, t.inputs])) for t in each[:MAX_TRIALS_DRAWN]
        ]
    return Result(summary, details)
