"""The learned ensemble as a `Model`, in the user's units."""

from copy import copy
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array
from dynaloop.core.spaces import numbers_of
from dynaloop.data.datasets import batch_rows
from dynaloop.models.base import BaseModel
from dynaloop.models.env import ModelEnv, time_limited
from dynaloop.models.rollout import imagined_return
from dynaloop.neural.acting import Actor, Past, states_after
from dynaloop.neural.compilation import compiled_context
from dynaloop.neural.given_model import GivenModel
from dynaloop.neural.learner import Learner


class Prediction(NamedTuple):
    """One imagined step, as the mean over the ensemble. For a batch, each field is stacked.

    Attributes:
        disagreement: The members' standard deviation, for each number of the flat observation.
    """

    observation: Any
    reward: Any
    termination_chance: Any
    disagreement: np.ndarray


class LearnedModel(BaseModel):
    """Its steps are charged to the agent's imagined budget.

    Its state is the flat observation, and then whatever the agent remembers.
    """

    def __init__(self, learner: Learner) -> None:
        learner.require_functions()
        learner.require_model()
        if (known := learner.newest_state()) is None:
            raise DynaloopError(
                "There is no model before the first learning round. "
                "Call learn() or remember(), or plan() after steps of your own."
            )
        self.learner, self.known, self._members = learner, known, slice(None)
        self._scales, self._encoding = known.scales, known.encoding
        self._model = learner.dynamics(known)
        self._starts = learner.experience.steps(learner.experience.episode_starts()).state

    @property
    def sizes(self) -> tuple[int, int]:
        return self.learner.observations.size, self.learner.actions.count

    @property
    def starts(self) -> np.ndarray:
        return self._starts

    def member(self, rng: np.random.Generator) -> Self:
        one, index = copy(self), int(rng.integers(self.learner.settings.members))
        one._members = slice(index, index + 1)
        return one

    def _encoded(self, state: Array) -> np.ndarray:
        flat, memory = np.split(state, [self._encoding.observed], axis=-1)
        return np.concatenate([self._encoding.present(flat), memory], axis=-1)

    def _decoded(self, encoded: np.ndarray) -> np.ndarray:
        memory = encoded[..., self._encoding.present_size :]
        return np.concatenate([self._encoding.flat(encoded), memory], axis=-1)

    def normalised(self, encoded: np.ndarray) -> np.ndarray:
        return ((encoded - self._scales.centre) / self._scales.spread).astype(np.float32)

    def _rows(self, action: Array) -> np.ndarray:
        return self.learner.actions.from_numbers(action).astype(np.float32)

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        encoding = self._encoding
        if not encoding.history:
            return observation
        if state is None:
            return self._decoded(encoding.start(observation))
        step = self._encoded(state), self._rows(action), encoding.present(observation)
        return self._decoded(encoding.following(*step))

    def _step_each(self, state: Array, action: Array, noise: Array) -> np.ndarray:
        """Each member's next state."""
        if np.ndim(noise):  # one for each flat column, of which a count uses its first
            noise = noise[..., self._encoding.columns[1] <= 0]
        following = self._model.step(
            self.normalised(self._encoded(state)), self._rows(action), noise
        )
        self.learner.budget.imagined += len(state)
        return self._scales.centre + self._scales.spread * following[self._members]

    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]:
        following = self._decoded(self._step_each(state, action, noise).mean(axis=0))
        return following, following[:, : self._encoding.observed]

    def allowed(self, observation: Array) -> np.ndarray | None:
        """The action mask that is expected with each row. None if the agent has met none."""
        return self._model.allowed(self.normalised(self._encoding.start(observation)))

    def objective(
        self, observation: Array, action: Array, next_observation: Array, time: int
    ) -> tuple[Array, Array, Array]:
        """The `Objective` that the agent learned, or was handed."""
        scales, encoding = self._scales, self._encoding
        state, action = encoding.start(observation), self._rows(action)
        following = self.normalised(
            encoding.following(state, action, encoding.present(next_observation))
        )
        with compiled_context():  # for a function of the user's
            reward, ends = np.array(
                self._model.outcome(self.normalised(state), action, following), float
            )
        beyond = np.maximum(-self.learner.limits.room(next_observation), 0).sum(axis=1)
        return scales.reward_centre + scales.reward_spread * reward, ends, beyond

    def _expected(self, flat: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next observations from these starts, and the members' disagreement."""
        each = self._step_each(self.observe(None, None, flat), action, 0.0)
        return self._encoding.flat(each.mean(axis=0)), self._encoding.flat(each).std(axis=0)

    def predict(self, observation: Any, action: Any) -> Prediction:
        """What the model expects an action to bring, or each of a batch. It knows of no past."""
        observations, space = self.learner.observations, self.learner.actions.space
        flat, batched = observations.rows(observation)
        try:
            numbers = (
                batch_rows("actions", space, action) if batched else [numbers_of(space, action)]
            )
            numbers = np.reshape(numbers, (len(flat), self.learner.actions.count))
        except (IndexError, KeyError, TypeError, ValueError):
            raise DynaloopError(
                f"Cannot apply {action!r:.80}. Give one from {space} for each observation."
            ) from None
        expected, disagreement = self._expected(flat, numbers)
        reward, ends, _ = self.objective(flat, numbers, expected, 0)
        if batched:
            return Prediction(observations.restore(expected), reward, ends, disagreement)
        return Prediction(
            observations.restore(expected[0]), float(reward[0]), float(ends[0]), disagreement[0]
        )

    def imagined_return(self, starts: np.ndarray, steps: int) -> float:
        """That of the agent's deterministic policy, from flat observations."""
        actor, encoding, past = Actor(self.learner), self._encoding, None

        def act(flat: np.ndarray) -> np.ndarray:
            nonlocal past
            states = states_after(past, encoding, flat, None)
            preferred = actor.preference(self.known.policy, encoding, states)
            past = Past(
                states, actor.sample(preferred, None, self._model.allowed(self.normalised(states)))
            )
            return self.learner.actions.exact_numbers(past.actions)

        return imagined_return(self, self.objective, act, starts, steps)

    def as_env(self, max_episode_steps: int | None = None) -> gym.Env:
        """Episodes begin where real ones did, and by default are as long."""
        learner = self.learner
        usual = learner.episode_limit or learner.experience.longest_episode()
        spaces = learner.actions.space, learner.observations.space
        env = ModelEnv(self, self.objective, self.starts, *spaces)
        if self.known.model.masks is not None:
            env.masks = self.allowed
        return time_limited(env, max_episode_steps, usual)


class UsersModel(LearnedModel):
    """The dynamics that the user handed over, with the objective that the agent learned."""

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        self._given = GivenModel(learner.own_parts["model"])

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        return self._given.observe(state, action, observation)

    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]:
        self.learner.budget.imagined += len(action)
        return self._given.step(state, action, noise + np.zeros((len(action), self.sizes[0])))

    def _expected(self, flat: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.step(self.observe(None, None, flat), action)[1], np.zeros(flat.shape)
