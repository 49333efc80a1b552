"""Improve on the decisions in a discrete log, where its counts support a change."""

from dataclasses import asdict
from typing import Any

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.protocols import Progress
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import Seed, Settings
from dynaloop.data.decisions import DecisionLayout, Decisions, Steps
from dynaloop.data.goal_file import GoalFile
from dynaloop.evaluation.intervals import Estimate, estimate, estimate_gain
from dynaloop.evaluation.verdict import verdict
from dynaloop.runs.result import Result
from dynaloop.tabular.offline.counts import CountModel
from dynaloop.tabular.offline.held_out import FOLDS, held_out_values
from dynaloop.workflows.logs.choices import DiscreteGoal, read_goal, stored_log
from dynaloop.workflows.logs.sources import Source, document, opened

CONFOUNDING = (
    "These figures assume that the state holds everything that the logged decisions rested on. "
    "If those who decided knew more, such as how ill a patient looked, an action gets the credit "
    "or blame for what led to it, and no amount of logged data can show that. Only a trial can."
)


class Recipe(Settings):
    model: Source
    goal: Source
    seed: Seed = 0


def _in_pieces(steps: Steps) -> Steps:
    """A few long episodes, cut into enough pieces to hold some out."""
    begins = np.zeros(len(steps.state), dtype=bool)
    begins[steps.firsts] = begins[:: len(begins) // FOLDS] = True
    return steps._replace(episode=np.cumsum(begins) - 1)


def _changes(
    log: Decisions, model: CountModel, policy: np.ndarray, gamma: float
) -> list[dict[str, Any]]:
    """Each changed decision with the counts behind it, the most consequential first."""
    logged, (_, q) = model.logged, model.values(policy, gamma)
    gains = model.visits.sum(axis=1) * ((policy - logged) * q).sum(axis=1)
    changed = np.flatnonzero((policy != logged).any(axis=1))
    return [
        {
            "state": log.states[state],
            "visits": int(model.visits[state].sum()),
            "actions": [
                {
                    "action": log.actions[action],
                    "visits": int(model.visits[state, action]),
                    "logged_share": float(logged[state, action]),
                    "share": float(policy[state, action]),
                    "imagined_value": float(q[state, action]),
                }
                for action in np.lexsort((-logged[state], -policy[state])).tolist()
                if policy[state, action] != logged[state, action]
            ],
        }
        for state in changed[np.argsort(-gains[changed], kind="stable")].tolist()
    ]


def check(recipe: Recipe) -> tuple[Decisions, DecisionLayout, GoalFile, DiscreteGoal]:
    """Read the model and the goal, and refuse what does not fit together."""
    with opened(recipe.model, "model.json", "fit") as stored:
        log, layout = stored_log(stored), DecisionLayout(**stored["layout"])
    file = GoalFile(recipe.goal)
    return log, layout, file, read_goal(file, log, layout)


def run(recipe: Recipe, progress: Progress) -> Result:
    log, layout, file, goal = check(recipe)
    steps, shape = goal.rewarded(log, layout), (len(log.states), len(log.actions))
    if len(steps.firsts) < FOLDS:
        if goal.gamma == 1:
            problem = f"With under {FOLDS} episodes, some must be cut to be held out."
            raise file.error(("gamma",), f"{problem} Give a gamma under 1, or log more.")
        steps = _in_pieces(steps)
    model = CountModel.fit(steps, *shape)
    policy, rounds = model.improve(goal.gamma, goal.min_visits)
    rng = np.random.default_rng(derive_seed(recipe.seed, "folds"))
    crossed, sequential = held_out_values(steps, shape, goal.gamma, goal.min_visits, rng, progress)
    logged = improved = estimate(crossed[0])
    gain = Estimate(0.0, 0.0, 0.0, logged.samples)
    if changes := _changes(log, model, policy, goal.gamma):
        improved = estimate(crossed[1]).covering(estimate(sequential[1]))
        gain = estimate_gain(crossed[1] - crossed[0])
        gain = gain.covering(estimate_gain(sequential[1] - sequential[0]))
    summary: dict[str, Any] = {
        "verdict": verdict(None),
        "baseline": {"held_out_value": asdict(logged)},
        "improved": {"held_out_value": asdict(improved)},
        "gain": asdict(gain),
        "states": len(log.states),
        "changed_states": len(changes),
        "confounding": CONFOUNDING,
        "goal": goal.model_dump(),
        "rounds": rounds,
        "budget": asdict(Budget(real=len(steps.state))),
    }
    for name, each in (("baseline", model.logged), ("improved", policy)):
        summary[name]["planned_value"] = model.mdp.start_value(model.values(each, goal.gamma)[0])
    shares = {
        label: {log.actions[action]: float(row[action]) for action in np.flatnonzero(row)}
        for label, row in zip(log.states, policy, strict=True)
        if row.any()
    }
    replacements = {
        change["state"]: {
            each["action"]: change["actions"][0]["action"] for each in change["actions"][1:]
        }
        for change in changes
    }
    stored_policy = document(
        "discrete", shares=shares, replacements=replacements, summary=summary, layout=asdict(layout)
    )
    return Result(summary | {"changes": changes}, {}, {"policy.json": stored_policy})
