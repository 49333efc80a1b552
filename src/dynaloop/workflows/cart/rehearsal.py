"""Improve a policy in a fitted model and in the simulator, then measure both in the simulator."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress, no_progress
from dynaloop.core.settings import whole_number
from dynaloop.data.transitions import Transitions, finite_array
from dynaloop.evaluation.paired import Judgement, judge_chosen_starts, judge_fresh_starts
from dynaloop.evaluation.verdict import Verdict
from dynaloop.models.affine import AffineModel
from dynaloop.models.cost import Cost
from dynaloop.models.diagnostics import Diagnostics, Names, diagnose
from dynaloop.models.rollout import Dynamics, Metered, Trajectories, diverged, guarded
from dynaloop.planning.policy_search import Descent, PolicyCost, improve
from dynaloop.planning.tanh_linear import TanhLinear


@dataclass(frozen=True, eq=False)
class Task:
    """What both learners and the evaluation share."""

    cost: Cost
    policy: TanhLinear
    training_starts: np.ndarray
    development_starts: np.ndarray
    fresh_starts: np.ndarray | None
    evaluation_steps: int
    names: Names


@dataclass(frozen=True, eq=False)
class Outcome:
    """One frozen policy. Both costs are at the development starts, over the evaluation's length.

    Attributes:
        path: The weights before the first update and after each one.
    """

    policy: TanhLinear
    path: np.ndarray
    imagined_cost: float
    measured_cost: float
    fresh_cost: float | None
    imagined: Trajectories
    measured: Trajectories

    @property
    def weights(self) -> np.ndarray:
        return self.policy.weights


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """The judgement is of the imagined policy against the initial one.

    Attributes:
        policies: "initial", "imagined" and "simulator".
        budget: "imagined", "simulator", "evaluation" and "display".
    """

    model: AffineModel
    diagnostics: Diagnostics
    policies: dict[str, Outcome]
    judgement: Judgement
    budget: dict[str, Budget]

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    def __str__(self) -> str:
        costs = [
            f"{name} policy: imagined cost {each.imagined_cost:.6g}, "
            f"measured cost {each.measured_cost:.6g}"
            for name, each in self.policies.items()
        ]
        spent = [f"{name}: {budget}" for name, budget in self.budget.items()]
        warnings = [f"Warning: {text}" for text in self.diagnostics.warnings]
        verdict = f"Verdict: {self.verdict}. {self.judgement.basis}"
        return "\n".join([*spent, *warnings, *costs, verdict])


def _try_out(objective: PolicyCost, weights: np.ndarray, name: str) -> tuple[Trajectories, Any]:
    with np.errstate(all="ignore"):
        paths = objective.trajectories(weights)
        costs = objective.costs(paths)
        finite = np.isfinite((costs**2).sum()) and np.isfinite(paths.states).all()
    if not finite:
        raise diverged(name)
    return paths, costs


def _share(paths: Trajectories, index: int, count: int) -> Trajectories:
    return Trajectories(*(part[:, index * count : (index + 1) * count] for part in paths))


def run_rehearsal(
    plant: Dynamics,
    data: Transitions,
    task: Task,
    settings: Descent,
    progress: Progress = no_progress,
) -> Rehearsal:
    """Fit, improve twice, diagnose, and only then measure. Each use has a meter of its own."""
    model = AffineModel.fit(data, task.names.states + task.names.actions)
    in_model, display = Metered(model), Metered(model)
    in_plant, measuring = Metered(plant), Metered(plant)
    training = PolicyCost(in_model, task.policy, task.cost, task.training_starts, settings.horizon)
    start = task.policy.weights
    paths = {"initial": start[None]}
    paths["imagined"] = improve(
        training, start, settings, "The imagined rollout", lambda n, total: progress(n, 2 * total)
    )
    paths["simulator"] = improve(
        replace(training, model=in_plant),
        start,
        settings,
        "The simulator's rollout",
        lambda n, total: progress(total + n, 2 * total),
    )
    finals = np.array([path[-1] for path in paths.values()])

    practised, _ = _try_out(replace(training, model=display), finals[1:2], "The imagined policy")
    diagnostics, checking_steps = diagnose(model, data, practised, task.names)

    trial = replace(
        training, model=measuring, starts=task.development_starts, horizon=task.evaluation_steps
    )
    imagined, promised = _try_out(replace(trial, model=display), finals, "The prediction")
    measured, costs = _try_out(trial, finals, "The evaluation")
    judgement, fresh = judge_chosen_starts(costs[0], costs[1]), None
    if task.fresh_starts is not None:
        _, fresh = _try_out(replace(trial, starts=task.fresh_starts), finals, "The evaluation")
        judgement = judge_fresh_starts(fresh[0], fresh[1])

    policies = {
        name: Outcome(
            replace(task.policy, weights=path[-1]),
            path,
            float(promised[index].mean()),
            float(costs[index].mean()),
            None if fresh is None else float(fresh[index].mean()),
            _share(imagined, index, len(trial.starts)),
            _share(measured, index, len(trial.starts)),
        )
        for index, (name, path) in enumerate(paths.items())
    }
    budget = {
        "imagined": Budget(real=len(data), imagined=in_model.steps),
        "simulator": Budget(real=in_plant.steps),
        "evaluation": Budget(evaluation=measuring.steps),
        "display": Budget(imagined=display.steps + checking_steps),
    }
    return Rehearsal(model, diagnostics, policies, judgement, budget)


def _shaped(name: str, values: ArrayLike, rows: str, columns: int) -> np.ndarray:
    array = finite_array(name, values, rows, str(columns))
    if array.shape[1] != columns:
        raise DynaloopError(
            f"{name} has rows of {array.shape[1]} numbers, but the data has {columns}. "
            f"Give the shape ({rows}, {columns})."
        )
    return array


def rehearse(
    plant: Dynamics,
    cost: Cost,
    data: Transitions,
    *,
    training_starts: ArrayLike,
    development_starts: ArrayLike,
    action_limit: ArrayLike,
    fresh_starts: ArrayLike | None = None,
    evaluation_steps: int = 20,
    initial_weights: ArrayLike | None = None,
    **descent: Any,
) -> Rehearsal:
    """The cart experiment on a deterministic plant of your own, in any dimension.

    Args:
        plant: From states (n, state size) and actions (n, action size) to the next states.
        cost: From the states after a step and the actions that drove it to n costs.
        data: All that the model sees: from `collect`, or `Transitions` of your own.
        action_limit: The largest size of an action: one number, or one for each action.
        fresh_starts: Starts drawn at random. If given, they decide the verdict.
        initial_weights: Of the shape (state size, action size). Zero by default.
        descent: `horizon`, `updates`, `rate`, `weight_limit`, `perturbation`, `gradient`.
    """
    settings = Descent.checked(descent)
    if not isinstance(data, Transitions):
        raise DynaloopError("data is not Transitions. Make it with collect() or Transitions().")
    states, actions = data.states.shape[1], data.actions.shape[1]
    limit = finite_array("action_limit", np.ravel(np.asarray(action_limit)), "action size")
    if len(limit) not in (1, actions) or limit.min() <= 0:
        raise DynaloopError(f"action_limit cannot be {limit}. Give 1 or {actions} numbers above 0.")
    weights = np.zeros((states, actions))
    if initial_weights is not None:
        weights = _shaped("initial_weights", initial_weights, str(states), actions)
    if len(weights) != states:
        raise DynaloopError(f"initial_weights has {len(weights)} rows. Give one for each state.")
    task = Task(
        cost,
        TanhLinear(limit, weights),
        _shaped("training_starts", training_starts, "starts", states),
        _shaped("development_starts", development_starts, "starts", states),
        None if fresh_starts is None else _shaped("fresh_starts", fresh_starts, "starts", states),
        whole_number("evaluation_steps", evaluation_steps, least=1),
        Names(
            tuple(f"state {index}" for index in range(states)),
            tuple(f"action {index}" for index in range(actions)),
        ),
    )
    return run_rehearsal(guarded(plant), data, task, settings)
