"""Agents by name."""

from importlib import import_module
from typing import Any

import gymnasium as gym

from dynaloop.agents.normalisers import world_observation_space
from dynaloop.core.errors import unknown
from dynaloop.core.spaces import is_discrete

RECOMMENDED = "dyna"

# Named, not imported: each engine takes a moment to load.
_CLASSES = {
    RECOMMENDED: "tabular.agents:TabularDyna",
    "q-learning": "tabular.agents:QLearning",
    "dyna-q": "tabular.agents:DynaQ",
    "dyna-q-plus": "tabular.agents:DynaQPlus",
    "sweeping": "tabular.agents:PrioritizedSweeping",
    "rtdp": "tabular.agents:RTDP",
    "neural-dyna": "neural.agent:NeuralDyna",
    "mcts": "tabular.agents:MCTS",
}


def agent_class(name: str, env: gym.Env | gym.Space | None = None) -> Any:
    """The class for an agent's name. What "dyna" stands for depends on the observation space.

    `env` is an environment, or that space itself.
    """
    name = name.lower().replace("+", "-plus")
    observed = world_observation_space(env) if isinstance(env, gym.Env) else env
    if name == RECOMMENDED and isinstance(observed, gym.Space) and not is_discrete(observed):
        name = "neural-dyna"
    if name not in _CLASSES:
        raise unknown("agent", name, _CLASSES)
    module, _, attribute = _CLASSES[name].partition(":")
    return getattr(import_module(f"dynaloop.{module}"), attribute)
