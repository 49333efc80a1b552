"""Planning along the policy's own trajectories against sweeping every pair in turn (figure 8.8)."""

from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Seed, Settings
from dynaloop.evaluation.curves import band
from dynaloop.runs.checkpoints import run_jobs_once
from dynaloop.runs.result import Result
from dynaloop.tabular.agents import DynaQ
from dynaloop.tabular.solving.solver import policy_values
from dynaloop.worlds.random_tasks import BranchingTask

SEARCH_CONTROLS = {"on-policy": "trajectory", "uniform": "cycle"}
SHARES = np.array([0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.4, 0.6, 0.8, 1])
Sizes = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1, max_length=5)]


class Recipe(Settings):
    states: Sizes = Field([1000, 10_000])
    branching: Sizes = Field([1, 3, 10])
    tasks: int = Field(200, ge=1, le=100_000)
    updates_per_state: int = Field(20, ge=1, le=100_000)
    termination: float = Field(0.1, ge=0.001, le=1)
    epsilon: float = Field(0.1, ge=0, le=1)
    seed: Seed = 0
    threads: int | None = Field(None, ge=1, le=1024)

    def checkpoints(self, states: int) -> np.ndarray:
        return np.unique(np.ceil(SHARES * states * self.updates_per_state).astype(int))


def run(recipe: Recipe, progress: Progress) -> Result:
    def start_values(job: tuple[int, int, int], report: Progress) -> list[list[float]]:
        states, branching, index = job
        seed = recipe.seed + index
        task = BranchingTask(
            states=states, branching=branching, termination=recipe.termination, task=seed
        )
        shared: dict[str, Any] = {
            "seed": seed,
            "given_model": task.mdp,
            "gamma": 1,
            "epsilon": recipe.epsilon,
        }
        values: list[list[float]] = []
        for search_control in SEARCH_CONTROLS.values():
            agent = DynaQ(task, search_control=search_control, **shared)
            values.append([])
            for updates in recipe.checkpoints(states):
                policy = agent.plan(updates - agent.budget.imagined).greedy_policy()
                values[-1].append(policy_values(task.mdp, policy, 1, tolerance=1e-3)[0])
                report(0, 1)
        return values

    panels = list(product(recipe.states, recipe.branching))
    jobs = [(*panel, index) for panel in panels for index in range(recipe.tasks)]
    outputs, results = iter(run_jobs_once(start_values, jobs, progress, recipe.threads)), []
    for states, branching in panels:
        values, x = (
            np.array([next(outputs) for _ in range(recipe.tasks)]),
            recipe.checkpoints(states),
        )
        curves = {label: band(x, values[:, i]) for i, label in enumerate(SEARCH_CONTROLS)}
        lead = band(x, values[:, 0] - values[:, 1])
        results.append({"states": states, "branching": branching, "curves": curves, "lead": lead})
    return Result({"panels": results})
