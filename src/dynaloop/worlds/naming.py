"""From the name that a user types to an environment."""

import importlib
import importlib.util
import inspect
import os
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dynaloop.core.action_repeat import ActionRepeat
from dynaloop.core.errors import DynaloopError
from dynaloop.core.extras import import_extra
from dynaloop.core.reuse import Fingerprint, is_importable
from dynaloop.core.signals import require_single_env

FORMS = "Give a Gymnasium id, a maze.txt, package.module:Class or file.py:Class."

_files: dict[Path, ModuleType] = {}
_added_to_path: list[str] = []
_calls: list[None] = []  # one for each `restoring_sys_path` that is open, in any thread
_path_lock = Lock()


@contextmanager
def restoring_sys_path() -> Iterator[None]:
    """Around a public call. The folders of the user's code stay importable only until it ends."""
    _calls.append(None)
    try:
        yield
    finally:
        with _path_lock:
            _calls.pop()
            while _added_to_path and not _calls:
                with suppress(ValueError):  # the user's code has removed it
                    sys.path.remove(_added_to_path.pop())


def _add_to_path(folder: str, place: int) -> None:
    with _path_lock:
        if place == 0 and folder in _added_to_path and folder in sys.path[1:]:
            sys.path.insert(0, sys.path.pop(sys.path.index(folder)))
        elif folder not in sys.path or (place == 0 and folder not in _added_to_path):
            sys.path.insert(place, folder)
            _added_to_path.append(folder)


def is_maze_file(name: str) -> bool:
    return Path(name).suffix.lower() in (".txt", ".csv", ".tsv", ".maze")


def _forget_namesakes(folder: Path) -> None:
    """Another environment's neighbour must not stand in for one of the same name in this folder."""
    others = {file.parent for file in _files} - {folder}
    names = {path.stem for path in (*folder.glob("*.py"), *folder.glob("*/"))} if others else ()
    for name in names:
        module = sys.modules.get(name)
        origin = [*getattr(module, "__path__", ()), getattr(module, "__file__", None) or ""][0]
        if Path(origin).parent in others:
            for each in [each for each in list(sys.modules) if each.partition(".")[0] == name]:
                del sys.modules[each]


def _import_file(path: Path) -> ModuleType:
    _forget_namesakes(path.parent)
    _add_to_path(str(path.parent), 0)  # as `python file.py` does, so its neighbours import
    if path not in _files:  # several seeds must not run the user's file several times
        spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
        if spec is None or spec.loader is None or not path.is_file():
            raise DynaloopError(f"There is no Python file {path}. Check the path.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _files[path] = module
    return _files[path]


def _import_module(name: str) -> ModuleType:
    _add_to_path("", len(sys.path))  # as `python -m` does, so that a package here is found
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, TypeError, ValueError) as error:
        raise DynaloopError(
            f"Cannot import {name!r}: {error}. Install it, or run from the folder that holds it."
        ) from error


def _module_of(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    return _import_file(Path(source).resolve()) if is_file else _import_module(source)


def forget_modules(paths: Collection[str]) -> None:
    """Have these files run again when they are next imported, since some have been edited."""
    files, forgotten = {Path(path).resolve() for path in paths}, set()
    names = {file.name for file in files} | {os.path.basename(path) for path in paths}
    for name, module in list(sys.modules.items()):
        file = isinstance(module, ModuleType) and vars(module).get("__file__")
        if file and os.path.basename(file) in names and Path(file).resolve() in files:
            forgotten.add(name)
    for name in forgotten - {"__main__"}:
        package, _, child = name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(child, None)
        del sys.modules[name]
    for file in files:
        _files.pop(file, None)
        with suppress(OSError):  # Python would trust it after an edit within the same second
            os.unlink(importlib.util.cache_from_source(str(file)))
    for spec in gym.registry.values():
        maker: Any = spec.entry_point
        if getattr(maker, "__module__", None) in forgotten and maker.__qualname__.isidentifier():
            spec.entry_point = f"{maker.__module__}:{maker.__qualname__}"
    importlib.invalidate_caches()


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


def _likely_package(name: str) -> str | None:
    """An installed one that is named as the id begins, such as highway_env for highway-fast-v0."""
    first = re.split(r"[-/_]", name.lower())[0]
    installed = (module.name for module in pkgutil.iter_modules())
    fitting = (own for own in installed if first in own.lower().split("_"))
    return min(fitting, key=len, default=None)


def importable_name(code: Any) -> str | None:
    is_named = hasattr(code, "__qualname__") and is_importable(code)
    return f"{code.__module__}:{code.__qualname__}" if is_named else None


def name_of(env: Any) -> Any:
    """A name for a class or a function that makes an environment. Anything else is unchanged."""
    if isinstance(env, gym.Env) or not callable(env):
        return env
    if importable := importable_name(env):
        return importable
    label = re.sub(r"\W", "", getattr(env, "__name__", "factory"))
    if (name := f"given/{label}_{Fingerprint(env).digest[:12]}-v0") not in gym.registry:
        gym.register(name, env, order_enforce=False)
    return name


def env_maker(name: str) -> Callable[..., Any]:
    if ":" in name:
        source, _, attribute = name.rpartition(":")
        if callable(own := getattr(_module_of(source), attribute, None)):
            return own
        if attribute not in gym.registry:
            raise DynaloopError(f"{source} has no class {attribute!r}. Check its spelling.")
        name = attribute
    if name.startswith("dm_control/"):
        for module in ("dm_control", "shimmy"):  # Shimmy registers the ids as it is imported
            import_extra(module, "dm-control", name)
    if name.startswith("given/") and name not in gym.registry:
        raise DynaloopError(
            "That environment came from a function in an earlier Python process, which a recipe "
            "cannot hold. Give it to dynaloop.train() again, or name it as file.py:function."
        )
    if name not in gym.registry:
        ids = {known.lower(): known for known in gym.registry}
        ids |= {known.lower().rpartition("/")[2]: known for known in gym.registry}
        nearest = get_close_matches(name.lower(), ids, n=1)
        hint = f" Did you mean {ids[nearest[0]]!r}?" if nearest else ""
        package = _likely_package(name)
        raise DynaloopError(
            f"Unknown environment {name!r}.{hint} If a package registers it, name that too, as "
            f"{package or 'package'}:{name}. {FORMS}"
        )
    if ".mujoco" in str(gym.registry[name].entry_point):
        import_extra("mujoco", "mujoco", name)
    if ".box2d" in str(gym.registry[name].entry_point):
        import_extra("Box2D", "box2d", name)
    # The checker only repeats, as warnings, what the agents check and report as errors.
    return lambda **arguments: gym.make(name, **{"disable_env_checker": True, **arguments})


def takes_render_mode(name: str) -> bool:
    maker = env_maker(name)
    if spec := gym.registry.get(name.rpartition(":")[2]):
        maker = spec.entry_point if callable(spec.entry_point) else maker
    parameters = inspect.signature(maker).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)


def _definition_of(name: str) -> Any:
    """What a name stands for in this process alone: a registration, or an object in `__main__`."""
    source, _, attribute = name.rpartition(":")
    own = attribute.partition(".")[0]
    if source and hasattr(module := _module_of(source), own):
        return getattr(module, own) if source == "__main__" else None
    spec = gym.registry.get(attribute)
    if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return replace(spec, entry_point=imported(spec.entry_point))
    return spec


def definitions_of(names: Iterable[str]) -> dict[str, Any]:
    """With those of the ids that they mention, since one environment may make another."""
    found: dict[str, Any] = {}
    for name in (waiting := list(names)):  # which grows meanwhile
        if name not in found:
            found[name] = _definition_of(name)
            inside = Fingerprint(found[name])
            waiting += sorted(gym.registry.keys() & {*inside.texts, *inside.literals})
    return found


def packed_definitions(names: Iterable[str]) -> bytes:
    """What another process needs to know these names too. It is sent, and never stored."""
    names = [name for name in names if name.rpartition(":")[0] in ("", "__main__")]
    found = definitions_of(names)
    try:
        return cloudpickle.dumps({name: each for name, each in found.items() if each is not None})
    except Exception as error:
        raise DynaloopError(
            f"Cannot send {' or '.join(names)} to other processes: {error}. Have it open such "
            "things in its __init__, or put it in a file and name it as file.py:Class."
        ) from error


def adopt_definitions(packed: bytes) -> None:
    for name, definition in pickle.loads(packed).items():
        if isinstance(definition, EnvSpec):
            gym.registry[definition.id] = definition
        else:
            setattr(sys.modules["__main__"], name.partition(":")[2].partition(".")[0], definition)


def _with_arrays(value: Any) -> Any:
    """A recipe writes a NumPy array as {array = [...]}, since some worlds take no list."""
    if not isinstance(value, dict):
        return value
    if list(value) == ["array"] and isinstance(value["array"], list):
        return np.array(value["array"])
    return {name: _with_arrays(part) for name, part in value.items()}


def _wrapped(env: gym.Env, name: str) -> gym.Env:
    try:
        wrapped = imported(name)(env)
    except (AssertionError, KeyError, TypeError) as error:
        raise DynaloopError(
            f"Cannot wrap the environment in {name}: {error!r:.200}. Name a wrapper that needs "
            "only the environment, or a function of your own that takes one and gives one."
        ) from error
    require_single_env(wrapped)
    return wrapped


def make_env(
    name: str,
    arguments: Mapping[str, Any],
    action_repeat: int | None = None,
    wrap: Sequence[str] | None = None,
) -> gym.Env:
    maker = env_maker(name)
    try:
        env = maker(**{name: _with_arrays(value) for name, value in arguments.items()})
    except DynaloopError:
        raise
    except (
        gym.error.Error,
        AssertionError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        cause = str(error).partition(" was raised from the environment creator")[0]
        hint = " Write a NumPy array as {array = [1, 2]}." * ("'list'" in cause)
        raise DynaloopError(
            f"Cannot make {name}: {cause.rstrip('.')}. Check what env_args passes to it.{hint}"
        ) from error
    require_single_env(env)
    for wrapper in wrap or ():
        env = _wrapped(env, wrapper)
    return env if action_repeat in (None, 1) else ActionRepeat(env, action_repeat)
