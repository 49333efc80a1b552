"""The learned model, for users: predictions, their error, and a Gymnasium environment."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from dynaloop.control.diagnostics import MAX_ROLLOUT_LENGTH, RolloutError, held_out_misses
from dynaloop.control.neural.compilation import compiled_context, single_precision
from dynaloop.control.neural.learner import Learner
from dynaloop.control.neural.model import World
from dynaloop.control.neural.network import Array
from dynaloop.control.neural.state import Design, Model, Units
from dynaloop.control.rollout import Metered
from dynaloop.core.errors import DynaloopError
from dynaloop.data.transitions import Transitions


class Prediction(NamedTuple):
    """One imagined step, as the mean over the ensemble.

    Attributes:
        disagreement: The members' standard deviation, for each number of the flat observation.
    """

    observation: Any
    reward: float
    termination_chance: float
    disagreement: np.ndarray


@partial(jax.jit, static_argnums=0)
def _every_member(
    design: Design, units: Units, model: Model, state: Array, action: Array, noise: Array
) -> tuple[Array, Array, Array]:
    world = World.of(design, units, model)
    state, action = (jnp.broadcast_to(x, (design.members, *x.shape)) for x in (state, action))
    next_state, mean = world.step(state, action, noise)
    return next_state, *world.outcome(state, action, next_state, mean)


class LearnedModel:
    """Everything that it gives is imagined, and is charged to the agent's imagined budget."""

    def __init__(self, learner: Learner) -> None:
        if (known := learner.newest_knowledge()) is None:
            raise DynaloopError(
                "There is no model before the first learning round. "
                "Call learn() or remember(), or plan() after steps of your own."
            )
        learner.require_functions()
        self._learner, self._units = learner, known.units
        self._parts = single_precision((self._units, known.model))
        self._starts = learner.experience.steps(learner.experience.episode_starts()).state

    def _members(
        self, states: np.ndarray, actions: np.ndarray, noise: ArrayLike = 0.0
    ) -> tuple[np.ndarray, ...]:
        """Each member's next states, rewards and chances of termination, in the user's units."""
        units, learner = self._units, self._learner
        noise = np.broadcast_to(noise, states.shape)
        rows = single_precision(((states - units.centre) / units.spread, actions, noise))
        with compiled_context():
            outputs = _every_member(learner.design, *self._parts, *rows)
        next_states, rewards, ends = (np.asarray(output, float) for output in outputs)
        learner.budget.imagined += len(states)
        rewards = units.reward_centre + units.reward_spread * rewards
        return units.centre + units.spread * next_states, rewards, ends

    def predict(self, observation: Any, action: Any) -> Prediction:
        """What the model expects one action to bring."""
        observations, actions = self._learner.observations, self._learner.actions
        rows = observations.flat(observation)[None], actions.from_world(action)[None]
        states, rewards, ends = (output[:, 0] for output in self._members(*rows))
        expected = observations.restore(states.mean(axis=0))
        return Prediction(expected, float(rewards.mean()), float(ends.mean()), states.std(axis=0))

    def rollout_errors(self, held_out: Transitions) -> list[RolloutError]:
        """Replay the actions of episodes that the agent never learned from, and compare."""
        states, actions = self._learner.rows_of(held_out)
        data = Transitions(states, actions, held_out.next_states, held_out.episodes)
        longest = min(MAX_ROLLOUT_LENGTH, int(np.bincount(data.episodes).max()))
        model = Metered(lambda states, actions: self._members(states, actions)[0].mean(axis=0))
        squares, counts = held_out_misses(model, data, longest)
        return [
            RolloutError(index + 1, *np.sqrt(squares[:, index] / counts[index]).tolist())
            for index in np.flatnonzero(counts).tolist()
        ]

    def mean_return(self, policy: Callable[[Any], Any], starts: np.ndarray, steps: int) -> float:
        """What a policy of flat observations and the world's actions is expected to earn."""
        states, going, total = starts, np.ones(len(starts)), 0.0
        for _ in range(steps):
            actions = np.array([self._learner.actions.from_world(one) for one in policy(states)])
            states, rewards, ends = (each.mean(axis=0) for each in self._members(states, actions))
            total, going = total + going @ rewards, going * (1 - ends)
            if going.max() < 1e-3:
                break
        return total / len(starts)

    def as_env(self, max_episode_steps: int | None = None) -> gym.Env:
        """The model as an environment. By default its episodes are as long as the real ones."""
        learner = self._learner
        limit = max_episode_steps or learner.episode_limit or learner.experience.longest_episode()
        return gym.wrappers.TimeLimit(ImaginedEnv(self), limit)


class ImaginedEnv(gym.Env):
    """Episodes begin where real ones did, and each follows one member, with its noise.

    `reset(options={"observation": observation})` chooses the start.
    """

    def __init__(self, model: LearnedModel) -> None:
        self.model = model
        self._observations, self._actions = model._learner.observations, model._learner.actions
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        self._state, self._member = model._starts[0], 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._member = int(self.np_random.integers(self.model._learner.design.members))
        self._state = self.np_random.choice(self.model._starts)
        if options and "observation" in options:
            self._state = self._observations.flat(options["observation"])
        return self._observations.restore(self._state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        noise = self.np_random.standard_normal(len(self._state))
        outputs = self.model._members(
            self._state[None], self._actions.from_world(action)[None], noise
        )
        self._state, reward, ends = (output[self._member, 0] for output in outputs)
        terminated = bool(self.np_random.random() < ends)
        return self._observations.restore(self._state), float(reward), terminated, False, {}
