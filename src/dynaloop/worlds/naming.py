"""From the name that a user types to an environment."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from dynaloop.core.errors import DynaloopError
from dynaloop.core.extras import import_extra
from dynaloop.core.signals import require_single_env

FORMS = "Give a Gymnasium id, a maze.txt, package.module:Class or file.py:Class."


def is_maze_file(name: str) -> bool:
    return Path(name).suffix.lower() in (".txt", ".csv", ".tsv", ".maze")


@cache  # several seeds must not run the user's file several times
def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise DynaloopError(f"There is no Python file {path}. Check the path.")
    sys.path.insert(0, str(path.parent))  # as `python file.py` does, so its neighbours import
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")  # as `python -m` does, so that a package in this folder is found
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, TypeError, ValueError) as error:
        raise DynaloopError(
            f"Cannot import {name!r}: {error}. Install it, or run from the folder that holds it."
        ) from error


def _module_of(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    return _import_file(Path(source).resolve()) if is_file else _import_module(source)


def imported(name: str) -> Any:
    """The object that `file.py:attribute` or `package.module:attribute` stands for."""
    source, _, attribute = name.rpartition(":")
    if not (source and attribute):
        raise DynaloopError(
            f"Cannot import {name!r}. Write it as file.py:name or package.module:name."
        )
    found = _module_of(source)
    for part in attribute.split("."):
        if not hasattr(found, part):
            nearest = get_close_matches(part, dir(found), n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else "Check its spelling."
            raise DynaloopError(f"{source} has no {attribute!r}. {hint}")
        found = getattr(found, part)
    return found


def env_maker(name: str) -> Callable[..., Any]:
    if ":" in name:
        source, _, attribute = name.rpartition(":")
        if callable(own := getattr(_module_of(source), attribute, None)):
            return own
        if attribute not in gym.registry:
            raise DynaloopError(f"{source} has no class {attribute!r}. Check its spelling.")
        name = attribute
    if name not in gym.registry:
        ids = {known.lower(): known for known in gym.registry}
        ids |= {known.lower().rpartition("/")[2]: known for known in gym.registry}
        nearest = get_close_matches(name.lower(), ids, n=1)
        hint = f" Did you mean {ids[nearest[0]]!r}?" if nearest else ""
        raise DynaloopError(f"Unknown environment {name!r}.{hint} {FORMS}")
    if ".mujoco" in str(gym.registry[name].entry_point):
        import_extra("mujoco", "mujoco", name)
    # The checker only repeats, as warnings, what the agents check and report as errors.
    return lambda **arguments: gym.make(name, **{"disable_env_checker": True, **arguments})


def make_env(name: str, arguments: Mapping[str, Any]) -> gym.Env:
    maker = env_maker(name)
    try:
        env = maker(**arguments)
    except DynaloopError:
        raise
    except (gym.error.Error, AssertionError, KeyError, TypeError, ValueError) as error:
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise DynaloopError(
            f"Cannot make {name}: {cause.rstrip('.')}. Check what env_args passes to it."
        ) from error
    require_single_env(env)
    return env
