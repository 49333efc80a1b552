"""A neural agent's actor as tables of constants."""

from typing import Any

import numpy as np
from gymnasium import spaces

from dynaloop.agents.masks import KEY
from dynaloop.core.errors import DynaloopError
from dynaloop.exports.masks import Held, mask_constants
from dynaloop.exports.portable import VECTORS, Portable, numbered, with_faults
from dynaloop.models.ensemble.network import KNEE


def _held_in(space: spaces.Dict, actions: int) -> Held:
    before = list(space.values())[: list(space).index(KEY)]
    stride = spaces.flatdim(space[KEY]) // actions
    return Held(sum(map(spaces.flatdim, before)) + stride - 1, actions, stride)


def _put_masks(rows: np.ndarray, held: Held) -> None:
    """Give each row a mask that allows something."""
    chances = np.random.default_rng(0).random((len(rows), held.length))
    flags = chances >= np.median(chances, axis=1, keepdims=True)
    places = held.first + held.stride * np.arange(held.length)
    rows[:, places - (held.stride - 1)] = ~flags  # the other half of a one-hot pair
    rows[:, places] = flags


def of_neural(agent: Any) -> Portable:
    learner, space = agent.learner, agent.action_space
    if (known := learner.newest_state()) is None:
        raise DynaloopError("This agent has not learned a policy yet. Train it, then export it.")
    policy, actor = known.policy, learner.config.actor
    layers = actor.layers(policy.weights.astype(float))
    centre, spread = (np.asarray(each, float) for each in (policy.centre, policy.spread))
    discrete = isinstance(space, spaces.Discrete)
    if discrete:
        low, high = np.array([[space.start], [space.start + space.n - 1]], float)
    else:
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    safe = low if discrete else np.clip(0, low, high)

    tried = centre + 1.5 * spread * np.random.default_rng(0).normal(size=(VECTORS, len(centre)))
    masks, held = agent.conventions.masks, Held()
    if masks.in_observation:
        _put_masks(tried, held := _held_in(agent.observation_space, int(space.n)))
    observations = [learner.observations.restore(row) for row in tried]
    values = np.array([learner.observations.flat(each) for each in observations])
    values = values if held.length else with_faults(values)
    expected = [
        np.ravel(agent.predict(each, deterministic=True)[0]) if np.isfinite(row).all() else safe
        for each, row in zip(observations, values, strict=True)
    ]
    constants = {
        "LAYERS": len(layers),
        "WIDEST": max(actor.widths),
        "WIDTHS": np.array(actor.widths),
        "KNEE": np.full(len(centre), KNEE),
        "CENTRE": centre,
        "SPREAD": spread,
        **(
            mask_constants(masks, low, held)
            if discrete
            else {"LOW": low, "HIGH": high, "SAFE": safe}
        ),
        # For each unit in turn: its bias, then its weights.
        "WEIGHTS": np.concatenate([np.vstack([bias, matrix]).T.ravel() for matrix, bias in layers]),
    }
    # The library rounds an action to the space's own precision.
    precision = 0.0 if discrete else max(float(np.finfo(space.dtype).eps), 1e-9)
    takes, gives = numbered("observation", len(centre)), numbered("action", len(low))
    tolerances = precision * np.maximum(np.abs(low), np.abs(high))
    rounding = 0.0 if discrete else 100 * (high - low) * (1 + np.abs(centre / spread).max())
    results = np.array(expected)
    return Portable(
        "network", takes, gives, constants, values, results, tolerances, {}, discrete, rounding
    )
