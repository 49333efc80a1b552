"""Train agents in one world, over one seed or many, and measure what they learned."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaloop.agents.base import SAVE_NAME
from dynaloop.core.protocols import Progress, no_progress
from dynaloop.evaluation import curves
from dynaloop.evaluation.measure import Evaluation
from dynaloop.runs.checkpoints import Finished
from dynaloop.runs.result import Result
from dynaloop.workflows.train.scheduling import run_all
from dynaloop.workflows.train.seed_runs import SeedRun, summarise
from dynaloop.workflows.train.training import Training, TrainSettings


class Recipe(TrainSettings):
    """docs/command-line.md explains each setting."""


def _gather(training: Training, stopped: BaseException | None) -> Result:
    result = Result({"stopped_early": stopped is not None, "agents": {}}, stopped=stopped)
    if cut := sum(run.cut_episodes for run in training.runs):
        result.summary["episodes_cut_by_resuming"] = cut
    for number, (label, (chosen, _)) in enumerate(training.configs.items(), start=1):
        runs = [run for run in training.runs if run.label == label and run.budget.real]
        if not runs:
            continue
        learning = curves.learning_curves(training.edges, np.array([run.bins for run in runs]))
        summary = result.summary["agents"][label] = {
            "agent": chosen.name,
            **summarise(runs),
            "curve": learning[training.recipe.curve],
            "saves": [],
        }
        for run in runs:
            if run.save is not None:
                seed = training.recipe.seed + run.index
                name = f"agents/{number}-seed-{seed}.safetensors" if result.files else SAVE_NAME
                result.files[name] = run.save
                summary["saves"].append(name)
        result.details[label] = {
            "curves": learning,
            "milestones": curves.stored_milestones([run.milestones for run in runs]),
            "map": runs[0].picture,
        }
        if runs[0].video:
            result.details[label]["video"] = runs[0].video
        if runs[0].imagination:
            result.details[label]["imagination"] = runs[0].imagination
    return result


def result_of(recipe: Recipe, agents: Mapping[str, Any]) -> Result:
    """What `run` gives for one seed, from agents that have already learned, each in its `env`."""
    training = Training(recipe, None)
    for run in training.runs:
        training.judge(run, agents[run.label], no_progress)
        training.keep(run, agents[run.label])
    return _gather(training, None)


def run(recipe: Recipe, progress: Progress) -> Result:
    finished = Finished(SeedRun, Evaluation)
    training = Training(recipe, finished.folder)
    try:
        with finished:
            run_all(training, finished, progress)
    except (KeyboardInterrupt, Exception) as stop:
        if not any(run.budget.real for run in training.runs):
            raise
        return _gather(training, stop)
    return _gather(training, None)
