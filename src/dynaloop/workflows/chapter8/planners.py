"""Agents side by side in a known world, at equal real steps and at equal computation.

Computation is real steps plus imagined ones: each is one update, or one simulated move.
"""

from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np
from pydantic import Field

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.protocols import Progress
from dynaloop.evaluation.curves import band
from dynaloop.evaluation.exact import ExactEvaluator
from dynaloop.runs.checkpoints import run_jobs_once
from dynaloop.runs.result import Result
from dynaloop.runs.training_recipe import TrainingRecipe
from dynaloop.worlds.known import known_model
from dynaloop.worlds.naming import make_env

POINTS = 13


class Recipe(TrainingRecipe):
    steps: int = Field(3000, ge=1, lt=2**53)
    computation: int = Field(100_000, ge=1, lt=2**53)


def check(recipe: Recipe) -> tuple[MDP, dict[str, Any], float]:
    """The world's true model, the agents, and the gamma that they share."""
    env = make_env(recipe.env, recipe.env_args)
    mdp, configs = known_model(env), recipe.agent_configs(env)
    gammas = {chosen.Settings.checked(settings).gamma for chosen, settings in configs.values()}
    if len(gammas) > 1 or max(gammas) == 1:
        raise DynaloopError(
            "The agents can only be compared at one gamma, under 1. Set it for all."
        )
    return mdp, configs, gammas.pop()


def run(recipe: Recipe, progress: Progress) -> Result:
    mdp, configs, gamma = check(recipe)
    exact_evaluator = ExactEvaluator(mdp, gamma)
    checkpoints = {
        axis: np.unique(np.geomspace(max(most / span, 1), most, POINTS).round().astype(int))
        for axis, most, span in (
            ("steps", recipe.steps, 30),
            ("computation", recipe.computation, 100),
        )
    }

    def learn(job: tuple[str, str, int], report: Progress) -> tuple[list[float], Budget]:
        label, axis, index = job
        chosen, settings = configs[label]
        world = make_env(recipe.env, recipe.env_args)
        agent, values, spent = chosen(world, seed=recipe.seed + index, **settings), [], 0
        for goal in checkpoints[axis]:
            cost = goal if axis == "computation" else 1  # of a step; unknown at first
            while spent < goal:
                # Halving the distance each time keeps the overshoot to a step or so.
                steps, before = max((goal - spent) // cost // 2, 1), agent.budget.imagined
                agent.learn(steps, progress=lambda *_: report(0, 1))
                work = steps + (agent.budget.imagined - before) * (axis == "computation")
                spent, cost = spent + work, max(-(-work // steps), cost // 2)
            values.append(exact_evaluator.value(agent.greedy_policy()))
        if not np.array_equal(known_model(world).next_state, mdp.next_state):
            raise DynaloopError("The world changed, so it has no one optimum. Use dynaloop train.")
        return values, agent.budget

    jobs = list(product(configs, checkpoints, range(recipe.seeds)))
    outputs = iter(run_jobs_once(learn, jobs, progress, recipe.threads))
    agents: dict[str, Any] = {label: {} for label in configs}
    for agent in agents.values():
        budget = Budget()
        for axis, x in checkpoints.items():
            values, budgets = zip(*(next(outputs) for _ in range(recipe.seeds)), strict=True)
            agent[axis], budget = band(x, np.array(values)), sum(budgets, budget)
        agent["budget"] = asdict(budget)
    references = {
        "optimal_value": exact_evaluator.optimal,
        "random_value": exact_evaluator.random_value(),
    }
    return Result({**references, "agents": agents})
