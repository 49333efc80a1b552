"""Choosing real actions in NumPy, so that acting never waits for a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynaloop.agents.conventions import Conventions
from dynaloop.agents.masks import Mask, flags
from dynaloop.core.errors import DynaloopError
from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.network import Layers
from dynaloop.models.observations import Observations
from dynaloop.neural.learner import Learner
from dynaloop.planning.actor_critic import PolicyParams


def read_rows(
    observations: Observations, conventions: Conventions, observation: Any, action_masks: Any
) -> tuple[np.ndarray, bool, list[np.ndarray | None]]:
    """What `predict` was given: flat rows, whether they were a batch, and a mask for each."""
    rows, batched = observations.rows(observation := conventions.in_world_units(observation))
    masks: Sequence[Mask | None]
    if batched:
        masks = conventions.masks.given_batch(observation, action_masks, len(rows))
    else:
        masks = [conventions.masks.given(observation, action_masks)]
    return rows, batched, [None if mask is None else flags(mask) for mask in masks]


class Past(NamedTuple):
    """What `predict` carries to its next call, for an agent with a memory."""

    states: np.ndarray
    actions: np.ndarray


def states_after(past: Any, encoding: Encoding, flat: np.ndarray, fresh: Any) -> np.ndarray:
    """For flat rows that follow a `Past`, except those that are flagged as `fresh` starts."""
    starts = encoding.start(flat)
    if past is None or not encoding.history:
        return starts
    fresh = np.ravel(False if fresh is None else fresh).astype(bool)[:, None]
    fits = isinstance(past, Past) and len(past.states) == len(flat) and len(fresh) in (1, len(flat))
    if not (fresh.all() or fits):
        raise DynaloopError(
            "The state or episode_start is of another batch. Pass the last call's state, or None, "
            "and a flag for each observation."
        )
    if fresh.all() or past.states.shape != starts.shape:  # learning has lengthened the memory
        return starts
    return np.where(
        fresh, starts, encoding.following(past.states, past.actions, encoding.present(flat))
    )


class Actor:
    """Runs a policy on states in the user's units, and gives the rows of actions."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.layout = learner, learner.actions.layout
        self._policy: PolicyParams | None = None
        self._layers: Layers = []

    def preference(
        self, policy: PolicyParams | None, encoding: Encoding, states: np.ndarray
    ) -> np.ndarray:
        """Without a policy it is for the middle of each amount, and for no value of a choice."""
        if policy is None:
            return np.zeros((len(states), self.layout.size))
        config = self.learner.config_of(encoding)
        if policy is not self._policy:
            self._policy, self._layers = policy, config.actor.layers(policy.weights.astype(float))
        return config.preference(self._layers, (states - policy.centre) / policy.spread)

    def choose(
        self, preferred: np.ndarray, noise: np.ndarray | None, masks: Sequence[np.ndarray | None]
    ) -> np.ndarray:
        if all(mask is None for mask in masks):
            return self.sample(preferred, noise, None)
        noises = [None] * len(preferred) if noise is None else noise
        return np.array([self.sample(*row) for row in zip(preferred, noises, masks, strict=True)])

    def sample(self, preferred: np.ndarray, noise: Any, allowed: np.ndarray | None) -> np.ndarray:
        layout = self.layout
        if noise is None:
            return layout.sample(layout.by_kind(preferred, np.tanh, np.array), 0.0, allowed)
        return layout.sample(layout.mean(layout.restricted(preferred, allowed)), noise, allowed)
