"""Fit a model to logs of a continuous plant."""

import tomllib
from dataclasses import asdict, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import Seed, Settings
from dynaloop.data import checks
from dynaloop.data.log import Layout, Log, read_log
from dynaloop.models.sysid.identify import Identified, identify, sample_time
from dynaloop.models.sysid.model import PlantModel, Signal
from dynaloop.planning.goal import Goal
from dynaloop.planning.pid.reaction import delayed, reactions
from dynaloop.runs.result import Result
from dynaloop.workflows.logs import fitness, polling
from dynaloop.workflows.logs.curves import ensemble_curves, thinned
from dynaloop.workflows.logs.directions import agreement
from dynaloop.workflows.logs.goals import goal_template
from dynaloop.workflows.logs.sources import Logs, Name, Names, document

MIN_STEPS = 50
WARMUP = 20
Seconds = Annotated[float, Field(ge=1e-9, le=1e9)]


class Recipe(Settings):
    """docs/log-models.md explains each setting."""

    logs: Logs
    inputs: Annotated[Names, Field(min_length=1, max_length=12)]
    outputs: Annotated[Names, Field(min_length=1, max_length=12)]
    disturbances: Annotated[Names, Field(max_length=12)] = ()
    time: Name | None = None
    episode: Name | None = None
    dt: Seconds | None = None
    sample_time: Seconds | None = None
    test: Logs = None
    test_inputs: Names | None = None
    test_outputs: Names | None = None
    warmup: Annotated[int, Field(ge=1)] | None = None
    open_loop: bool = False
    seed: Seed = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.time and self.dt:
            raise ValueError("Both time and dt say when a row was taken. Give only one.")
        for role in ("inputs", "outputs"):
            renamed = getattr(self, f"test_{role}")
            if renamed and (self.test is None or len(renamed) != len(getattr(self, role))):
                raise ValueError(
                    f"test_{role} needs a test log, and a name for each of the {role}."
                )
        return self

    @property
    def layout(self) -> Layout:
        return Layout(
            self.inputs + self.disturbances, self.outputs, self.time, self.episode, self.dt
        )


def _require_rows(log: Log, warmup: int, least: int) -> None:
    ages = np.concatenate([np.arange(length) for length in log.lengths])
    usable = int(np.isfinite(log.outputs[ages >= warmup]).sum(axis=0).min())
    if usable < least:
        raise DynaloopError(
            f"{log.episodes[0].source} has too few rows: {len(ages):,} steps of {log.dt:g} s, with "
            f"{usable} readings after a warm-up of {warmup} in each episode. At least {least} are "
            "needed. Log for longer, or lower --warmup or --sample-time."
        )


def _blank_model(recipe: Recipe, log: Log) -> tuple[PlantModel, list[int], list[str]]:
    """A model with no members yet, the drives that moved, and what the checks found."""
    drives, outputs, source = log.inputs, log.outputs, log.episodes[0].source
    moved = np.flatnonzero(np.ptp(drives, axis=0) > 0).tolist()
    still = [
        name
        for name, y in zip(recipe.outputs, outputs.T, strict=True)
        if np.nanmin(y) == np.nanmax(y)
    ]
    if still or not moved or moved[0] >= len(recipe.inputs):
        raise DynaloopError(
            f"{source}, column {(still or recipe.inputs)[0]!r}: it never moved, so nothing can be "
            "learned from it. Check the column, or log again with steps in the input. For a step "
            "test, start logging before the step."
        )
    signals = [Signal.of(recipe.layout.inputs[index], drives[:, index]) for index in moved]
    count = sum(index < len(recipe.inputs) for index in moved)
    blank = PlantModel(
        log.dt,
        tuple(signals[:count]),
        tuple(signals[count:]),
        tuple(map(Signal.of, recipe.outputs, outputs.T)),
        tuple(map(checks.sensor_of, outputs.T)),
    )
    notes = log.notes + checks.input_notes(recipe.layout.inputs, drives)
    for name, sensor, readings in zip(recipe.outputs, blank.sensors, outputs.T, strict=True):
        notes += checks.sensor_notes(name, sensor, readings)
    return blank, moved, notes


def _curves(log: Log, rows: Any, **simulated: np.ndarray) -> dict[str, Any]:
    """Episodes are laid end to end."""
    times = np.arange(log.lengths.sum()) * log.dt
    series = {"time": times[rows], "inputs": log.inputs[rows], "measured": log.outputs[rows]}
    return {name: thinned(values) for name, values in (series | simulated).items()}


def _test(
    recipe: Recipe, found: Identified, raw: Log, moved: list[int]
) -> tuple[np.ndarray, list[str], dict[str, Any]]:
    """The test log's readings less their simulation, notes on it, and its curves."""
    model, warmup = found.model, found.warmup
    layout = replace(
        recipe.layout,
        inputs=(recipe.test_inputs or recipe.inputs) + recipe.disturbances,
        outputs=recipe.test_outputs or recipe.outputs,
        inherited=True,
    )
    read = checks.without_spikes(read_log(recipe.test, layout, raw.units), layout.outputs)
    if read.timed != raw.timed:
        raise DynaloopError(
            f"Only one of {raw.episodes[0].source} and {read.episodes[0].source} has a time "
            "column. Name it with --time, or give the seconds between rows with --dt."
        )
    notes = [f"Test log: {note}" for note in read.notes if note not in raw.notes]
    if read.dt != model.dt:
        notes.append(f"The test log, sampled every {read.dt:g} s, is resampled to {model.dt:g} s.")
    notes += [
        f"{name} moves in the test log or is at another level there, and the model lacks it."
        for index, name in enumerate(layout.inputs)
        if index not in moved and (read.inputs[:, index] != raw.inputs[0, index]).any()
    ]
    log = read.with_inputs(moved).on_grid(model.dt)
    _require_rows(log, warmup, 1)
    data = model.signals(log).cut(found.window)
    simulated, low, high = model.free_run(data, warmup)
    scored = data.record(0, False).ages >= warmup
    curves = _curves(log, slice(None), simulated=simulated, low=low, high=high)
    return (log.outputs - simulated)[scored], notes, curves


def _rmse(residuals: np.ndarray) -> np.ndarray:
    return np.sqrt(np.nanmean(residuals**2, axis=0))


def _candidates(found: Identified, outputs: Names) -> list[dict[str, Any]]:
    return [
        {
            "name": family.name,
            "orders": family.members[0].orders.tolist(),
            "held_out_rmse": dict(
                zip(outputs, (family.errors * found.model.readings.spread).tolist(), strict=True)
            ),
            "members": kept,
        }
        for family, kept in zip(found.families, found.kept, strict=True)
    ]


def check(recipe: Recipe) -> tuple[Log, int]:
    """The log and its warm-up, if it has the columns and enough rows."""
    raw = checks.without_spikes(read_log(recipe.logs, recipe.layout), recipe.outputs)
    warmup = recipe.warmup or int(np.clip(np.quantile(raw.lengths, 0.75) // 4, 1, WARMUP))
    _require_rows(raw, warmup, MIN_STEPS)
    return raw, warmup


def run(recipe: Recipe, progress: Progress) -> Result:
    raw, warmup = check(recipe)
    blank, moved, notes = _blank_model(recipe, raw)
    log = raw.with_inputs(moved)
    inputs, drives = (
        [s.name for s in group] for group in (blank.inputs, blank.inputs + blank.disturbances)
    )
    feedback = checks.feedback(log, len(inputs)) * (not recipe.open_loop)
    notes += fitness.feedback_notes(inputs, recipe.outputs, feedback)
    problems = []
    if tied := checks.tied_inputs(drives, log.inputs):
        problems.append(f"{' and '.join(tied)} only ever move together. Log them moving apart.")

    dt = recipe.sample_time or sample_time(blank, log)
    if dt != raw.dt:
        notes.append(f"The model steps every {dt:g} s. Choose another step with --sample-time.")
    log = log.on_grid(dt)
    _require_rows(log, warmup, MIN_STEPS)
    # Under feedback an input follows its row's reading, and must not be taken for its cause.
    least_delay = 0.0 if feedback.any() else -1.0
    seed = derive_seed(recipe.seed, "fit")
    found = identify(replace(blank, dt=dt), log, warmup, least_delay, seed, progress)
    model = found.model
    missed = np.where(found.scored[:, None], log.outputs[found.rows] - found.held_out, np.nan)
    held_out = _rmse(missed[found.scored])
    horizon = found.window // 2 if found.window else max(int(log.lengths.max()), MIN_STEPS)
    effects, responses = reactions(model, horizon)
    if found.window:
        notes.append(
            "The plant is unstable: without feedback it runs away. So its simulation starts "
            f"again from the readings every {found.window * dt:.3g} s."
        )
    problems += fitness.simulation_problems(model, held_out, "held-out time")
    problems += fitness.sign_problems(model, effects, feedback)
    typical = np.median(responses[:, : len(inputs)], axis=0)
    seconds = polling.logged_late(raw.with_inputs(moved), log, found.rows, missed, typical)
    late = dict(zip(inputs, seconds, strict=True))
    notes += polling.polling_notes(late)

    slowest = max(each.seconds for row in effects for each in row)
    responses = responses[:, :, : int(6 * slowest / dt) + 10]
    details = {
        "held_out": _curves(log, found.rows, simulated=found.held_out),
        "responses": {"time": thinned(np.arange(responses.shape[2]) * dt)}
        | ensemble_curves(responses),
    }
    errors = {"held_out_rmse": held_out, "noise": fitness.noise_of(model)}
    if recipe.test is not None:
        residuals, test_notes, details["test"] = _test(recipe, found, raw, moved)
        errors["test_rmse"] = _rmse(residuals)
        differences = fitness.condition_notes(model, held_out, residuals)
        poor = fitness.simulation_problems(model, errors["test_rmse"], "the test log")
        notes += test_notes + differences
        problems += poor and (differences or poor)

    goal = goal_template(model, delayed(effects, np.array(seconds)))
    problems = problems or agreement(model, Goal.checked(tomllib.loads(goal))).problems
    summary = {
        "fit_to_plan_on": not problems,
        "problems": problems,
        "notes": notes,
        "model": found.chosen[0].name,
        **{
            key: dict(zip(recipe.outputs, values.tolist(), strict=True))
            for key, values in errors.items()
        },
        "candidates": _candidates(found, recipe.outputs),
        "effects": {
            drive: dict(zip(recipe.outputs, map(asdict, row), strict=True))
            for drive, row in zip(drives, effects, strict=True)
        },
        "logged_late": late,
        "dt": dt,
        "warmup": found.warmup,
        "episodes": len(raw.episodes),
        "steps_searched": len(found.rows),
        "budget": asdict(Budget(real=int(raw.lengths.sum()))),
    }
    stored = document(
        "continuous",
        summary=summary,
        layout=asdict(recipe.layout),
        units=raw.units,
        model=model.to_dict(),
    )
    return Result(summary, details, {"model.json": stored, "goal.toml": goal.encode()})
