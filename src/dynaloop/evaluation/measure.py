"""Measuring a policy in the world."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.agents.adapter import PolicyAdapter, action_checker
from dynaloop.agents.base import BaseAgent
from dynaloop.agents.masks import ActionMasks
from dynaloop.agents.normalisers import Measuring
from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.ownership import take_ownership, time_limit
from dynaloop.core.protocols import Learner, Policy, Progress, Tabular, no_progress
from dynaloop.core.seeds import reset_seed
from dynaloop.core.settings import whole_number
from dynaloop.core.signals import checked_reward, require_single_env
from dynaloop.core.spaces import describe, is_discrete
from dynaloop.evaluation.cautions import Diagnostics
from dynaloop.evaluation.intervals import Estimate, estimate
from dynaloop.evaluation.policies import OpenLoopPolicy

MAX_EPISODES = 10_000_000


@dataclass(frozen=True, repr=False)
class Evaluation(Estimate):
    """The measured mean return, its 95% interval, and the episodes behind them.

    Attributes:
        cut_episodes: Those that had not ended after `max_episode_steps`.
        imagined: The mean return that an agent's own model expects from the same starts.
        outside_data: The share of steps in states unlike any that the agent learned from.
        cautions: What is alarming in those two, with the remedy.
        in_model: The environment was a model's, so even `mean` is imagined.
    """

    returns: np.ndarray
    lengths: np.ndarray
    cut_episodes: int
    max_episode_steps: int
    imagined: float | None = None
    outside_data: float | None = None
    cautions: list[str] = field(default_factory=list)
    in_model: bool = False

    def __repr__(self) -> str:
        source = "imagined" if self.in_model else "measured"
        text = f"{source} return {super().__str__()} over {self.samples} episodes"
        if self.cut_episodes:
            text += f"; {self.cut_episodes} were cut after {self.max_episode_steps:,} steps"
        return "\n".join([*self.cautions, text])

    __str__ = __repr__


def default_episode_steps(env: gym.Env) -> int:
    """The env's own time limit. Without one, enough to cross a maze, yet soon over for a loop."""
    space = env.observation_space
    states = int(space.n) if isinstance(space, gym.spaces.Discrete) else 0
    return time_limit(env) or min(max(1000, states), 100_000)


def is_model(env: gym.Env) -> bool:
    """Whether all that happens in this environment is imagined."""
    return bool(env.unwrapped.metadata.get("imagined"))


def require_same_spaces(policy: Any, env: gym.Env) -> None:
    wanted, given = getattr(policy, "goal_signals", None), env.metadata.get("goal_signals")
    if wanted and given and wanted != given:
        raise DynaloopError(
            f"The controller is for {wanted}, but this environment has {given}. "
            "Improve again, with this model and goal."
        )
    for role in ("observation_space", "action_space"):
        if not isinstance(own := getattr(policy, role, None), gym.Space):
            continue
        other = getattr(env, role)
        both_discrete = is_discrete(own) and is_discrete(other)
        if not (describe(own) == describe(other) if both_discrete else own.shape == other.shape):
            raise DynaloopError(
                f"The agent has the {role} {own}, but this environment has {other}. "
                "Evaluate it in the environment it was trained in."
            )


class Evaluator:
    """Runs one policy's episodes in a world, one at a time, and keeps their results.

    Episodes are numbered, and evaluators with the same `seed` meet the same start in the same one.

    Args:
        budget: Is charged for the steps, in place of the policy's own.
        diagnose: Whether to set an agent's episodes beside its data and its model.
    """

    def __init__(
        self,
        policy: Any,
        env: gym.Env,
        seed: int,
        max_episode_steps: int | None = None,
        budget: Budget | None = None,
        diagnose: bool = False,
    ) -> None:
        require_single_env(env)
        require_same_spaces(policy, env)
        limit = default_episode_steps(env) if max_episode_steps is None else max_episode_steps
        self.limit = whole_number("max_episode_steps", limit, least=1)
        self.env, self.seed, self._adapter = env, whole_number("seed", seed), PolicyAdapter(policy)
        self._budget = budget or (policy.budget if isinstance(policy, BaseAgent) else Budget())
        self._diagnostics = (
            Diagnostics(policy) if diagnose and isinstance(policy, Learner) else None
        )
        own = policy.conventions if isinstance(policy, BaseAgent) else None
        obeys = own is None or own.masks.obey
        tabular = isinstance(policy, Tabular)
        masks = ActionMasks(env.observation_space, env.action_space, env, obeys, tabular)
        is_open_loop = isinstance(policy, OpenLoopPolicy)
        is_users = not (own or is_open_loop)
        self._read_mask = masks.as_given if is_users else masks.of_step
        self._checked = action_checker(env.action_space) if is_users else lambda action: action
        self._measuring = Measuring(env, normalised=not (own and own.learned_in_world_units))
        self._policy_units: Any = own.given_world_units if own else nullcontext
        self._episode: Any = self._episode_in_python
        is_table = tabular and policy.policy_is_a_table
        if isinstance(env.observation_space, gym.spaces.Discrete) and (is_table or is_open_loop):
            from dynaloop.evaluation.table_episodes import table_episodes  # which needs Numba

            compiled = table_episodes(policy, env, self._budget, self._diagnostics)
            self._episode = compiled or self._episode
        self.returns: list[float] = []
        self._ends: list[list[int]] = []  # each episode's length, terminated and truncated

    def run_episode(self) -> None:
        take_ownership(self.env)
        seed = reset_seed(self.seed, "evaluation", len(self.returns))
        with self._measuring.held(), self._policy_units():
            total, *end = self._episode(seed, self.limit)
        self.returns.append(total)
        self._ends.append(end)

    def _episode_in_python(self, seed: int, limit: int) -> tuple[float, int, bool, bool]:
        """The return, the length, and whether the world terminated or truncated the episode."""
        env, diagnostics, act = self.env, self._diagnostics, self._adapter.new_episode()
        total, length, terminated, truncated = 0.0, 0, False, False
        observation, info = env.reset(seed=seed)
        if diagnostics is not None:
            diagnostics.see_start(observation)
        try:
            while length < limit and not (terminated or truncated):
                if diagnostics is not None:
                    diagnostics.see(observation)
                action = self._checked(act(observation, self._read_mask(observation, info)))
                observation, reward, terminated, truncated, info = env.step(action)
                length += 1
                total += checked_reward(reward)
        finally:
            self._budget.evaluation += length
        return total, length, bool(terminated), bool(truncated)

    def evaluation(self) -> Evaluation:
        returns, (lengths, terminated, truncated) = np.array(self.returns), np.array(self._ends).T
        horizon = round(np.mean(lengths[terminated == 0].tolist() or self.limit))
        found = {} if self._diagnostics is None else self._diagnostics.findings(returns, horizon)
        return Evaluation(
            **vars(estimate(returns)),
            returns=returns,
            lengths=lengths,
            cut_episodes=int(np.sum(terminated + truncated == 0)),
            max_episode_steps=self.limit,
            in_model=is_model(self.env),
            **found,
        )

    def measure(self, episodes: int, progress: Progress = no_progress) -> Evaluation:
        if (episodes := whole_number("episodes", episodes, least=1)) > MAX_EPISODES:
            raise DynaloopError(f"episodes cannot be {episodes:,}. Give at most {MAX_EPISODES:,}.")
        for episode in range(episodes):
            self.run_episode()
            progress(episode + 1, episodes)
        return self.evaluation()


def evaluate(
    agent: Policy | Callable[..., Any],
    env: gym.Env,
    episodes: int = 100,
    *,
    seed: int = 0,
    max_episode_steps: int | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Measure a deterministic policy. It never trains, and charges an agent's `budget.evaluation`.

    Each episode has its own seed, made from `seed`, so two policies that are evaluated with the
    same one meet the same starts. Returns are in the world's units, even under `NormalizeReward`.

    Args:
        agent: An agent, anything with Stable-Baselines3's `predict`, or a function from an
            observation to an action.
    """
    return Evaluator(agent, env, seed, max_episode_steps, diagnose=True).measure(episodes, progress)
