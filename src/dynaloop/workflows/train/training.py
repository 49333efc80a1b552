"""Training and measuring the seeds of a `train` recipe, each from its checkpoint if it has one."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, cast

import gymnasium as gym
import numpy as np
from pydantic import BeforeValidator, Field

from dynaloop.agents.checkpoint import Checkpoint
from dynaloop.agents.driver import Quota
from dynaloop.agents.logger import tensorboard_writer
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import NEVER, Progress
from dynaloop.core.seeds import derive_seed
from dynaloop.evaluation import curves
from dynaloop.evaluation.exact import ExactEvaluator
from dynaloop.evaluation.measure import MAX_EPISODES, Evaluator, is_model, require_same_spaces
from dynaloop.evaluation.policies import open_loop_policies
from dynaloop.evaluation.trial import run_trial
from dynaloop.runs.baselines import Baseline, baseline_policy
from dynaloop.runs.checkpoints import agent_path
from dynaloop.runs.training_recipe import TrainingRecipe
from dynaloop.tabular.agent import TabularAgent
from dynaloop.workflows.train.held_out import Recorder, imagination
from dynaloop.workflows.train.seed_runs import SeedRun
from dynaloop.workflows.train.value_map import value_map
from dynaloop.workflows.train.video import Camera
from dynaloop.worlds.known import known_masks, known_model_or_none
from dynaloop.worlds.naming import importable_name, make_env, takes_render_mode

if TYPE_CHECKING:
    from dynaloop.neural.agent import NeuralDyna

    AnyAgent = TabularAgent | NeuralDyna

MAX_EXACT_STATES = 50_000


def _wrapper_names(wrap: Any) -> list[Any] | None:
    names = wrap if isinstance(wrap, list | tuple) else [] if wrap is None else [wrap]
    return [importable_name(each) or each for each in names] or None


class TrainSettings(TrainingRecipe):
    baseline: Baseline = None
    steps: int | None = Field(None, ge=1, lt=2**62)
    action_repeat: int | None = Field(None, ge=1, le=1000)
    wrap: Annotated[list[str] | None, BeforeValidator(_wrapper_names)] = None
    video: bool | None = None
    training_episodes: int | None = Field(None, ge=1, lt=2**62)
    episodes: int | None = Field(None, ge=0, le=MAX_EPISODES)
    max_episode_steps: int | None = Field(None, ge=1, lt=2**62)
    kept_seeds: int | None = Field(None, ge=1)
    curve: Literal["return", "length", "cumulative_reward"] = "return"
    tensorboard: bool | None = None

    def new_env(self) -> gym.Env:
        draws = self.video and takes_render_mode(self.env)
        arguments = self.env_args | ({"render_mode": "rgb_array"} if draws else {})
        return make_env(self.env, arguments, self.action_repeat, self.wrap)


class _Seed(NamedTuple):
    run: SeedRun
    agent: "AnyAgent"
    checkpoint: Checkpoint | None
    log: Callable[[], None]


class Training:
    """Jobs are numbers in `runs`. Without a folder for checkpoints, nothing is written."""

    def __init__(self, recipe: TrainSettings, folder: Path | None) -> None:
        if recipe.tensorboard:
            tensorboard_writer()
        self.recipe, self.folder = recipe, folder
        self.baseline = None if recipe.baseline is None else baseline_policy(recipe.baseline)
        self.first_env = recipe.new_env()
        for policy in (self.baseline or {}).values():  # before any real step is spent
            require_same_spaces(policy, self.first_env)
        if recipe.video and "rgb_array" not in self.first_env.metadata.get("render_modes", ()):
            raise DynaloopError(
                f"{recipe.env} cannot draw itself as an rgb_array. Leave out video."
            )
        self._unused_envs = [self.first_env]  # a rig may open only once
        self.configs = recipe.agent_configs(self.first_env)
        usual = next(iter(self.configs.values()))[0]
        self.quota = Quota(recipe.steps or usual.usual_steps, recipe.training_episodes or NEVER)
        self.episodes = usual.usual_episodes if recipe.episodes is None else recipe.episodes
        self.edges = curves.edges(recipe.training_episodes or self.quota.step)
        self.runs = [
            SeedRun(label, index) for index in range(recipe.seeds) for label in self.configs
        ]

    def _new_env(self) -> gym.Env:
        try:
            return self._unused_envs.pop()
        except IndexError:
            return self.recipe.new_env()

    @contextmanager
    def _opened(self, job: int) -> Iterator[_Seed]:
        run, checkpoint = self.runs[job], None
        chosen, settings = self.configs[run.label]
        with ExitStack() as stack:
            env = stack.enter_context(self._new_env())
            if self.baseline and "baseline" in chosen.part_names:
                settings = settings | {"baseline": next(iter(self.baseline.values()))}
            agent = chosen(env, seed=self.recipe.seed + run.index, **settings)
            if self.folder is not None:
                checkpoint = Checkpoint(agent_path(self.folder, job), agent, self.quota)
                checkpoint.resume()
                run.cut_episodes = stack.enter_context(checkpoint).cut_episodes
                if self.recipe.tensorboard:
                    agent.logger.folder = self.folder.parent / "tensorboard" / self._log_name(job)
            stack.callback(self.keep, run, agent)
            log = stack.enter_context(agent.logger.following(agent, self.quota.step))
            yield _Seed(run, agent, checkpoint, log)

    def _log_name(self, job: int) -> str:
        run, number = self.runs[job], job % len(self.configs) + 1
        label = re.sub(r"[^\w=+-]+", "_", run.label)[:80]
        return f"{number}-{label}-seed-{self.recipe.seed + run.index}"

    def run_seeds(self, jobs: Sequence[int], progress: Progress) -> Generator[int, None, None]:
        """Fill in the runs of these jobs, and give each number as its run is complete.

        Several learn side by side, which on a GPU costs little more than one.
        """
        with ExitStack() as stack:
            closers = [stack.enter_context(ExitStack()) for _ in jobs]
            seeds = [c.enter_context(self._opened(j)) for c, j in zip(closers, jobs, strict=True)]
            agents: list[Any] = [seed.agent for seed in seeds]
            checkpoints = [seed.checkpoint for seed in seeds if seed.checkpoint]

            def report() -> None:
                for seed in seeds:
                    seed.log()
                for checkpoint in checkpoints:
                    checkpoint.offer()
                progress(sum(agent.budget.real for agent in agents), self.quota.step * len(seeds))

            def report_measuring(done: int, total: int) -> None:
                for checkpoint in checkpoints:
                    checkpoint.write_if_due()
                progress(1, 1)

            if len(agents) == 1:
                agents[0].advance(self.quota, report)
            else:
                agents[0].advance_together(agents, [self.quota] * len(agents), report)
            for checkpoint in checkpoints:
                checkpoint.snapshot_unless_brief()
            for job, seed, closer in zip(jobs, seeds, closers, strict=True):
                self.judge(seed.run, seed.agent, report_measuring)
                closer.close()
                yield job

    def _keeps(self, run: SeedRun) -> bool:
        return run.index < (self.recipe.kept_seeds or self.recipe.seeds)

    def keep(self, run: SeedRun, agent: "AnyAgent") -> None:
        episodes = agent.episodes
        run.budget += agent.budget
        run.glitches, run.in_model = agent.glitches, is_model(self.first_env)
        run.violations, run.history = (
            agent.violations,
            0 if isinstance(agent, TabularAgent) else agent.history,
        )
        run.bins = curves.binned(episodes, self.edges, bool(self.recipe.training_episodes))
        run.milestones = curves.milestones(episodes, agent.budget.real)
        if self._keeps(run) and agent.budget.real:
            run.save, run.settings = agent.to_bytes(), agent.settings.model_dump()

    def judge(self, run: SeedRun, agent: "AnyAgent", progress: Progress) -> None:
        if self._keeps(run):
            if isinstance(agent, TabularAgent):
                self._inspect(run, agent, agent.driver.env)
            if self.episodes:
                self._measure(run, agent, agent.driver.env, progress)

    def _inspect(self, run: SeedRun, agent: TabularAgent, env: gym.Env) -> None:
        if run.index == 0:
            run.picture = value_map(agent, env)
        mdp = known_model_or_none(env) if agent.policy_is_a_table else None
        if mdp is not None and mdp.n_states <= MAX_EXACT_STATES and agent.settings.gamma <= 0.999:
            exact, policy = ExactEvaluator(mdp, agent.settings.gamma), agent.greedy_policy()
            if agent.has_met_masks:  # which bind also in states that it has never seen
                states, masks = np.arange(mdp.n_states), known_masks(env, mdp)
                policy, _ = agent.predict(states, deterministic=True, action_masks=masks)
            run.exact = {"value": exact.value(policy), "optimal_value": exact.optimal}

    def _measure(self, run: SeedRun, agent: "AnyAgent", env: gym.Env, progress: Progress) -> None:
        chosen, settings = self.configs[run.label]
        seed, limit = agent.seed, self.recipe.max_episode_steps
        camera = Camera(env) if self.recipe.video and not run.index else None
        is_recorded = not (run.index or isinstance(agent, TabularAgent))
        recorder = Recorder(camera or env) if is_recorded else None
        own = Evaluator(agent, recorder or camera or env, seed, limit, diagnose=True)
        if self.baseline is None:
            policies: dict[str, Any] = open_loop_policies(
                agent.action_space, derive_seed(seed, "rivals")
            )
            untrained = [
                Evaluator(chosen(env, seed=seed, **settings), env, seed, limit, run.budget)
            ]
        else:
            policies, untrained = self.baseline, []
        rivals = {name: Evaluator(p, env, seed, limit, run.budget) for name, p in policies.items()}
        run_trial(own, list(rivals.values()), untrained, self.episodes, progress)
        run.trained = own.evaluation()
        run.untrained = untrained[0].evaluation() if untrained else None
        run.rivals = {name: rival.evaluation() for name, rival in rivals.items()}
        agent.logger.record_evaluation(run.trained)
        run.video = camera.video() if camera else None
        if recorder is not None:
            run.imagination = imagination(cast("NeuralDyna", agent), recorder, run.trained.mean)
