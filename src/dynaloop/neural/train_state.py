"""What a neural agent has learned, and what each round found."""

from typing import NamedTuple, Self

import numpy as np

from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.state import EnsembleParams, Normaliser
from dynaloop.planning.actor_critic import ActorCritic, PolicyParams, StaticConfig


class TrainState(NamedTuple):
    """Everything learned. It is replaced whole, so an interrupted round changes nothing."""

    model: EnsembleParams
    scales: Normaliser
    actor_critic: ActorCritic
    policy: PolicyParams  # what `predict` uses: the last one to pass the acceptance test
    behaviour: PolicyParams  # what acts while learning
    encoding: Encoding

    @classmethod
    def start(cls, config: StaticConfig, scales: Normaliser, rng: np.random.Generator) -> Self:
        model, actor_critic = EnsembleParams.start(config, rng), ActorCritic.start(config, rng)
        policy = PolicyParams(actor_critic.average_actor, scales.centre, scales.spread)
        return cls(model, scales, actor_critic, policy, policy, config.encoding)


class Round(NamedTuple):
    """What a learning round found. `imagined_return` is that of the policy kept."""

    step: int
    imagined_return: float
    model_error: float
    critic_error: float
    replaced_policy: bool
    explored: bool


class EarlyRound(NamedTuple):
    """The next round, run ahead of its time so that the user's policy has learned from every step.

    Acting and later rounds never see it, so a run does not depend on where it was paused. Running
    it again with more steps replaces it, in the budget too.
    """

    train_state: TrainState
    found: Round
    learned_from: int
    imagined: int
