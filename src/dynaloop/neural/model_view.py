"""The learned ensemble as a `Model`, in the user's units."""

from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array
from dynaloop.models.base import BaseModel
from dynaloop.models.ensemble.dynamics import DynamicsModel
from dynaloop.models.ensemble.state import EnsembleConfig, EnsembleParams, Normaliser
from dynaloop.models.env import ModelEnv, time_limited
from dynaloop.neural.compilation import compiled_context, single_precision
from dynaloop.neural.learner import Learner


class Prediction(NamedTuple):
    """One imagined step, as the mean over the ensemble.

    Attributes:
        disagreement: The members' standard deviation, for each number of the flat observation.
    """

    observation: Any
    reward: float
    termination_chance: float
    disagreement: np.ndarray


def _for_every_member(config: EnsembleConfig, *rows: Array) -> list[Array]:
    return [jnp.broadcast_to(each, (config.members, *each.shape)) for each in rows]


@partial(jax.jit, static_argnums=0)
def _next_states(
    config: EnsembleConfig, scales: Normaliser, params: EnsembleParams, *step: Array
) -> Array:
    return DynamicsModel.of(config, scales, params).step(*_for_every_member(config, *step))[0]


@partial(jax.jit, static_argnums=0)
def _outcomes(
    config: EnsembleConfig, scales: Normaliser, params: EnsembleParams, *step: Array
) -> Array:
    model = DynamicsModel.of(config, scales, params)
    state, action, next_state = _for_every_member(config, *step)
    mean = model.step(state, action, 0.0)[1]
    return jnp.stack(model.outcome(state, action, next_state, mean), axis=-1)


class LearnedModel(BaseModel):
    """Its steps are charged to the agent's imagined budget."""

    def __init__(self, learner: Learner) -> None:
        if (known := learner.newest_state()) is None:
            raise DynaloopError(
                "There is no model before the first learning round. "
                "Call learn() or remember(), or plan() after steps of your own."
            )
        learner.require_functions()
        self._learner, self._scales, self._members = learner, known.scales, slice(None)
        self._parts = single_precision((self._scales, known.model))
        self._starts = learner.experience.steps(learner.experience.episode_starts()).state

    @property
    def sizes(self) -> tuple[int, int]:
        actions = self._learner.actions
        return self._learner.observations.size, 1 if actions.discrete else actions.size

    @property
    def starts(self) -> np.ndarray:
        return self._starts

    def member(self, rng: np.random.Generator) -> Self:
        one, index = copy(self), int(rng.integers(self._learner.config.members))
        one._members = slice(index, index + 1)
        return one

    def _call(self, compiled: Any, state: Array, action: Array, third: Array) -> np.ndarray:
        learner, scales = self._learner, self._scales
        actions = np.array([learner.actions.from_world(row) for row in action])
        rows = single_precision(((state - scales.centre) / scales.spread, actions, third))
        with compiled_context():
            return np.asarray(compiled(learner.config, *self._parts, *rows), float)[self._members]

    def _step_each(self, state: Array, action: Array, noise: Array) -> np.ndarray:
        following = self._call(_next_states, state, action, np.broadcast_to(noise, state.shape))
        self._learner.budget.imagined += len(state)
        return self._scales.centre + self._scales.spread * following

    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]:
        following = self._step_each(state, action, noise).mean(axis=0)
        return following, following

    def objective(
        self, observation: Array, action: Array, next_observation: Array, time: int
    ) -> tuple[Array, Array, Array]:
        """The `Objective` that the agent learned, or was handed."""
        scales = self._scales
        following = (next_observation - scales.centre) / scales.spread
        reward, ends = self._call(_outcomes, observation, action, following).mean(axis=0).T
        return scales.reward_centre + scales.reward_spread * reward, ends, np.zeros(len(ends))

    def predict(self, observation: Any, action: Any) -> Prediction:
        """What the model expects one action to bring."""
        state = self._learner.observations.flat(observation)[None]
        each = self._step_each(state, [action], 0.0)
        reward, ends, _ = self.objective(state, [action], each.mean(axis=0), 0)
        expected = self._learner.observations.restore(each.mean(axis=0)[0])
        return Prediction(expected, float(reward[0]), float(ends[0]), each.std(axis=0)[0])

    def as_env(self, max_episode_steps: int | None = None) -> gym.Env:
        """Episodes begin where real ones did, and by default are as long."""
        learner = self._learner
        usual = learner.episode_limit or learner.experience.longest_episode()
        spaces = learner.actions.space, learner.observations.space
        env = ModelEnv(self, self.objective, self.starts, *spaces)
        return time_limited(env, max_episode_steps, usual)
