"""The actor-critic's configuration and arrays."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.network import Perceptron
from dynaloop.models.ensemble.state import EnsembleConfig, Steps, Trained


@dataclass(frozen=True)
class StaticConfig(EnsembleConfig):
    """Everything that is fixed at compile time, for the model and for planning in it."""

    discrete: bool
    policy_width: int
    horizon: int

    @property
    def rollouts(self) -> int:
        return 64 // self.members  # for each member

    @property
    def actor(self) -> Perceptron:
        return Perceptron((self.states, self.policy_width, self.policy_width, self.actions))

    @property
    def critic(self) -> Perceptron:
        inputs = self.states if self.discrete else self.states + self.actions
        outputs = 1 + self.actions if self.discrete else 1
        return Perceptron((inputs, self.policy_width, self.policy_width, outputs), layer_norm=True)


class Hyperparameters(NamedTuple):
    """Settings that can change without compiling again."""

    gamma: Array
    trace_decay: Array
    model_rate: Array
    actor_rate: Array
    critic_rate: Array
    planning_noise: Array
    real_share: Array
    curiosity: Array  # the weight of ensemble disagreement, which if positive replaces the reward


class ActorCritic(NamedTuple):
    """An actor and its critic, each with its Polyak average."""

    actor: Trained
    critic: Trained
    average_actor: Array
    target_critic: Array

    @classmethod
    def start(cls, config: StaticConfig, rng: np.random.Generator) -> Self:
        actor, critic = config.actor.init(rng), config.critic.init(rng)
        return cls(Trained.start(actor), Trained.start(critic), actor, critic)


class PolicyParams(NamedTuple):
    """An actor's weights, with the normalisation that it was trained under."""

    weights: Array
    centre: Array
    spread: Array


class PlanningSample(NamedTuple):
    """Normalised real steps, the states that rollouts start from, and their random numbers."""

    steps: Steps
    starts: Array
    episode_starts: Array
    normal: Array
    uniform: Array
