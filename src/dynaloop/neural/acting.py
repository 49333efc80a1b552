"""Choosing real actions in NumPy, so that acting never waits for a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynaloop.agents.masks import Mask, flags
from dynaloop.models.ensemble.network import Layers
from dynaloop.neural.exploration import Noise
from dynaloop.neural.learner import Learner
from dynaloop.planning.actor_critic.policy import preference
from dynaloop.planning.actor_critic.state import PolicyParams

FIRST_NOISE = 0.7  # before the first round, actions are noise of this size
MOST_NOISE = 1.5


class Actor:
    """Runs a policy on observations in the user's units, and gives actions in the world's."""

    def __init__(self, learner: Learner) -> None:
        self.config, self.actions = learner.config, learner.actions
        self._policy: PolicyParams | None = None
        self._layers: Layers = []

    def choose(
        self,
        policy: PolicyParams | None,
        rows: np.ndarray,
        noise: np.ndarray | None,
        masks: Sequence[Mask | None],
    ) -> np.ndarray:
        """An action for each row. Without a policy it is the middle one, or the first."""
        config = self.config
        if policy is None:
            preferred = np.zeros((len(rows), config.actions))
        else:
            if policy is not self._policy:
                self._policy = policy
                self._layers = config.actor.layers(policy.weights.astype(float))
            preferred = preference(config, self._layers, (rows - policy.centre) / policy.spread, np)
        if not config.discrete:
            action = np.tanh(preferred)
            return self.actions.to_world(action if noise is None else action + noise)
        if noise is not None:
            chance = np.exp(preferred - preferred.max(axis=1, keepdims=True))
            preferred = chance / chance.sum(axis=1, keepdims=True) + 3 * noise
        for row, mask in enumerate(masks):
            if mask is not None:  # even a policy that gives NaN or minus infinity obeys it
                preferred[row] = np.where(flags(mask), np.nan_to_num(preferred[row]), -np.inf)
        return self.actions.to_world(preferred)

    def explore(self, learner: Learner, state: np.ndarray, noise: Noise, mask: Mask | None) -> Any:
        """The action to try next while learning."""
        known, size = learner.train_state, learner.settings.exploration_noise
        if known is None:
            return self.choose(None, state[None], FIRST_NOISE * noise.advance(), [mask])[0]
        size *= noise.level
        if learner.curious:
            size = FIRST_NOISE
        elif learner.settings.curiosity != "never" and not known.scales.ran_away:
            factor = noise.stall_factor(state, known.scales.extent, learner.experience.count)
            size = min(size * factor, MOST_NOISE)
        return self.choose(known.behaviour, state[None], size * noise.advance(), [mask])[0]
