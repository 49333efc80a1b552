"""Setting what a neural agent imagined beside what then happened."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from dynaloop.core.spaces import numbers_of
from dynaloop.data.transitions import Transitions
from dynaloop.models.observations import Observations

if TYPE_CHECKING:
    from dynaloop.neural.agent import NeuralDyna

MAX_RECORDED_STEPS = 20_000


class Recorder(gym.Wrapper):
    """Keeps the first steps taken in an environment. Evaluation's are held out from learning."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.rows: list[tuple[np.ndarray, np.ndarray, np.ndarray, int]] = []
        self._state, self._episode = np.zeros(0), 0
        self._flat = Observations(env.observation_space).flat

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._state, self._episode = self._flat(observation), self._episode + 1
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        applied, outcome = numbers_of(self.action_space, action), self.env.step(action)
        if len(self.rows) < MAX_RECORDED_STEPS:
            before, self._state = self._state, self._flat(outcome[0])
            self.rows.append((before, applied, self._state, self._episode))
        return outcome

    def transitions(self) -> Transitions:
        return Transitions(*zip(*self.rows, strict=True))


def imagination(agent: "NeuralDyna", held_out: Recorder, measured: float) -> dict[str, Any] | None:
    """Each round's imagined return, each training episode's real one, and the model's error."""
    if not agent.rounds:
        return None
    errors = agent.model.rollout_errors(held_out.transitions())
    return {
        "rounds": [one._asdict() for one in agent.rounds],
        "episodes": {"end_steps": agent.episodes.end_steps, "returns": agent.episodes.returns},
        "measured": measured,
        "steps": agent.budget.real,
        "rollout_errors": [asdict(error) for error in errors],
    }
