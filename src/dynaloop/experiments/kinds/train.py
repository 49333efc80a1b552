"""Train agents in one world, over one seed or many, and measure what they learned."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import Field

from dynaloop.core.contracts import Progress, no_progress
from dynaloop.core.table_env import as_table
from dynaloop.evaluate.exact import Yardstick
from dynaloop.evaluate.measure import MAX_EPISODES, evaluate
from dynaloop.experiments import curves
from dynaloop.experiments.agents import SAVE_NAME
from dynaloop.experiments.contest import Contest
from dynaloop.experiments.imagination import Recorder, imagination
from dynaloop.experiments.parallel import run_jobs
from dynaloop.experiments.result import Result
from dynaloop.experiments.seed_runs import SeedRun, summarise
from dynaloop.experiments.value_map import value_map
from dynaloop.worlds.known import known_model_or_none
from dynaloop.worlds.naming import make_env

MAX_EXACT_STATES = 50_000
SEEDS_PER_BATCH = 32


class Recipe(Contest):
    steps: int | None = Field(None, ge=1, lt=2**62)
    training_episodes: int | None = Field(None, ge=1, lt=2**62)
    episodes: int | None = Field(None, ge=0, le=MAX_EPISODES)
    max_episode_steps: int | None = Field(None, ge=1, lt=2**62)
    kept_seeds: int | None = Field(None, ge=1)
    curve: Literal["return", "length", "cumulative_reward"] = "return"


class _Training:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.unused_envs = [make_env(recipe.env, recipe.env_args)]  # a rig may open only once
        self.entrants = recipe.entrants(self.unused_envs[0])
        usual = next(iter(self.entrants.values()))[0]
        self.steps = recipe.steps or usual.usual_steps
        self.episodes = usual.usual_episodes if recipe.episodes is None else recipe.episodes
        self.edges = curves.edges(recipe.training_episodes or self.steps)
        self.runs = [
            SeedRun(label, index) for index in range(recipe.seeds) for label in self.entrants
        ]
        self.world = as_table(self.unused_envs[0])

    def new_env(self) -> gym.Env:
        try:
            return self.unused_envs.pop()
        except IndexError:
            return make_env(self.recipe.env, self.recipe.env_args)

    def run_all(self, progress: Progress) -> None:
        if self.world is not None:
            for chosen, settings in self.entrants.values():  # compile where Ctrl-C is heard
                chosen(make_env(self.recipe.env, self.recipe.env_args), **settings).learn(1)
        classes = [chosen for chosen, _ in self.entrants.values()]
        batched = all(hasattr(one, "batches_seeds") and one.batches_seeds() for one in classes)
        if batched and not self.recipe.training_episodes:
            firsts = range(0, len(self.runs), SEEDS_PER_BATCH)
            batches = [self.runs[first : first + SEEDS_PER_BATCH] for first in firsts]
            run_jobs(self.run_batch, batches, progress, 1)
            return
        # Stepping any other environment holds the GIL, so threads would gain nothing.
        threads = 1 if self.world is None else self.recipe.threads
        run_jobs(self.run_one, self.runs, progress, threads)

    def run_one(self, run: SeedRun, progress: Progress) -> None:
        chosen, settings = self.entrants[run.label]
        with self.new_env() as env:
            agent = chosen(env, seed=self.recipe.seed + run.index, **settings)
            self.finish(run, agent, env, progress)

    def run_batch(self, runs: list[SeedRun], progress: Progress) -> None:
        """Learn side by side, which on a GPU costs little more than one seed."""
        with ExitStack() as stack:
            agents = []
            for run in runs:
                chosen, settings = self.entrants[run.label]
                env = stack.enter_context(self.new_env())
                agents.append(chosen(env, seed=self.recipe.seed + run.index, **settings))
            waiting = list(zip(runs, agents, strict=True))
            try:
                chosen.learn_together(agents, self.steps, progress=progress)
                while waiting:
                    run, agent = waiting.pop(0)
                    self.finish(run, agent, agent.env, lambda *_: progress(1, 1))
            finally:
                for run, agent in waiting:
                    self.keep(run, agent)

    def keeps(self, run: SeedRun) -> bool:
        return run.index < (self.recipe.kept_seeds or self.recipe.seeds)

    def keep(self, run: SeedRun, agent: Any) -> None:
        run.budget += agent.budget
        run.bins = curves.binned(agent.episodes, self.edges, bool(self.recipe.training_episodes))
        if self.keeps(run) and agent.budget.real:
            run.save, run.settings = agent.to_bytes(), agent.settings.model_dump()

    def finish(self, run: SeedRun, agent: Any, env: gym.Env, progress: Progress) -> None:
        """Take the steps that the agent has yet to take, then measure it."""
        recipe = self.recipe
        limit = {"episodes": recipe.training_episodes} if recipe.training_episodes else {}
        try:
            agent.learn(self.steps - agent.budget.real, progress=progress, **limit)
            if self.keeps(run):
                self.inspect(run, agent, env)
                self.measure(run, agent, env, lambda *_: progress(1, 1))
        finally:
            self.keep(run, agent)

    def inspect(self, run: SeedRun, agent: Any, env: gym.Env) -> None:
        if run.index == 0 and hasattr(agent, "policy_summary"):
            run.picture = value_map(agent, env)
        mdp = known_model_or_none(env) if getattr(agent, "policy_is_a_table", False) else None
        if mdp is not None and mdp.n_states <= MAX_EXACT_STATES and agent.settings.gamma <= 0.999:
            yardstick = Yardstick(mdp, agent.settings.gamma)
            value = yardstick.value(agent.greedy_policy())
            run.exact = {"value": value, "optimal_value": yardstick.optimal}

    def measure(self, run: SeedRun, agent: Any, env: gym.Env, progress: Progress) -> None:
        if not self.episodes:
            return
        chosen, settings = self.entrants[run.label]
        options = {"seed": agent.seed, "max_episode_steps": self.recipe.max_episode_steps}
        recorder = Recorder(env) if run.index == 0 and hasattr(agent, "rounds") else None
        run.trained = evaluate(agent, recorder or env, self.episodes, progress=progress, **options)
        if recorder is not None:
            run.imagination = imagination(agent, recorder, run.trained.mean)
        # An untrained policy's episodes are long and much alike, so it gets fewer.
        episodes = min(self.episodes, max(10, self.episodes // 5))
        untrained = chosen(env, seed=agent.seed, **settings)
        try:
            run.untrained = evaluate(untrained, env, episodes, progress=progress, **options)
        finally:
            run.budget += untrained.budget


def _gather(training: _Training, stopped: BaseException | None) -> Result:
    result = Result({"stopped_early": stopped is not None, "agents": {}}, stopped=stopped)
    for number, (label, (chosen, _)) in enumerate(training.entrants.items(), start=1):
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
        result.details[label] = {"curves": learning, "map": runs[0].picture}
        if runs[0].imagination:
            result.details[label]["imagination"] = runs[0].imagination
    return result


def result_of(recipe: Recipe, agents: Mapping[str, Any]) -> Result:
    """What `run` gives for one seed, from agents that have already learned, each in its `env`."""
    training = _Training(recipe)
    for run in training.runs:
        training.finish(run, agents[run.label], agents[run.label].env, no_progress)
    return _gather(training, None)


def run(recipe: Recipe, progress: Progress) -> Result:
    training = _Training(recipe)
    try:
        training.run_all(progress)
    except (KeyboardInterrupt, Exception) as stop:
        if not any(run.budget.real for run in training.runs):
            raise
        return _gather(training, stop)
    return _gather(training, None)
