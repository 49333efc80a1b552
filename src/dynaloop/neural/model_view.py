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
from dynaloop.models.ensemble.dynamics import World
from dynaloop.models.ensemble.state import Design, Model, Units
from dynaloop.models.env import ModelEnv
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


def _for_every_member(design: Design, *rows: Array) -> list[Array]:
    return [jnp.broadcast_to(each, (design.members, *each.shape)) for each in rows]


@partial(jax.jit, static_argnums=0)
def _next_states(design: Design, units: Units, model: Model, *step: Array) -> Array:
    return World.of(design, units, model).step(*_for_every_member(design, *step))[0]


@partial(jax.jit, static_argnums=0)
def _outcomes(design: Design, units: Units, model: Model, *step: Array) -> Array:
    world = World.of(design, units, model)
    state, action, next_state = _for_every_member(design, *step)
    mean = world.step(state, action, 0.0)[1]
    return jnp.stack(world.outcome(state, action, next_state, mean), axis=-1)


class LearnedModel(BaseModel):
    """Its steps are charged to the agent's imagined budget."""

    def __init__(self, learner: Learner) -> None:
        if (known := learner.newest_knowledge()) is None:
            raise DynaloopError(
                "There is no model before the first learning round. "
                "Call learn() or remember(), or plan() after steps of your own."
            )
        learner.require_functions()
        self._learner, self._units, self._members = learner, known.units, slice(None)
        self._parts = single_precision((self._units, known.model))
        self._starts = learner.experience.steps(learner.experience.episode_starts()).state

    @property
    def sizes(self) -> tuple[int, int]:
        actions = self._learner.actions
        return self._learner.observations.size, 1 if actions.discrete else actions.size

    @property
    def starts(self) -> np.ndarray:
        return self._starts

    def member(self, rng: np.random.Generator) -> Self:
        one, index = copy(self), int(rng.integers(self._learner.design.members))
        one._members = slice(index, index + 1)
        return one

    def _call(self, compiled: Any, state: Array, action: Array, third: Array) -> np.ndarray:
        learner, units = self._learner, self._units
        actions = np.array([learner.actions.from_world(row) for row in action])
        rows = single_precision(((state - units.centre) / units.spread, actions, third))
        with compiled_context():
            return np.asarray(compiled(learner.design, *self._parts, *rows), float)[self._members]

    def _step_each(self, state: Array, action: Array, noise: Array) -> np.ndarray:
        following = self._call(_next_states, state, action, np.broadcast_to(noise, state.shape))
        self._learner.budget.imagined += len(state)
        return self._units.centre + self._units.spread * following

    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]:
        following = self._step_each(state, action, noise).mean(axis=0)
        return following, following

    def objective(
        self, observation: Array, action: Array, next_observation: Array, time: int
    ) -> tuple[Array, Array, Array]:
        """The `Objective` that the agent learned, or was handed."""
        units = self._units
        following = (next_observation - units.centre) / units.spread
        reward, ends = self._call(_outcomes, observation, action, following).mean(axis=0).T
        return units.reward_centre + units.reward_spread * reward, ends, np.zeros(len(ends))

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
        limit = max_episode_steps or learner.episode_limit or learner.experience.longest_episode()
        spaces = learner.actions.space, learner.observations.space
        return gym.wrappers.TimeLimit(ModelEnv(self, self.objective, self.starts, *spaces), limit)
