"""The cart experiment: one configuration of the control engine's parts."""

import csv
import io
import math
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dynaloop.core.budget import Budget
from dynaloop.core.protocols import Progress, no_progress
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import Seed
from dynaloop.core.store import to_json
from dynaloop.data.transitions import Transitions
from dynaloop.models.cost import QuadraticCost
from dynaloop.models.diagnostics import Names
from dynaloop.models.rollout import Metered, Trajectories, collect
from dynaloop.planning.policy_search import Descent, PolicyCost
from dynaloop.planning.tanh_linear import TanhLinear
from dynaloop.runs.result import Result
from dynaloop.workflows.cart.rehearsal import Rehearsal, Task, run_rehearsal
from dynaloop.worlds import cart

AMPLITUDES = {"broad": 2.0, "gentle": 0.02}
NAMES = Names(("position", "velocity"), ("force",))
FILE_FORMAT = 1
MAX_STEPS = 500_000_000
MAX_BATCH_STEPS = 2_000_000  # held in memory at once
MAX_SURFACE_STEPS = 5_000_000

Positive = Annotated[float, Field(ge=1e-9, le=1e9)]
NotNegative = Annotated[float, Field(ge=0, le=1e9)]
Number = Annotated[float, Field(ge=-1e9, le=1e9)]
Pair = tuple[Number, Number]
Starts = Annotated[tuple[Pair, ...], Field(min_length=1, max_length=100)]


class Recipe(Descent):
    """Every number of the experiment. docs/cart.md explains each."""

    dt: Positive = cart.Cart.dt
    mass: Positive = cart.Cart.mass
    linear_drag: Number = cart.Cart.linear_drag
    quadratic_drag: Number = cart.Cart.quadratic_drag

    collection: Literal["broad", "gentle"] = "broad"
    amplitude: NotNegative | None = None
    episodes: Annotated[int, Field(ge=1, le=1000)] = 8
    episode_steps: Annotated[int, Field(ge=1, le=1000)] = 12
    start_radius: NotNegative = 1.0
    start_angle: Number = math.pi / 4
    force_frequency: Number = 0.9
    force_phase: Number = 1.7
    resolution: NotNegative = 0.0

    force_limit: Positive = cart.FORCE_LIMIT
    initial_weights: Pair = (0.0, 0.0)
    position_weight: NotNegative = cart.POSITION_WEIGHT
    velocity_weight: NotNegative = cart.VELOCITY_WEIGHT
    effort_weight: NotNegative = cart.EFFORT_WEIGHT
    training_starts: Starts = ((-1.0, 0.0), (1.0, 0.0), (-0.5, 0.5), (0.5, -0.5))

    development_starts: Starts = ((1.5, 0.0), (-0.8, -0.6))
    evaluation_steps: Annotated[int, Field(ge=1, le=2000)] = 20
    fresh_starts: Annotated[int, Field(ge=0, le=100_000)] = 0
    fresh_range: tuple[Positive, Positive] = cart.START_RANGE
    seed: Seed = 0
    surface_points: Annotated[int, Field(ge=2, le=201)] = 41

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if 4 * len(self.training_starts) * self.horizon * self.updates > MAX_STEPS:
            raise ValueError(
                f"Each learner would take over {MAX_STEPS:,} steps. Lower horizon or updates."
            )
        if self.fresh_starts * self.evaluation_steps > MAX_BATCH_STEPS:
            raise ValueError(
                f"fresh_starts × evaluation_steps is over {MAX_BATCH_STEPS:,}. Lower one of them."
            )
        if self.fresh_starts == 1:
            raise ValueError("One fresh start gives no interval. Set fresh_starts to 0, or over 1.")
        return self

    @property
    def plant(self) -> cart.Cart:
        return cart.Cart(self.dt, self.mass, self.linear_drag, self.quadratic_drag)


def collect_data(recipe: Recipe, plant: Metered) -> Transitions:
    episode, step = np.arange(recipe.episodes), np.arange(recipe.episode_steps)
    angles = recipe.start_angle * episode
    starts = recipe.start_radius * np.column_stack([np.cos(angles), np.sin(angles)])
    amplitude = AMPLITUDES[recipe.collection] if recipe.amplitude is None else recipe.amplitude
    phases = recipe.force_frequency * step + recipe.force_phase * episode[:, None]
    return collect(plant, starts, amplitude * np.sin(phases)[..., None]).rounded(recipe.resolution)


def task_of(recipe: Recipe) -> Task:
    fresh = None
    if recipe.fresh_starts:
        generator = np.random.default_rng(derive_seed(recipe.seed, "fresh starts"))
        fresh = generator.uniform(-1, 1, (recipe.fresh_starts, 2)) * recipe.fresh_range
    effort = recipe.effort_weight / recipe.force_limit**2
    return Task(
        QuadraticCost([recipe.position_weight, recipe.velocity_weight], [effort]),
        TanhLinear(recipe.force_limit, np.array(recipe.initial_weights)[:, None]),
        np.array(recipe.training_starts),
        np.array(recipe.development_starts),
        fresh,
        recipe.evaluation_steps,
        NAMES,
    )


def rehearse_on_cart(
    recipe: Recipe, progress: Progress = no_progress
) -> tuple[Transitions, Rehearsal]:
    """The experiment itself, without the curves and surfaces that a report draws."""
    collecting = Metered(recipe.plant)
    data = collect_data(recipe, collecting)
    rehearsal = run_rehearsal(recipe.plant, data, task_of(recipe), recipe, progress)
    rehearsal.budget["imagined"].real = collecting.steps
    return data, rehearsal


def summarise(rehearsal: Rehearsal) -> dict[str, Any]:
    policies = {
        name: {
            "weights": outcome.weights.ravel().tolist(),
            "imagined_cost": outcome.imagined_cost,
            "measured_cost": outcome.measured_cost,
            "fresh_cost": outcome.fresh_cost,
        }
        for name, outcome in rehearsal.policies.items()
    }
    return {
        "budget": {name: asdict(spent) for name, spent in rehearsal.budget.items()},
        "diagnostics": asdict(rehearsal.diagnostics),
        "policies": policies,
        **asdict(rehearsal.judgement),
    }


def _costs(objective: PolicyCost, weights: np.ndarray) -> list[float | None]:
    """For display, so a diverged rollout is a gap and not an error."""
    batches = -(-len(weights) * len(objective.starts) * objective.horizon // MAX_BATCH_STEPS)
    parts = np.array_split(weights.reshape(-1, 2, 1), min(batches, len(weights)))
    with np.errstate(all="ignore"):
        costs = np.concatenate([objective(part) for part in parts])
    return [cost if math.isfinite(cost) else None for cost in costs.tolist()]


def _landscape(recipe: Recipe, rehearsal: Rehearsal) -> dict[str, Any]:
    """The training objective along both learners' paths and over all weights, in both worlds."""
    task = task_of(recipe)
    meters = {"imagined": Metered(rehearsal.model), "true": Metered(recipe.plant)}
    objectives = {
        world: PolicyCost(meter, task.policy, task.cost, task.training_starts, recipe.horizon)
        for world, meter in meters.items()
    }
    curves = {}
    for name in ("imagined", "simulator"):
        path = rehearsal.policies[name].path
        costs = {world: _costs(objective, path) for world, objective in objectives.items()}
        curves[name] = {"weights": path[..., 0].tolist(), **costs}
    affordable = math.isqrt(MAX_SURFACE_STEPS // (recipe.horizon * len(task.training_starts)))
    points = max(2, min(recipe.surface_points, affordable))
    axis = np.linspace(-recipe.weight_limit, recipe.weight_limit, points)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    surfaces: dict[str, Any] = {"axis": axis.tolist()}
    for world, objective in objectives.items():
        flat = _costs(objective, grid)
        surfaces[world] = [flat[row : row + points] for row in range(0, len(flat), points)]
    rehearsal.budget["display"] += Budget(
        imagined=meters["imagined"].steps, evaluation=meters["true"].steps
    )
    return {"curves": curves, "surfaces": surfaces}


def _by_start(paths: Trajectories, starts: Starts) -> list[dict[str, list[float]]]:
    return [
        {
            "position": [position, *paths.states[:, index, 0].tolist()],
            "velocity": [velocity, *paths.states[:, index, 1].tolist()],
            "force": paths.actions[:, index, 0].tolist(),
        }
        for index, (position, velocity) in enumerate(starts)
    ]


def _csv(header: str, rows: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([header.split(), *rows])
    return text.getvalue().encode()


def _files(summary: dict[str, Any], details: dict[str, Any], dt: float) -> dict[str, bytes]:
    documents = {"policies": summary["policies"], "counts": summary["budget"]}
    documents |= {name: details[name] for name in ("transitions", "model", "trajectories")}
    files = {
        f"{name}.json": to_json({"format": FILE_FORMAT, name: content}).encode()
        for name, content in documents.items()
    }
    steps = zip(*details["transitions"].values(), strict=True)
    files["transitions.csv"] = _csv(
        "episode position velocity force next_position next_velocity",
        ([episode, *state, *action, *after] for state, action, after, episode in steps),
    )
    files["trajectories.csv"] = _csv(
        "policy source start step time position velocity force",
        (
            [policy, source, start, step, round(step * dt, 12), *values]
            for policy, sources in details["trajectories"].items()
            for source, paths in sources.items()
            for start, path in enumerate(paths)
            for step, values in enumerate(
                zip(path["position"], path["velocity"], [*path["force"], ""], strict=True)
            )
        ),
    )
    return files


def run(recipe: Recipe, progress: Progress) -> Result:
    data, rehearsal = rehearse_on_cart(recipe, progress)
    details = {
        "transitions": data.to_dict(),
        "model": {
            "rows": [*NAMES.states, *NAMES.actions, "constant"],
            "columns": [f"change in {name}" for name in NAMES.states],
            "coefficients": rehearsal.model.coefficients.tolist(),
            "standard_errors": rehearsal.model.standard_errors.tolist(),
        },
        "trajectories": {
            name: {
                "imagined": _by_start(outcome.imagined, recipe.development_starts),
                "measured": _by_start(outcome.measured, recipe.development_starts),
            }
            for name, outcome in rehearsal.policies.items()
        },
        **_landscape(recipe, rehearsal),
    }
    summary = summarise(rehearsal)
    return Result(summary, details, _files(summary, details, recipe.dt))
