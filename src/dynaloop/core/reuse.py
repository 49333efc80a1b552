"""When earlier work may be reused: only if a digest of all that it depended on is unchanged.

Checkpoints, the cells of a sweep and compiled rounds each say what they depend on, and are told
apart by `Fingerprint`. It goes by content: names, addresses and dates do not show what has changed.
"""

import dis
import hashlib
import os
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from time import time_ns
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

# A file system's clock is coarse, so a second edit this soon may leave a file's dates as they were.
_SETTLED_NANOSECONDS = 2_000_000_000
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__"}
_BOOKKEEPING |= {"_abc_impl", "__annotations__", "__annotate_func__"}
_GENERATORS = np.random.Generator | np.random.RandomState | random.Random


@lru_cache(maxsize=2**16)
def _file_digest(path: str, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: str) -> str | None:
    """None if there is no such file to read. A device or a pipe is never opened."""
    try:
        if not os.path.isfile(path):
            return None
        status = os.stat(path)
        dates = status.st_mtime_ns, status.st_ctime_ns
        settled = time_ns() - max(dates) > _SETTLED_NANOSECONDS
        read = _file_digest if settled else _file_digest.__wrapped__
        return read(os.path.abspath(path), status.st_ino, status.st_size, *dates)
    except OSError:
        return None


def _global_names(code: CodeType) -> Iterator[str]:
    steps = dis.get_instructions(code)
    yield from (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def is_importable(definition: Any) -> bool:
    """Whether another process would find this class or function by its name."""
    found: Any = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return definition.__module__ != "__main__" and found is definition


class Fingerprint:
    """A digest of values that is the same in every process.

    A class or function that cannot be imported, as in a notebook, counts with its code and the
    variables that this reads. Any other counts by name, and its module is listed.

    Attributes:
        modules: The names of the modules that the values refer to, or that their code may import.
        texts: The strings among the values and variables, which may name files.
        literals: The strings written in their code.
        holds_code: Whether any class or function counted with its code.
    """

    def __init__(self, *values: Any) -> None:
        self.modules: dict[str, None] = {}
        self.texts: dict[str, None] = {}
        self.literals: set[str] = set()
        self.holds_code = False
        self._open: list[int] = []
        self._known: dict[int, tuple[Any, str]] = {}
        self.digest = self._digest(values)

    def _digest(self, value: Any) -> str:
        if isinstance(value, str):
            self.texts[value] = None
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) in self._open:
            return f"cycle {self._open[::-1].index(id(value))}"
        if id(value) not in self._known:
            self._open.append(id(value))
            parts = self._parts(value)
            content = parts if isinstance(parts, bytes) else repr([*map(self._digest, parts)])
            total = hashlib.sha256(type(value).__name__.encode())
            total.update(content if isinstance(content, bytes) else content.encode())
            # The value is kept, so that its id stays its own.
            self._known[self._open.pop()] = value, total.hexdigest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Any:
        """What a value is made of: bytes, or more values."""
        if isinstance(value, bytes):
            return value
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}".encode() + value.tobytes()
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, dict):
            return [[self._key(key), part] for key, part in value.items()]
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self._digest, value))).encode()
        if isinstance(value, ModuleType):
            self.modules[value.__name__] = None
            return value.__name__.encode()
        if isinstance(value, CodeType):
            return self._code_parts(value)
        if isinstance(value, type | FunctionType):
            return self._definition_parts(value)
        if isinstance(value, CellType):
            with suppress(ValueError):  # while it is empty
                return [value.cell_contents]
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, _GENERATORS):
            return ()
        if hasattr(type(value), "__get__") and hasattr(value, "__dict__"):  # a decorated function
            return [getattr(value, name, None) for name in ("__wrapped__", "func")]
        if isinstance(value, gym.Space):  # whose generator is None until it is first used
            return [
                part for part in vars(value).values() if not isinstance(part, _GENERATORS | None)
            ]
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # such as a lock or an open port, which has no content to compare
            return [type(value), self._attributes(value)]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    @staticmethod
    def _key(key: Any) -> Any:
        return key.encode(errors="replace") if isinstance(key, str) else key  # it names no file

    @staticmethod
    def _attributes(owner: Any) -> dict[str, Any]:
        return {k: v for k, v in getattr(owner, "__dict__", {}).items() if k not in _BOOKKEEPING}

    def _code_parts(self, code: CodeType) -> Any:
        self.holds_code, package = True, ""
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                self.modules[package := step.argval] = None
            elif step.opname == "IMPORT_FROM":
                self.modules[f"{package}.{step.argval}"] = None
        self.literals.update(each for each in code.co_consts if isinstance(each, str))
        names = repr((code.co_names, code.co_varnames)).encode()
        return code.co_code, names, [self._key(constant) for constant in code.co_consts]

    def _definition_parts(self, value: Any) -> Any:
        if value.__module__ != "__main__":
            self.modules[value.__module__ or "builtins"] = None
        if is_importable(value) or (isinstance(value, type) and value.__module__ == "builtins"):
            return f"{value.__module__}:{value.__qualname__}".encode()
        if isinstance(value, type):
            return value.__bases__, self._attributes(value)
        used = [name for name in _global_names(value.__code__) if name in value.__globals__]
        variables = {name: value.__globals__[name] for name in used}
        return (
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            value.__closure__,
            variables,
        )
