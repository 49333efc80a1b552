"""Improve a controller in a model that was fitted to logs."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import Seed, Settings
from dynaloop.data.goal_file import GoalFile
from dynaloop.evaluation.verdict import verdict
from dynaloop.models.diagnostics import coverage
from dynaloop.planning.goal import Goal
from dynaloop.planning.pid.closed_loop import ClosedLoop, Imagined
from dynaloop.planning.pid.controller import Controller
from dynaloop.planning.pid.margins import Margins
from dynaloop.planning.pid.search import margin_shortfall, pid_controller, tune
from dynaloop.runs.result import Result
from dynaloop.workflows.logs.curves import ensemble_curves, thinned
from dynaloop.workflows.logs.directions import agreement
from dynaloop.workflows.logs.fitted import FittedModel
from dynaloop.workflows.logs.goals import check_reach, read_goal
from dynaloop.workflows.logs.sources import Source, document, name_of, opened

MAX_SHARE_OUTSIDE = 0.2


class Recipe(Settings):
    """`anyway` goes on with a model that is not fit to plan on."""

    model: Source
    goal: Source
    anyway: bool = False
    seed: Seed = 0


class Problem(NamedTuple):
    """`carried` passes from the model's file to the policy's."""

    model: FittedModel
    file: GoalFile
    goal: Goal
    problems: list[str]
    real_steps: int
    carried: dict[str, Any]


def _baseline(file: GoalFile, simulation: ClosedLoop) -> Controller:
    goal = simulation.goal
    if not isinstance(goal.baseline, str):
        return pid_controller(simulation, goal.baseline)
    with opened(goal.baseline, "policy.json", "improve") as stored:
        earlier = Controller.checked(stored["controller"])
    same = (
        earlier.dt == simulation.model.dt
        and [each.name for each in earlier.actuators] == list(goal.inputs)
        and [earlier.readings[index].name for index in earlier.tracked] == goal.tracked
        and {each.name for each in earlier.readings} <= {*goal.outputs, *goal.disturbances}
    )
    if not same:
        problem = (
            "That controller has other signals or another sample time. Give its gains instead."
        )
        raise file.error(("baseline",), problem)
    return earlier


def _figures(
    simulation: ClosedLoop, controller: Controller, imagined: Imagined, margins: Margins
) -> dict[str, Any]:
    goal, model = simulation.goal, simulation.model
    runs = np.concatenate(imagined.runs, axis=-1)
    # Noise alone takes a reading past the edge of the data, which is no extrapolation.
    slack = np.append(3 * model.reading_noise, np.zeros(len(model.inputs)))
    covered = [
        coverage(each.name, np.array([each.low - room, each.high + room]), runs[..., index])
        for index, (each, room) in enumerate(zip(model.outputs + model.inputs, slack, strict=True))
    ]
    return {
        "imagined_cost": float(imagined.costs.mean()),
        "imagined_cost_range": [float(imagined.costs.min()), float(imagined.costs.max())],
        "margins": asdict(margins),
        "travel": dict(zip(goal.inputs, imagined.travel.tolist(), strict=True)),
        "offset": dict(zip(goal.tracked, simulation.offsets(controller).tolist(), strict=True)),
        "beyond_limits": dict(zip(goal.outputs, imagined.beyond_limits.tolist(), strict=True)),
        "time_outside_data": {each.name: each.share_outside for each in covered},
        "controller": controller.model_dump(by_alias=True),
    }


def _warnings(
    simulation: ClosedLoop, old: dict[str, Any], new: dict[str, Any], allowed: np.ndarray
) -> list[str]:
    warnings = [
        f"{name} travels {moved:.3g}, over the {most:.3g} that max_travel allows."
        for (name, moved), most in zip(new["travel"].items(), allowed, strict=True)
        if moved > most
    ]
    warnings += [
        f"After a load, {name} is still {offset:.2g} from its set point."
        for (name, offset), most in zip(
            new["offset"].items(), simulation.offsets_allowed, strict=True
        )
        if offset > 1.5 * most
    ]
    warnings += [
        f"{name} passes its limits by up to {beyond:.2g}."
        for name, beyond in new["beyond_limits"].items()
        if beyond > 0.1 * simulation.goal.outputs[name].tolerance
    ]
    warnings += [
        f"{name} is outside the logged range {share:.0%} of the time, where the model is a guess."
        for name, share in new["time_outside_data"].items()
        if share > MAX_SHARE_OUTSIDE
    ]
    if margin_shortfall(Margins(**old["margins"]), simulation.goal):
        state = "misses the goal's margins" if old["margins"]["stable"] else "is unstable"
        warnings.append(f"The baseline {state} on at least one plausible model.")
    elif new["imagined_cost"] >= old["imagined_cost"]:
        warnings.append(
            "No controller was found that beats the baseline. Keep it, or relax the goal."
        )
    return warnings


def check(recipe: Recipe) -> Problem:
    """Read the model and the goal, and refuse what does not fit together."""
    with opened(recipe.model, "model.json", "fit") as stored:
        model, fitted = FittedModel.from_document(stored), stored["summary"]
        carried = {
            "layout": stored["layout"],
            "units": stored["units"],
            "model": stored["model"],
            "error": fitted["held_out_rmse"],
        }
        problems, real = fitted["problems"], fitted["budget"]["real"]
    if problems and not recipe.anyway:
        raise DynaloopError(
            f"{name_of(recipe.model)} is not fit to plan on. {problems[0]} "
            "To go on regardless, give --anyway."
        )
    file = GoalFile(recipe.goal)
    return Problem(model, file, read_goal(file, model, model.reactions), problems, real, carried)


def run(recipe: Recipe, progress: Progress) -> Result:
    model, file, goal, problems, real, carried = check(recipe)
    agreed = agreement(model, goal)
    if agreed.problems:
        raise file.error(("outputs", goal.tracked[0], "set_points"), agreed.problems[0])
    model = replace(model, members=agreed.members)
    rng = np.random.default_rng(derive_seed(recipe.seed, "improve"))
    late = [
        found if wish.logged_late is None else wish.logged_late
        for wish, found in zip(goal.inputs.values(), model.logged_late, strict=True)
    ]
    simulation = ClosedLoop(model, goal, model.reactions, np.array(late), rng)
    check_reach(file, simulation)
    baseline = _baseline(file, simulation)
    moved = simulation.imagine(baseline).travel
    # A fixed input, or a loop that has run away, says nothing about reasonable travel.
    allowed = np.where(
        (moved > 0) & simulation.margins(baseline).stable, goal.max_travel * moved, np.inf
    )
    controllers = {
        "baseline": baseline,
        "improved": tune(simulation, allowed, rng, progress),
    }
    margins = {name: simulation.margins(each) for name, each in controllers.items()}
    if margin_shortfall(margins["improved"], goal):
        raise file.error(
            ("phase_margin",),
            f"No controller was found that holds {goal.phase_margin:g} degrees, a gain "
            f"margin of {goal.gain_margin:g} and a peak sensitivity of "
            f"{goal.sensitivity_limit:.3g} on every plausible model. Relax them, check which "
            "output each input controls, or fit to more data.",
        )
    simulation.redraw_noise(rng)  # the search has fitted itself to the noise that it saw
    imagined = {name: simulation.imagine(each) for name, each in controllers.items()}
    figures = {
        name: _figures(simulation, controllers[name], imagined[name], margins[name])
        for name in controllers
    }
    doubts = [f"The model is not fit to plan on. {problem}" for problem in problems]
    summary = {
        "verdict": verdict(None),
        **figures,
        "warnings": doubts
        + agreed.warnings
        + _warnings(simulation, figures["baseline"], figures["improved"], allowed),
        "goal": goal.model_dump(mode="json", exclude_none=True),
        "extra_delay": dict(zip(goal.inputs, simulation.extra_delays.tolist(), strict=True)),
        "members": len(model.members),
        "budget": asdict(Budget(real=real, imagined=simulation.steps_taken)),
    }
    details = {name: ensemble_curves(np.dstack(each.runs)) for name, each in imagined.items()}
    times = np.arange(simulation.steps) * model.dt
    details |= {"time": thinned(times), "set_points": thinned(goal.set_points(times))}  # type: ignore[dict-item]
    policy = document(
        "continuous", controller=figures["improved"]["controller"], summary=summary, **carried
    )
    return Result(summary, details, {"policy.json": policy})
