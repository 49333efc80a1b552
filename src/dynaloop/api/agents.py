"""Making the recommended agent, and opening a saved one."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from dynaloop.agents.base import SAVE_NAME
from dynaloop.agents.registry import NEURAL_ONLY, RECOMMENDED, agent_class
from dynaloop.core.store import PathLike, reading, unpack
from dynaloop.runs.store import stored_file

if TYPE_CHECKING:
    from dynaloop.neural.agent import NeuralDyna
    from dynaloop.tabular.agent import TabularAgent


def Dyna(env: Any = None, **settings: Any) -> "TabularAgent | NeuralDyna":
    """The recommended agent for an environment's spaces. Takes `seed` and that agent's settings."""
    unset = [name for name in NEURAL_ONLY if name in settings and settings[name] is None]
    settings = {name: value for name, value in settings.items() if name not in unset}
    both = settings.get("observation_space"), settings.get("action_space")
    return agent_class(RECOMMENDED, both if env is None else env, settings)(env, **settings)


def load(path: PathLike, env: Any = None, **arguments: Any) -> "TabularAgent | NeuralDyna":
    """Open a saved agent, or the agent in a run folder. It needs `env` only to go on learning."""
    if Path(path).is_dir():
        path = stored_file(Path(path), SAVE_NAME)
    header, arrays = unpack(path)
    with reading(path):
        return agent_class(header["agent"]).restore(header, arrays, env, **arguments)
