"""Making the recommended agent, and opening a saved one."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from dynaloop.agents.base import SAVE_NAME
from dynaloop.agents.registry import RECOMMENDED, agent_class
from dynaloop.core.store import PathLike, reading, unpack
from dynaloop.runs.store import stored_file

if TYPE_CHECKING:
    from dynaloop.neural.agent import NeuralDyna
    from dynaloop.tabular.agent import TabularAgent


def Dyna(env: gym.Env | None = None, **settings: Any) -> "TabularAgent | NeuralDyna":
    """The recommended agent for an environment's spaces. Takes `seed` and that agent's settings."""
    observed = settings.get("observation_space") if env is None else env
    return agent_class(RECOMMENDED, observed)(env, **settings)


def load(
    path: PathLike, env: gym.Env | None = None, **arguments: Any
) -> "TabularAgent | NeuralDyna":
    """Open a saved agent, or the agent in a run folder. It needs `env` only to go on learning."""
    if Path(path).is_dir():
        path = stored_file(Path(path), SAVE_NAME)
    header, arrays = unpack(path)
    with reading(path):
        return agent_class(header["agent"]).restore(header, arrays, env, **arguments)
