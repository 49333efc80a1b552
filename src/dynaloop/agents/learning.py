"""`learn`, which callbacks, a log, a checkpoint or a progress bar may follow."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from dynaloop.agents.callbacks import CallbackList, Callbacks, family, stops
from dynaloop.agents.checkpoint import Checkpoint
from dynaloop.agents.commentary import Commentary
from dynaloop.agents.driver import Quota
from dynaloop.agents.sb3 import StableBaselinesNames
from dynaloop.core.errors import DynaloopError
from dynaloop.core.progress import progress_bar
from dynaloop.core.protocols import NEVER, Progress, no_progress
from dynaloop.core.settings import whole_number
from dynaloop.core.store import PathLike

CUT_EPISODE = (
    "The checkpoint was taken inside an episode that the environment cannot go back to, so a new "
    "episode began there. No real step is lost, but an uninterrupted run would differ."
)


class Learning:
    def __init__(
        self, agent: "Agent", quota: Quota, callback: Callbacks, checkpoint: PathLike | None
    ) -> None:
        self.agent, self.quota, self.first_step = agent, quota, agent.budget.real
        self.callbacks, self.stopped = CallbackList([callback]), False
        self.checkpoint = None
        if checkpoint is not None:
            if agent.own_parts and agent.parts_have_state:
                raise DynaloopError(
                    "A checkpoint cannot hold what your own model or search control knows. "
                    "Save that and the agent from a callback instead."
                )
            self.checkpoint = Checkpoint(
                checkpoint, agent, quota, self._notes, agent.experience_checksum()
            )

    def _remembering(self) -> list[Any]:
        return [callback for callback in family(self.callbacks) if callback.checkpointed]

    def _notes(self) -> dict[str, Any]:
        folder = self.agent.logger.folder
        return {
            "stopped_short_of": self.quota.step if self.stopped else None,
            "log": folder and folder.name,
            "callbacks": [
                {name: getattr(callback, name) for name in callback.checkpointed}
                for callback in self._remembering()
            ],
        }

    def resume(self) -> bool:
        """Go on from the checkpoint, if there is one. Says whether that chose the log's folder."""
        if self.checkpoint is None or (notes := self.checkpoint.resume()) is None:
            return False
        if self.checkpoint.cut_episodes:
            warnings.warn(CUT_EPISODE, stacklevel=3)
        self.stopped = notes.get("stopped_short_of") == self.quota.step
        for callback, state in zip(self._remembering(), notes.get("callbacks", ()), strict=False):
            vars(callback).update({n: state[n] for n in callback.checkpointed if n in state})
        logger = self.agent.logger
        if logger.root and notes.get("log"):
            logger.folder = logger.root / Path(notes["log"]).name
        return logger.folder is not None

    def run(self, log_interval: int, progress: Progress, with_bar: bool) -> None:
        agent, checkpoint = self.agent, self.checkpoint
        with ExitStack() as stack:
            bar = stack.enter_context(progress_bar()) if with_bar else no_progress
            log = stack.enter_context(agent.logger.following(agent, self.quota.step, log_interval))
            if checkpoint is not None:
                stack.enter_context(checkpoint)

            def report() -> None:
                log()
                if checkpoint is not None:
                    checkpoint.offer()
                for show in (bar, progress):
                    show(agent.budget.real - self.first_step, self.quota.step - self.first_step)

            self._call_back(report)
            if checkpoint is not None and agent.budget.real:
                checkpoint.snapshot()
                checkpoint.write()

    def _call_back(self, report: Callable[[], None]) -> None:
        agent, quota, callbacks = self.agent, self.quota, self.callbacks
        shared: dict[str, Any] = {"self": agent, "env": agent.get_env(), "callback": callbacks}
        shared["total_timesteps"] = agent._total_timesteps = quota.step
        callbacks.init_callback(agent)
        callbacks.on_training_start(shared, {})
        in_rollout, until = False, quota.step

        def report_on_the_way() -> None:
            # A checkpoint of the last step waits until the callbacks have seen that step.
            if agent.budget.real < until:
                report()

        while not (self.stopped or quota.reached_by(agent)):
            if not in_rollout:
                callbacks.on_rollout_start()
                in_rollout = True
            due = callbacks.next_call(agent.budget.real)
            until = agent.budget.real + 1 if due is None else min(due, quota.step)
            agent.advance(Quota(until, quota.episode, watched=due is None), report_on_the_way)
            if due is None:
                shared.update(agent.last_step_as_locals())
            if due in (None, agent.budget.real):
                self.stopped = stops(callbacks.on_step())
            if not agent.driver.episode_length:
                callbacks.on_rollout_end()
                in_rollout = False
            report()
        if in_rollout:
            callbacks.on_rollout_end()
        if agent.budget.real > self.first_step:
            agent.use_every_step(now=False)
        callbacks.on_training_end()


class Agent(StableBaselinesNames):
    def learn(
        self,
        total_timesteps: int,
        callback: Callbacks = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool | None = None,
        progress_bar: bool = False,
        *,
        episodes: int | None = None,
        checkpoint: PathLike | None = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Take exactly this many more real steps, unless `episodes` more end or a callback stops.

        Args:
            callback: A function, a `dynaloop.callbacks.BaseCallback`, or a list of them.
            log_interval: Episodes between the points of `tensorboard_log`, or lines of `verbose`.
            tb_log_name: Names the run's folder there. By default, the agent's name does.
            reset_num_timesteps: True starts a new folder there, and False goes on in the latest.
                The count of steps is never reset.
            checkpoint: A file that is kept up to date. If it exists, learning goes on from it.
        """
        steps, first = whole_number("total_timesteps", total_timesteps), self.budget.real
        episodes = NEVER if episodes is None else whole_number("episodes", episodes)
        quota = Quota(min(first + steps, NEVER), min(self.episode_count + episodes, NEVER))
        interval = whole_number("log_interval", log_interval, least=1)
        if self.verbose:
            progress = Commentary(self, interval, progress)
        if steps:
            self.driver.most_steps = quota.step
        try:
            if callback is None and checkpoint is None and not (self.logger.root or progress_bar):
                self.advance(quota, lambda: progress(self.budget.real - first, steps))
            else:
                learning = Learning(self, quota, callback, checkpoint)
                if not learning.resume():
                    self.logger.choose_folder(tb_log_name or self.name, reset_num_timesteps)
                learning.run(interval, progress, progress_bar)
        finally:
            if self._driver is not None:
                self._driver.settle()
        if self.is_spent and (taken := self.budget.real - first) < steps:
            warnings.warn(
                f"{self.n_envs} copies step together, so learn() took {taken:,} steps of the "
                f"{steps:,}. One more step of each would have passed them.",
                stacklevel=2,
            )
        self._end_learning(self.budget.real - first)
        return self
