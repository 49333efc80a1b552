"""An agent's policy as tables of constants. A tabular one's is a list of states and actions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dynaloop.agents.base import BaseAgent
from dynaloop.agents.masks import KEY, is_nested
from dynaloop.core.errors import DynaloopError
from dynaloop.exports.masks import Held, mask_constants
from dynaloop.exports.portable import VECTORS, Portable, numbered, with_faults
from dynaloop.tabular.agent import TabularAgent

MAX_TABLE = 100_000  # observations that are listed whether or not the agent met them
MAX_SEARCHED = 5_000


def of_agent(agent: BaseAgent) -> Portable:
    with agent.conventions.given_world_units():
        if isinstance(agent, TabularAgent):
            portable = _of_tabular(agent)
        else:
            from dynaloop.exports.neural import of_neural  # only now is JAX needed

            portable = of_neural(agent)
    held = {"ACTION_REPEAT": agent.action_repeat} if agent.action_repeat > 1 else {}
    return replace(portable, constants={**held, **portable.constants})


def _flat(element: Any) -> list[int]:
    """A discrete observation or action as whole numbers, in the order that `Codec` numbers them."""
    if isinstance(element, Mapping):
        element = tuple(element[name] for name in sorted(element, key=str))
    if isinstance(element, tuple):
        return [number for part in element for number in _flat(part)]
    return np.ravel(element).tolist()


def _held_in(observation: Mapping[str, Any]) -> Held:
    before = {name: part for name, part in observation.items() if str(name) < KEY}
    mask = observation[KEY]
    return Held(len(_flat(before)), len(_flat(mask)), is_nested=is_nested(mask))


def _ranks(agent: TabularAgent, keys: list[int], chosen: list[int]) -> np.ndarray:
    """Each action's place in each state, from worst to best. `chosen` wins its ties."""
    scores = agent.action_scores(keys)
    ties = np.random.default_rng(0).random(scores.shape)  # a fixed order can loop for ever
    (ties if agent.policy_is_a_table else scores)[np.arange(len(keys)), chosen] = np.inf
    return np.lexsort((ties, scores)).argsort().astype(float)


def _of_tabular(agent: TabularAgent) -> Portable:
    states, actions = agent.memory.states, agent.memory.actions
    if states.size <= (MAX_TABLE if agent.policy_is_a_table else MAX_SEARCHED):
        keys, chosen = list(range(states.size)), agent.greedy_policy().tolist()
    else:
        keys = sorted(agent.policy_summary()[0])
        chosen = [
            actions.encode(agent.predict(states.decode(key), deterministic=True)[0]) for key in keys
        ]
    if not keys:
        raise DynaloopError("This agent has not acted anywhere yet. Train it, then export it.")
    seen = np.array([_flat(states.decode(key)) for key in keys])
    masks, fallback = agent.conventions.masks, _flat(actions.decode(0))
    rows, held = np.arange(len(keys)), Held()
    if masks.in_observation:
        rows = rows[[1 in (masks.held_by(states.decode(key)) or b"") for key in keys]]
        held = _held_in(states.decode(0))
    tried = np.random.default_rng(0).choice(rows, VECTORS)
    values = seen[tried] if held.length else with_faults(seen[tried])
    expected = [
        _flat(agent.predict(states.decode(keys[row]), deterministic=True)[0]) if valid else fallback
        for row, valid in zip(tried, np.isfinite(values).all(axis=1), strict=True)
    ]
    constants = {
        "ROWS": len(keys),
        "OBSERVATIONS": seen,
        "ACTIONS": np.array([_flat(actions.decode(action)) for action in chosen]),
    }
    if masked := masks.in_observation or masks.has_method or agent.has_met_masks:
        constants |= {"RANKS": _ranks(agent, keys, chosen), **mask_constants(masks, fallback, held)}
    else:
        constants["FALLBACK"] = np.array(fallback)
    takes, gives = numbered("observation", seen.shape[1]), numbered("action", len(fallback))
    results, tolerances = np.array(expected), np.zeros(len(gives))
    vectors = values, results, tolerances
    return Portable("table", takes, gives, constants, *vectors, masked=masked, has_met_masks=masked)
