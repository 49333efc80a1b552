"""Stepping a Gymnasium environment for an agent."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.control.neural.learner import Learner
from dynaloop.core.custody import fingerprint, take_custody, time_limit
from dynaloop.core.seeds import derive_seed
from dynaloop.core.signals import checked_reward, mask_reader


class Driver:
    """Runs one agent in one environment, and remembers where the episode stands."""

    def __init__(self, env: gym.Env, learner: Learner, seed: int) -> None:
        self.env, self.learner, self.seed = env, learner, seed
        learner.episode_limit = time_limit(env)
        self._read_mask = mask_reader(env)
        self._state, self._mask = np.zeros(0), None
        self._left_as: list[Any] | None = None

    def run(self, steps: int, act: Callable[[np.ndarray, Any], Any]) -> None:
        env, learner = self.env, self.learner
        experience, budget = learner.experience, learner.budget
        if self._left_as != [experience.count, *fingerprint(env)]:
            take_custody(env)
            experience.between_episodes = True
        self._left_as = None  # if these steps are cut short, the episode's state is unknown
        for _ in range(steps):
            if experience.between_episodes:
                self._arrive(*env.reset(seed=derive_seed(self.seed, "world", budget.real)))
            state, action = self._state, act(self._state, self._mask)
            applied = learner.actions.from_world(action)
            observation, reward, terminated, truncated, info = env.step(action)
            budget.real += 1  # a step that is refused below was still taken
            self._arrive(observation, info)
            outcome = checked_reward(reward), self._state, bool(terminated), bool(truncated)
            experience.add(state, applied, *outcome)
        self._left_as = [experience.count, *fingerprint(env)]

    def _arrive(self, observation: Any, info: dict[str, Any]) -> None:
        self._state, self._mask = self.learner.observations.flat(observation), self._read_mask(info)
