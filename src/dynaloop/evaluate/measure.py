"""Measuring a policy in the world."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.contracts import Agent, Progress, no_progress
from dynaloop.core.custody import take_custody, time_limit
from dynaloop.core.errors import DynaloopError
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import whole_number
from dynaloop.core.signals import checked_reward, mask_reader, require_single_env
from dynaloop.core.spaces import describe, is_discrete
from dynaloop.evaluate.intervals import Estimate, estimate

MAX_EPISODES = 10_000_000


@dataclass(frozen=True, repr=False)
class Evaluation(Estimate):
    """The measured mean return, its 95% interval, and the episodes behind them.

    `cut_episodes` counts those that had not ended after `max_episode_steps`.
    """

    returns: np.ndarray
    lengths: np.ndarray
    cut_episodes: int
    max_episode_steps: int

    def __repr__(self) -> str:
        text = f"measured return {super().__str__()} over {self.samples} episodes"
        if self.cut_episodes:
            text += f"; {self.cut_episodes} were cut after {self.max_episode_steps:,} steps"
        return text

    __str__ = __repr__


def default_episode_steps(env: gym.Env) -> int:
    """The env's own time limit. Without one, enough to cross a maze, yet soon over for a loop."""
    space = env.observation_space
    states = int(space.n) if isinstance(space, gym.spaces.Discrete) else 0
    return time_limit(env) or min(max(1000, states), 100_000)


def require_same_spaces(agent: Agent, env: gym.Env) -> None:
    for role in ("observation_space", "action_space"):
        own, other = getattr(agent, role), getattr(env, role)
        both_discrete = is_discrete(own) and is_discrete(other)
        if not (describe(own) == describe(other) if both_discrete else own.shape == other.shape):
            raise DynaloopError(
                f"The agent has the {role} {own}, but this environment has {other}. "
                "Evaluate it in the environment it was trained in."
            )


def _episode(agent: Agent, env: gym.Env, seed: int, limit: int) -> tuple[float, int, bool]:
    """The return, the length, and whether the episode had to be cut."""
    read_mask, total, length = mask_reader(env), 0.0, 0
    predict: Any = agent.predict
    observation, info = env.reset(seed=seed)
    try:
        while length < limit:
            if (mask := read_mask(info)) is None:
                action, _ = predict(observation, deterministic=True)
            else:
                action, _ = predict(observation, deterministic=True, action_masks=mask)
            observation, reward, terminated, truncated, info = env.step(action)
            length += 1
            total += checked_reward(reward)
            if terminated or truncated:
                return total, length, False
        return total, length, True
    finally:
        agent.budget.evaluation += length


def evaluate(
    agent: Agent,
    env: gym.Env,
    episodes: int = 100,
    *,
    seed: int = 0,
    max_episode_steps: int | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Run the agent's deterministic policy, and charge the steps to `budget.evaluation`.

    It never trains. Each episode has its own seed, made from `seed`, so two agents that are
    evaluated with the same one meet the same starts.
    """
    require_single_env(env)
    require_same_spaces(agent, env)
    if (episodes := whole_number("episodes", episodes, least=1)) > MAX_EPISODES:
        raise DynaloopError(f"episodes cannot be {episodes:,}. Give at most {MAX_EPISODES:,}.")
    limit = default_episode_steps(env) if max_episode_steps is None else max_episode_steps
    limit, seed = whole_number("max_episode_steps", limit, least=1), whole_number("seed", seed)
    take_custody(env)
    play = _compiled_player(agent, env) or _episode
    played = []
    for episode in range(episodes):
        played.append(play(agent, env, derive_seed(seed, "evaluation", episode), limit))
        progress(episode + 1, episodes)
    returns, lengths, cut = map(np.array, zip(*played, strict=True))
    return Evaluation(
        **vars(estimate(returns)),
        returns=returns,
        lengths=lengths,
        cut_episodes=int(cut.sum()),
        max_episode_steps=limit,
    )


def _compiled_player(agent: Any, env: gym.Env) -> Any:
    """A faster `_episode`, for a policy that is a table in a world that is one too."""
    if not getattr(agent, "policy_is_a_table", False):
        return None
    from dynaloop.evaluate.table_player import table_player  # only now is Numba needed

    return table_player(agent, env)
