"""The ensemble's configuration and arrays. No shape depends on the data, so it compiles once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.actions import ActionLayout
from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.network import Perceptron

KnownFunction = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class EnsembleConfig:
    """What is fixed at compile time."""

    encoding: Encoding
    layout: ActionLayout
    members: int
    model_width: int
    known_reward: KnownFunction | None
    known_termination: KnownFunction | None

    @property
    def states(self) -> int:
        return self.encoding.size

    @property
    def actions(self) -> int:
        return self.layout.size

    @property
    def dynamics(self) -> Perceptron:
        """(state, action) to the mean and the log noise of the present's change."""
        hidden = [self.model_width] * 3
        return Perceptron((self.states + self.actions, *hidden, 2 * self.encoding.present_size))

    @property
    def objective(self) -> Perceptron:
        """A step to its reward, the logit of termination, and the reward if it terminates."""
        inputs = self.states + self.actions + self.encoding.present_size
        return Perceptron((inputs, 64, 64, 3), layer_norm=True)

    @property
    def masks(self) -> Perceptron:
        """A state to the logit of each flag of its action mask."""
        return Perceptron((self.states, 64, 64, self.layout.mask_size))


class Trained(NamedTuple):
    """Weights with Adam's state."""

    weights: Array
    momentum: Array
    variance: Array
    updates: Array

    @classmethod
    def start(cls, weights: np.ndarray) -> Self:
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights), np.zeros((), np.int32))


class EnsembleParams(NamedTuple):
    dynamics: Trained
    objective: Trained
    masks: Trained | None = None  # until one has forbidden something

    @property
    def weights(self) -> list[Array | None]:
        return [each and each.weights for each in self]

    @classmethod
    def start(cls, config: EnsembleConfig, rng: np.random.Generator) -> Self:
        members = [config.dynamics.init(rng, 0.1) for _ in range(config.members)]
        return cls(Trained.start(np.stack(members)), Trained.start(config.objective.init(rng, 0.1)))


class Steps(NamedTuple):
    """Transitions, one a row, with actions as `ActionLayout` has them."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array


class Normaliser(NamedTuple):
    """What was fitted in closed form to the data. From `low` on, it is in normalised units.

    Attributes:
        state_trend: None where there are too many numbers to fit one, and then so is the reward's.
        stake: What terminating is worth against going on, for each step, in the user's units.
        limits: The user's least and greatest values for the present, narrowed by a margin.
    """

    centre: Array
    spread: Array
    reward_centre: Array
    reward_spread: Array
    low: Array
    high: Array
    change_spread: Array
    state_trend: Array | None
    residual_spread: Array
    reward_low: Array
    reward_high: Array
    reward_trend: Array | None
    reward_residual_spread: Array
    final_reward_centre: Array
    final_reward_spread: Array
    termination_offset: Array
    value_spread: Array
    stake: Array
    limits: Array | None


class ModelSample(NamedTuple):
    """Normalised real steps, in random order."""

    steps: Steps
    held_out_from: Array  # the member that never fits this step
    outcomes: Steps  # other rows, in which rare terminations are oversampled
    masks: Array | None  # of `steps`, with -1 for a flag that is not known
    modelled: Steps | None  # from the user's own model, for the ensemble to fit in place of `steps`
    shown: Steps | None  # those that a baseline or a log chose
