"""Updates until the greedy path is short, as a maze is drawn finer (Sutton and Barto, 8.4)."""

from dataclasses import asdict
from itertools import product
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from pydantic import Field

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress
from dynaloop.evaluation.intervals import estimate
from dynaloop.evaluation.measure import evaluate
from dynaloop.runs.checkpoints import run_jobs_once
from dynaloop.runs.result import Result
from dynaloop.runs.training_recipe import TrainingRecipe
from dynaloop.tabular.solving.solver import solve
from dynaloop.worlds.maze import Maze
from dynaloop.worlds.naming import make_env


class Recipe(TrainingRecipe):
    scales: list[Annotated[int, Field(ge=1)]] = Field([1, 2, 3, 4, 5], min_length=1, max_length=50)
    slack: float = Field(1.2, ge=1, le=1000)
    steps: int = Field(10_000_000, ge=1, lt=2**62)


def _maze(recipe: Recipe, scale: int) -> gym.Env:
    return make_env(recipe.env, recipe.env_args | {"scale": scale})


def _shortest_path(env: gym.Env) -> int:
    if not isinstance(maze := env.unwrapped, Maze):
        raise DynaloopError(f"{env} cannot be scaled. Set env to a maze.")
    # With 1 at every exit, the value is gamma to the power of the steps before the last.
    mdp, gamma = maze.mdp._replace(reward=maze.mdp.terminated.astype(float)), 0.9999
    if not (value := mdp.start_value(solve(mdp, gamma).values)):
        raise DynaloopError("No exit can be reached from the start. Open a gap in a wall.")
    return round(1 + np.log(value) / np.log(gamma))


def check(recipe: Recipe) -> tuple[int, dict[str, Any]]:
    """The length of the maze's shortest path, and the agents."""
    env = make_env(recipe.env, recipe.env_args)
    return _shortest_path(env), recipe.agent_configs(env)


def run(recipe: Recipe, progress: Progress) -> Result:
    shortest, configs = check(recipe)

    def until_short(job: tuple[str, int, int], report: Progress) -> tuple[Budget, int, bool]:
        label, scale, index = job
        chosen, settings = configs[label]
        agent = chosen(_maze(recipe, scale), seed=recipe.seed + index, **settings)
        trial, limit = _maze(recipe, scale), int(recipe.slack * shortest * scale)
        short = False
        while not short and (left := recipe.steps - agent.budget.real) > 0:
            agent.learn(left, episodes=1, progress=lambda *_: report(0, 1))
            short = not evaluate(agent, trial, 1, max_episode_steps=limit).cut_episodes
        direct_updates = agent.budget.real * agent.settings.parameters().get("direct", False)
        return agent.budget, direct_updates + agent.budget.imagined, short

    jobs = list(product(configs, recipe.scales, range(recipe.seeds)))
    outputs = iter(run_jobs_once(until_short, jobs, progress, recipe.threads))
    agents: dict[str, Any] = {}
    for label in configs:
        runs = [[next(outputs) for _ in range(recipe.seeds)] for _ in recipe.scales]
        agents[label] = {
            "updates": [asdict(estimate([updates for _, updates, _ in row])) for row in runs],
            "unfinished": sum(not short for row in runs for *_, short in row),
            "budget": asdict(sum((budget for row in runs for budget, *_ in row), Budget())),
        }
    return Result({"shortest_path": shortest, "agents": agents})
