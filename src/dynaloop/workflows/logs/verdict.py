"""Judge logs of real trials of the old and the new controller."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Settings
from dynaloop.data.checks import without_spikes
from dynaloop.data.log import Layout, read_log
from dynaloop.evaluation.verdict import verdict
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import Goal, travel
from dynaloop.planning.pid.controller import Controller
from dynaloop.runs.result import Result
from dynaloop.workflows.logs.curves import thinned
from dynaloop.workflows.logs.saving import costs, saving
from dynaloop.workflows.logs.sources import Logs, Source, opened
from dynaloop.workflows.logs.trials import Trial, common_steps, identity_notes

ROLES = {"old": "baseline", "new": "improved"}
MAX_TRIALS_DRAWN = 5


class Recipe(Settings):
    """Each file, sheet or episode of `old` and `new` is one trial of the goal's schedule."""

    policy: Source
    old: Logs
    new: Logs


def _unequal_conditions(
    trials: dict[str, list[Trial]], goal: Goal, errors: dict[str, float]
) -> list[str]:
    """For a policy's file that holds no model to allow for them."""
    old, new = (np.mean([t.readings[0] for t in each], axis=0) for each in trials.values())
    names = [
        name
        for (name, wish), gap in zip(goal.outputs.items(), np.abs(old - new), strict=True)
        if gap > max(0.5 * wish.tolerance, 3 * errors[name])
    ]
    old, new = (np.mean([t.disturbances for t in each], axis=0) for each in trials.values())
    apart = np.abs(old - new).mean(axis=0) > 0.1 * old.std(axis=0)
    names += [name for name, differs in zip(goal.disturbances, apart, strict=True) if differs]
    return [
        f"The old and the new trials met different values of {name}. Run `dynaloop improve` "
        "again: its result then holds the model, which allows for that."
        for name in names
    ]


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
        errors = {name: stored["error"][name] for name in goal.outputs}
        model = PlantModel.from_dict(stored["model"]) if "model" in stored else None
    dt, notes, episodes = controllers["new"].dt, list[str](), {}
    for role in ROLES:
        raw = read_log(getattr(recipe, role), layout, units)
        log = without_spikes(raw, layout.outputs)
        episodes[role] = [*zip(raw.on_grid(dt).episodes, log.on_grid(dt).episodes, strict=True)]
        notes += [note for note in log.notes if note not in notes]
    steps = common_steps([checked for each in episodes.values() for _, checked in each], goal, dt)
    trials = {
        role: [Trial.of(*pair, goal, steps) for pair in each] for role, each in episodes.items()
    }
    unfair = identity_notes(trials, controllers, goal)
    if model is None:
        unfair += _unequal_conditions(trials, goal, errors)
    spent = costs(trials, controllers, goal, None if unfair else model)
    saved, repeated = saving(spent["old"], spent["new"])
    summary: dict[str, Any] = {
        "verdict": "cannot tell" if unfair else verdict(saved),
        "saving": asdict(saved if repeated else replace(saved, low=None, high=None)),
        "threshold": None if repeated else (saved.high or 0) - saved.mean,
    }
    for role, each in trials.items():
        moved = np.mean([travel(trial.inputs) for trial in each], axis=0)
        measured = spent[role].measured.sum(axis=1)
        summary[role] = {
            "measured_costs": measured.tolist(),
            "measured_cost": float(measured.mean()),
            "allowance": float(spent[role].allowances.mean()),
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
    summary["notes"] = unfair + notes
    summary["goal"] = goal.model_dump(mode="json", exclude_none=True)
    summary["budget"] = asdict(Budget(evaluation=steps * sum(map(len, trials.values()))))
    times = np.arange(steps) * dt
    details = {"time": thinned(times), "set_points": thinned(goal.set_points(times))}
    for role, each in trials.items():
        details[role] = [
            thinned(np.hstack([t.readings, t.inputs])) for t in each[:MAX_TRIALS_DRAWN]
        ]
    return Result(summary, details)
