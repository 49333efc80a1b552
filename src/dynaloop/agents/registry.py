"""Agents by name."""

import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import gymnasium as gym

from dynaloop.agents.base import spaces_of
from dynaloop.agents.masks import KEY
from dynaloop.core.errors import unknown
from dynaloop.core.spaces import dimensions, is_discrete, leaves
from dynaloop.models.actions import MAX_ACTIONS
from dynaloop.models.observations import MAX_OBSERVED

RECOMMENDED = "dyna"
MAX_TABLE = 20_000  # pairs of a state and an action, which is the usual budget in steps
MAX_TRIED = 10_000  # actions, the most that a table takes
NEURAL_ONLY = ("history", "limits", "baseline", "reward", "termination")
_NOT_SETTINGS = {"seed", "observation_space", "action_space", "tensorboard_log", "verbose"}

# Named, not imported: each engine takes a moment to load.
_CLASSES = {
    RECOMMENDED: "tabular.agents:TabularDyna",
    "tabular-dyna": "tabular.agents:TabularDyna",
    "q-learning": "tabular.agents:QLearning",
    "dyna-q": "tabular.agents:DynaQ",
    "dyna-q-plus": "tabular.agents:DynaQPlus",
    "sweeping": "tabular.agents:PrioritizedSweeping",
    "rtdp": "tabular.agents:RTDP",
    "neural-dyna": "neural.agent:NeuralDyna",
    "mcts": "tabular.agents:MCTS",
}


def _needs_networks(seen: gym.Space, acted: gym.Space, given: Mapping[str, Any]) -> bool:
    """A table serves while it can be filled, or where states have no parts to generalise over."""
    model = given.get("model")
    has_dynamics = callable(model) or hasattr(model, "step")
    if not (is_discrete(seen) and is_discrete(acted)):
        return True
    if has_dynamics or any(given.get(name) is not None for name in NEURAL_ONLY):
        return True
    if isinstance(seen, gym.spaces.Dict):  # a mask is no part of a state
        seen = gym.spaces.Tuple(part for name, part in seen.items() if name != KEY)
    states, actions = (dimensions(list(leaves(space)))[2].tolist() for space in (seen, acted))
    if sum(actions) > MAX_ACTIONS or len(states) > MAX_OBSERVED // 2:
        return False
    if math.prod(states + actions) <= MAX_TABLE or (
        len(states) < 2 and math.prod(actions) <= MAX_TRIED
    ):
        return False
    known = import_module("dynaloop.neural.settings").NeuralSettings.model_fields
    return given.keys() <= {*known, *_NOT_SETTINGS, *NEURAL_ONLY}


def agent_class(name: str, world: Any = None, given: Mapping[str, Any] | None = None) -> Any:
    """The class for an agent's name. What "dyna" stands for depends on the world and the settings.

    `world` is an environment, or its observation space and action space.
    """
    name = name.lower().replace("+", "-plus")
    if name == RECOMMENDED and world is not None:
        both = world if isinstance(world, tuple) else spaces_of(world)
        if None not in both and _needs_networks(both[0], both[1], given or {}):
            name = "neural-dyna"
    if name not in _CLASSES:
        raise unknown("agent", name, _CLASSES)
    module, _, attribute = _CLASSES[name].partition(":")
    return getattr(import_module(f"dynaloop.{module}"), attribute)
