"""Agents by name: choosing one, and opening a saved one."""

from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym

from dynaloop.core.agent import SAVE_NAME
from dynaloop.core.errors import unknown
from dynaloop.core.normalisers import world_observation_space
from dynaloop.core.spaces import is_discrete
from dynaloop.core.store import PathLike, reading, unpack
from dynaloop.experiments.store import stored_file

RECOMMENDED = "dyna"

# Named, not imported: each engine takes a moment to load.
_CLASSES = {
    RECOMMENDED: "tabular.agents:TabularDyna",
    "q-learning": "tabular.agents:QLearning",
    "dyna-q": "tabular.agents:DynaQ",
    "dyna-q-plus": "tabular.agents:DynaQPlus",
    "sweeping": "tabular.agents:PrioritizedSweeping",
    "rtdp": "tabular.agents:RTDP",
    "neural-dyna": "control.neural.agent:NeuralDyna",
    "mcts": "tabular.agents:MCTS",
}


def agent_class(name: str, env: Any = None) -> Any:
    """The class for an agent's name. What "dyna" stands for depends on the observation space.

    `env` is an environment, or that space itself.
    """
    name = name.lower().replace("+", "-plus")
    observed = (
        world_observation_space(env)
        if isinstance(env, gym.Env)
        else getattr(env, "observation_space", env)
    )
    if name == RECOMMENDED and isinstance(observed, gym.Space) and not is_discrete(observed):
        name = "neural-dyna"
    if name not in _CLASSES:
        raise unknown("agent", name, _CLASSES)
    module, _, attribute = _CLASSES[name].partition(":")
    return getattr(import_module(f"dynaloop.{module}"), attribute)


def Dyna(env: gym.Env | None = None, **settings: Any) -> Any:
    """The recommended agent for an environment's spaces. Takes `seed` and that agent's settings."""
    observed = settings.get("observation_space") if env is None else env
    return agent_class(RECOMMENDED, observed)(env, **settings)


def load(path: PathLike, env: gym.Env | None = None, **arguments: Any) -> Any:
    """Open a saved agent, or the agent in a run folder. It needs `env` only to go on learning."""
    if Path(path).is_dir():
        path = stored_file(Path(path), SAVE_NAME)
    header, arrays = unpack(path)
    with reading(path):
        return agent_class(header["agent"]).restore(header, arrays, env, **arguments)
