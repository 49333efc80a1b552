"""Stepping a Gymnasium environment for a neural agent."""

from time import perf_counter
from typing import Any

import numpy as np

from dynaloop.agents.conventions import Conventions
from dynaloop.agents.driver import SLICE_SECONDS, Driver
from dynaloop.agents.masks import Mask
from dynaloop.core.ownership import take_ownership, time_limit
from dynaloop.core.signals import checked_reward
from dynaloop.models.ensemble.state import Steps
from dynaloop.neural.experience import OpenEpisode
from dynaloop.neural.explorer import Explorer


class NeuralDriver(Driver):
    def __init__(self, conventions: Conventions, explorer: Explorer, seed: int) -> None:
        super().__init__(conventions, seed)
        self.explorer, self.learner = explorer, explorer.learner
        self.learner.episode_limit = time_limit(self.env)
        self._state = np.zeros(0)
        self._mask: Mask | None = None

    @property
    def episode_length(self) -> int:
        return self.learner.experience.open.get(0, OpenEpisode()).length

    def _position(self) -> Any:
        return [self._state, self._mask and list(self._mask)]

    def _return_to(self, position: Any) -> None:
        self._state = np.array(position[0], float)
        self._mask = position[1] and np.array(position[1], bool).tobytes()

    def _fingerprint(self) -> list[Any]:
        return [self.learner.experience.count, *super()._fingerprint()]

    def run(self, steps: int) -> None:
        """Take up to this many steps: fewer if the episode ends, or if they are slow."""
        env, learner, pause_at = self.world, self.learner, perf_counter() + SLICE_SECONDS
        experience, budget = learner.experience, learner.budget
        if self._left_as != self._fingerprint():
            take_ownership(env)
            experience.open.clear()
        self._left_as = None
        if experience.between_episodes:
            self._arrive(*self._reset_env(budget.real))
        elif self._mask_may_have_changed:
            self._mask = self.masks.of_step(self.last_step[1], self.last_step[5])
        for _ in range(steps):
            state, mask = self._state, self._mask
            action = self.explorer.action(state, mask)
            applied = learner.actions.from_world(action)
            observation, reward, terminated, truncated, info = answer = env.step(action)
            budget.real += 1  # a step that is refused below was still taken
            self.last_step = (action, *answer)
            self._arrive(observation, info, terminated, truncated)
            step = Steps(state, applied, checked_reward(reward), self._state, bool(terminated))
            learner.add(step, bool(truncated), self.explorer.source, mask)
            if experience.between_episodes or perf_counter() > pause_at:
                break
        self._left_as = self._fingerprint()

    def _arrive(
        self,
        observation: Any,
        info: dict[str, Any],
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        self._state = self.learner.observations.flat(observation)
        self._mask = None if terminated or truncated else self.masks.of_step(observation, info)
