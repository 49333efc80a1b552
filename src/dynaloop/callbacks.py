"""Ready-made callbacks for `learn`, with Stable-Baselines3's names and arguments."""

import math
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.agents.callbacks import BaseCallback, CallbackList, Callbacks, as_callback, stops
from dynaloop.core.errors import DynaloopError
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import whole_number
from dynaloop.core.signals import require_single_env
from dynaloop.core.store import PathLike, write_atomically
from dynaloop.evaluation.measure import Evaluation, Evaluator, require_same_spaces

__all__ = [
    "BaseCallback",
    "CallbackList",
    "CheckpointCallback",
    "EvalCallback",
    "EveryNTimesteps",
    "StopTrainingOnMaxEpisodes",
    "StopTrainingOnNoModelImprovement",
    "StopTrainingOnRewardThreshold",
]


class _Periodic(BaseCallback):
    """Has work when the real steps are a multiple of `period`. Between, learning runs freely."""

    def __init__(self, name: str, period: int, verbose: int) -> None:
        super().__init__(verbose)
        self.period = whole_number(name, period, least=1)

    def next_call(self, step: int) -> int | None:
        if type(self)._on_step is not _Periodic._on_step:  # a subclass that wants every step
            return None
        return (step // self.period + 1) * self.period

    def _adopt(self, callback: Callbacks) -> Any:
        child = as_callback(callback)
        child.parent = self
        return child

    def _on_step(self) -> bool:
        return bool(self.num_timesteps % self.period) or not stops(self._on_period())

    def _on_period(self) -> Any:
        """Return False to stop."""


class EveryNTimesteps(_Periodic):
    """Calls a callback every `n_steps` real steps."""

    def __init__(self, n_steps: int, callback: Callbacks) -> None:
        super().__init__("n_steps", n_steps, 0)
        self.callback = self._adopt(callback)

    def children(self) -> Sequence[Any]:
        return [self.callback]

    def _on_period(self) -> Any:
        return self.callback.on_step()


class CheckpointCallback(_Periodic):
    """Saves the agent every `save_freq` real steps, as `PREFIX_STEPS_steps.safetensors`."""

    def __init__(
        self, save_freq: int, save_path: PathLike, name_prefix: str = "rl_model", verbose: int = 0
    ) -> None:
        super().__init__("save_freq", save_freq, verbose)
        self.save_path, self.name_prefix = save_path, name_prefix

    def _on_period(self) -> None:
        path = Path(self.save_path, f"{self.name_prefix}_{self.num_timesteps}_steps.safetensors")
        self.model.use_every_step()
        self.model.save(path)
        if self.verbose:
            print(f"Saved {path}")


class EvalCallback(_Periodic):
    """Measures the deterministic policy every `eval_freq` real steps, always from the same starts.

    Args:
        eval_env: An environment of its own. Its steps are charged to `budget.evaluation`.
        log_path: A folder for `evaluations.npz`: `timesteps`, `results` and `ep_lengths`.
        best_model_save_path: A folder for `best_model.safetensors`, the best agent so far.
    """

    checkpointed = ("evaluations_timesteps", "evaluations_results", "evaluations_length")

    def __init__(
        self,
        eval_env: gym.Env,
        callback_on_new_best: Callbacks = None,
        callback_after_eval: Callbacks = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10_000,
        log_path: PathLike | None = None,
        best_model_save_path: PathLike | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
    ) -> None:
        super().__init__("eval_freq", eval_freq, verbose)
        require_single_env(eval_env)
        if render or not deterministic:
            raise DynaloopError(
                "EvalCallback measures the deterministic policy, and does not render. Leave out "
                "those arguments; to watch, make eval_env with render_mode='human'."
            )
        self.eval_env = eval_env
        self.n_eval_episodes = whole_number("n_eval_episodes", n_eval_episodes, least=1)
        self.log_path, self.best_model_save_path = log_path, best_model_save_path
        self.callback_on_new_best = self._adopt(callback_on_new_best)
        self.callback = self._adopt(callback_after_eval)
        self.evaluations_timesteps: list[int] = []
        self.evaluations_results: list[list[float]] = []
        self.evaluations_length: list[list[int]] = []

    @property
    def mean_rewards(self) -> np.ndarray:
        return np.reshape(self.evaluations_results, (-1, self.n_eval_episodes)).mean(axis=1)

    @property
    def best_mean_reward(self) -> float:
        return float(self.mean_rewards.max(initial=-math.inf))

    @property
    def last_mean_reward(self) -> float:
        return float(self.mean_rewards[-1]) if self.evaluations_results else -math.inf

    def children(self) -> Sequence[Any]:
        return [self.callback_on_new_best, self.callback]

    def _init_callback(self) -> None:
        require_same_spaces(self.model, self.eval_env)
        if self.eval_env.unwrapped is self.model.driver.env.unwrapped:
            raise DynaloopError(
                "Evaluating in the training environment would cut its episodes, and change what "
                "is learned. Give EvalCallback its own, or evaluate between calls to learn()."
            )

    def _on_period(self) -> bool:
        agent, best = self.model, self.best_mean_reward
        agent.use_every_step()
        measured = Evaluator(agent, self.eval_env, self._seed()).measure(self.n_eval_episodes)
        self.evaluations_timesteps.append(self.num_timesteps)
        self.evaluations_results.append(measured.returns.tolist())
        self.evaluations_length.append(measured.lengths.tolist())
        self._log(measured)
        answers = []
        if self.last_mean_reward > best:
            if self.best_model_save_path is not None:
                agent.save(Path(self.best_model_save_path, "best_model.safetensors"))
            answers.append(self.callback_on_new_best.on_step())
        return not any(map(stops, [*answers, self.callback.on_step()]))

    def _seed(self) -> int:
        """Not the starts of a later `evaluate`, which choosing the best would otherwise flatter."""
        return derive_seed(self.model.seed, "choosing the best")

    def _log(self, measured: Evaluation) -> None:
        if self.verbose:
            print(f"After {self.num_timesteps:,} real steps: {measured}")
        self.logger.record_evaluation(measured)
        self.logger.dump(self.num_timesteps)
        if self.log_path is not None:
            np.savez(
                content := BytesIO(),
                timesteps=self.evaluations_timesteps,
                results=self.evaluations_results,
                ep_lengths=self.evaluations_length,
            )
            write_atomically(Path(self.log_path, "evaluations.npz"), content.getvalue())


class _AfterEvaluation(BaseCallback):
    def _init_callback(self) -> None:
        if not isinstance(self.parent, EvalCallback):
            raise DynaloopError(
                f"{type(self).__name__} judges measured returns. Pass it to an EvalCallback, as "
                "callback_on_new_best or callback_after_eval."
            )

    def _stop_if(self, condition: bool, reason: str) -> bool:
        if condition and self.verbose:
            print(f"Stopping after {self.num_timesteps:,} real steps: {reason}")
        return not condition


class StopTrainingOnRewardThreshold(_AfterEvaluation):
    """Stops once an evaluation's mean return has reached `reward_threshold`."""

    def __init__(self, reward_threshold: float, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.reward_threshold = float(reward_threshold)

    def _on_step(self) -> bool:
        best = self.parent.best_mean_reward
        return self._stop_if(best >= self.reward_threshold, f"the mean return is {best:.4g}")


class StopTrainingOnNoModelImprovement(_AfterEvaluation):
    """Stops after more than `max_no_improvement_evals` evaluations in a row with no new best.

    The first `min_evals` are not counted. Pass it as `callback_after_eval`.
    """

    def __init__(self, max_no_improvement_evals: int, min_evals: int = 0, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.patience = whole_number("max_no_improvement_evals", max_no_improvement_evals)
        self.min_evals = whole_number("min_evals", min_evals)

    def _on_step(self) -> bool:
        means = self.parent.mean_rewards
        idle = len(means) - max(means.argmax() + 1, self.min_evals)
        return self._stop_if(idle > self.patience, f"{idle} evaluations found no new best")


class StopTrainingOnMaxEpisodes(BaseCallback):
    """Stops once `max_episodes` have ended. `learn(episodes=...)` does the same, faster."""

    checkpointed = ("n_episodes",)

    def __init__(self, max_episodes: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_episodes, self.n_episodes = whole_number("max_episodes", max_episodes, 1), 0

    def _on_step(self) -> bool:
        self.n_episodes += int(self.locals["dones"][0])
        return self.n_episodes < self.max_episodes
