"""The arrays that go into a learning round and come out of it.

Their shapes never depend on how much data there is, so a round compiles once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynaloop.models.ensemble.network import Array, Perceptron

KnownFunction = Callable[[Array, Array, Array], Array]

# With more observed and controlled numbers than this, networks are wider and rounds longer.
SMALL_TASK = 13


class Design(NamedTuple):
    """Everything that is fixed at compile time."""

    states: int
    actions: int
    discrete: bool
    members: int
    model_width: int
    model_depth: int
    policy_width: int
    rollouts: int
    horizon: int
    model_batch: int
    known_reward: KnownFunction | None = None
    known_termination: KnownFunction | None = None

    @property
    def large(self) -> bool:
        return self.states + self.actions > SMALL_TASK

    @property
    def dynamics(self) -> Perceptron:
        """(state, action) to the mean and the log noise of (state change, reward)."""
        hidden = (self.model_width,) * self.model_depth
        return Perceptron((self.states + self.actions, *hidden, 2 * (self.states + 1)))

    @property
    def ending(self) -> Perceptron:
        """(state, action, next state) to the logit of termination and the reward it brings."""
        return Perceptron((2 * self.states + self.actions, 32, 32, 2))

    @property
    def actor(self) -> Perceptron:
        return Perceptron((self.states, self.policy_width, self.policy_width, self.actions))

    @property
    def critic(self) -> Perceptron:
        inputs = self.states if self.discrete else self.states + self.actions
        outputs = 1 + self.actions if self.discrete else 1
        return Perceptron((inputs, self.policy_width, self.policy_width, outputs), layer_norm=True)


class Trained(NamedTuple):
    """Weights with Adam's state."""

    weights: Array
    momentum: Array
    variance: Array
    updates: Array

    @classmethod
    def start(cls, weights: np.ndarray) -> "Trained":
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights), np.zeros((), np.int32))


class Model(NamedTuple):
    dynamics: Trained
    ending: Trained

    @classmethod
    def start(cls, design: Design, rng: np.random.Generator) -> "Model":
        members = [design.dynamics.init(rng, 0.1) for _ in range(design.members)]
        return cls(Trained.start(np.stack(members)), Trained.start(design.ending.init(rng, 0.1)))


class Planner(NamedTuple):
    """An actor and its critic, each with a slowly moving average."""

    actor: Trained
    critic: Trained
    average_actor: Array
    target_critic: Array

    @classmethod
    def start(cls, design: Design, rng: np.random.Generator) -> "Planner":
        actor, critic = design.actor.init(rng), design.critic.init(rng)
        return cls(Trained.start(actor), Trained.start(critic), actor, critic)


class Policy(NamedTuple):
    """An actor with the units it was trained in."""

    weights: Array
    centre: Array
    spread: Array


class Steps(NamedTuple):
    """Transitions in the learner's units, one a row."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    ended: Array


class Units(NamedTuple):
    """What was fitted in closed form to the data: scales, bounds and the model's trend."""

    centre: Array
    spread: Array
    action_centre: Array
    action_spread: Array
    reward_centre: Array
    reward_spread: Array
    extent: Array  # of the data, in the user's units
    ran_away: Array
    straying_cost: Array
    low: Array
    high: Array
    surfaces: tuple[Array, Array]
    reward_low: Array
    reward_high: Array
    state_trend: Array
    reward_trend: Array
    residual_spread: Array
    final_reward_centre: Array
    final_reward_spread: Array
    ending_offset: Array
    value_spread: Array


class Sample(NamedTuple):
    """One round's draw from real experience, and its random numbers."""

    steps: Steps
    residuals: Array
    held_out_from: Array
    endings: Steps
    starts: Array
    episode_starts: Array
    normal: Array
    uniform: Array


class Rates(NamedTuple):
    """Settings that can change without compiling again."""

    gamma: Array
    trace_decay: Array
    model_rate: Array
    actor_rate: Array
    critic_rate: Array
    planning_noise: Array
    real_share: Array
    curiosity: Array  # the weight of the model's doubt, which if positive replaces the reward
