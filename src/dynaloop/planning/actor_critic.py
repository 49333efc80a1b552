"""The actor and the critic, as functions of their weights. They take NumPy or JAX arrays."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.network import Layers, Perceptron, symlog
from dynaloop.models.ensemble.state import EnsembleConfig, Trained
from dynaloop.models.rollout import namespace

LIMIT_COST = 30.0  # in spreads of the reward, for each spread beyond a limit
VALUE_KNEE = 4.0  # values turn logarithmic beyond about a horizon of rewards one spread away


@dataclass(frozen=True)
class StaticConfig(EnsembleConfig):
    """Everything that is fixed at compile time, for the model and for planning in it."""

    policy_width: int
    horizon: int

    @property
    def actor(self) -> Perceptron:
        return Perceptron((self.states, self.policy_width, self.policy_width, self.actions))

    @property
    def critic(self) -> Perceptron:
        """Amounts are among its inputs, and each value of a choice has an output of its own."""
        inputs, outputs = self.states + len(self.layout.intervals), 1 + sum(self.layout.choices)
        return Perceptron((inputs, self.policy_width, self.policy_width, outputs), layer_norm=True)

    def preference(self, actor: Layers, state: Array) -> Array:
        """The actor's output: amounts before their tanh, and the logits of choices."""
        return self.actor.apply(actor, symlog(state))

    def mean_action(self, actor: Layers, state: Array, allowed: Array | None) -> Array:
        return self.layout.mean(self.layout.restricted(self.preference(actor, state), allowed))

    def critic_output(self, critic: Layers, state: Array, action: Array) -> Array:
        """Q(state, action) before `symexp`."""
        xp = namespace(state)
        amounts, choices = xp.split(action, [len(self.layout.intervals)], axis=-1)
        heads = self.critic.apply(critic, xp.concatenate([symlog(state), amounts], axis=-1))
        return heads[..., 0] + 0.2 * (heads[..., 1:] * choices).sum(-1)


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
