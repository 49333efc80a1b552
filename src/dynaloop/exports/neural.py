"""A neural agent's actor as tables of constants."""

from dataclasses import replace
from typing import Any

import numpy as np

from dynaloop.agents.masks import KEY, ActionMasks, is_nested
from dynaloop.core.errors import DynaloopError
from dynaloop.core.spaces import leaves, numbers_of
from dynaloop.exports.masks import Held, mask_constants
from dynaloop.exports.portable import VECTORS, Portable, numbered, with_faults
from dynaloop.models.actions import Actions
from dynaloop.models.ensemble.network import KNEE
from dynaloop.models.observations import Observations


def _held_in(observations: Observations) -> Held:
    places = observations.numbers_by_name()[KEY]
    stride = max(int(observations.sizes[places[0]]), 1)
    nested = is_nested(observations.restore(np.zeros(observations.size))[KEY])
    return Held(int(observations.firsts[places[0]]) + stride - 1, len(places), stride, nested)


def _put_masks(rows: np.ndarray, held: Held, masks: ActionMasks) -> None:
    """Give each row a mask that allows something."""
    chances, sizes = np.random.default_rng(0).random((len(rows), held.length)), masks.layout.sizes
    parts = np.split(chances, np.cumsum(sizes)[:-1] if held.length == sum(sizes) else 1, axis=1)
    flags = np.hstack([part >= np.median(part, axis=1, keepdims=True) for part in parts])
    places = held.first + held.stride * np.arange(held.length)
    rows[:, places - (held.stride - 1)] = ~flags  # the other half of a one-hot pair
    rows[:, places] = flags


def _precision(actions: Actions) -> np.ndarray:
    """The library rounds each number of an action to its space's own precision."""
    return np.concatenate(
        [
            np.full(
                leaf.shape, max(np.finfo(leaf.dtype).eps, 1e-9) if leaf.dtype.kind == "f" else 0
            ).ravel()
            for leaf in leaves(actions.space)
        ]
    ).astype(float)


def _dtype(space: Any, otherwise: type) -> Any:
    floats = [leaf.dtype for leaf in leaves(space) if leaf.dtype.kind == "f"]
    return np.result_type(np.float32, *floats) if floats else otherwise


def _expected(agent: Any, values: np.ndarray, safe: np.ndarray) -> np.ndarray:
    results, state, restore = [], None, agent.learner.observations.restore
    for row in values:
        if np.isfinite(row).all():
            action, state = agent.predict(restore(row), state, False, deterministic=True)
            results.append(numbers_of(agent.action_space, action))
        else:
            state = None
            results.append(safe)
    return np.array(results)


def of_neural(agent: Any) -> Portable:
    learner, masks = agent.learner, agent.conventions.masks
    if (known := learner.newest_state()) is None:
        raise DynaloopError("This agent has not learned a policy yet. Train it, then export it.")
    policy, encoding, observations, actions = (
        known.policy,
        known.encoding,
        learner.observations,
        learner.actions,
    )
    actor, layout = learner.config_of(encoding).actor, actions.layout
    layers = actor.layers(policy.weights.astype(float))
    centre, spread = (np.asarray(each, float) for each in (policy.centre, policy.spread))
    is_amount, (places, flagged) = actions.is_amount, encoding.columns
    low, high = actions.low, actions.high
    safe = np.where(is_amount, np.clip(0, low, high), low)

    tried = encoding.flat(
        centre + 1.5 * spread * np.random.default_rng(0).normal(size=(VECTORS, len(centre)))
    )
    held = _held_in(observations) if masks.in_observation else Held()
    if held.length:
        _put_masks(tried, held, masks)
    values = np.array([observations.flat(observations.restore(row)) for row in tried])
    values = values if held.length else with_faults(values)
    constants = {
        "LAYERS": len(layers),
        "WIDEST": max(actor.widths),
        "WIDTHS": np.array(actor.widths),
        "PRESENT": encoding.present_size,
        "REMEMBERED": encoding.size - encoding.present_size,
        "ROW": layout.size,
        "AMOUNTS": len(layout.intervals),
        # Each value is multiplied by its factor, and added to the state at its place.
        "PLACES": places,
        "FACTORS": np.where(flagged < 0, 1, flagged),
        "KNEE": np.full(len(centre), KNEE),
        "CENTRE": centre,
        "SPREAD": spread,
        # Where each result is, among the amounts and then the choices.
        "ORDER": actions.places,
        "SAFE": safe,
        "LOW": low,
        "HIGH": high,
        # For each unit in turn: its bias, then its weights.
        "WEIGHTS": np.concatenate([np.vstack([bias, matrix]).T.ravel() for matrix, bias in layers]),
    }
    if layout.intervals:
        constants["INTERVALS"] = np.array(layout.intervals, float)
    if layout.choices:
        constants |= mask_constants(masks, low[~is_amount], held)
    takes, gives = numbered("observation", observations.size), numbered("action", actions.count)
    precision = _precision(actions)
    rounding = 100 * (high - low) * (1 + np.abs(centre / spread).max()) * (precision > 0)
    vectors = values, _expected(agent, values, safe), precision * np.maximum(-low, high)
    portable = Portable("network", takes, gives, constants, *vectors, rounding=rounding)
    met = masks.in_observation or masks.has_method or known.model.masks is not None
    dtypes = _dtype(observations.space, np.float32), _dtype(actions.space, np.int64)
    return replace(portable, masked=bool(layout.choices), has_met_masks=met, dtypes=dtypes)
