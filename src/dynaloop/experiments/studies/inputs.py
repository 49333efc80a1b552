"""The files that a cell reads: finding them, noticing changes, and taking them to another disk."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from dynaloop.core.errors import DynaloopError

# Settings that name files. The value is the file that is meant where a folder is given.
PATH_SETTINGS = {
    **dict.fromkeys(("logs", "test", "old", "new", "env_args"), ""),
    "model": "model.json",
    "policy": "policy.json",
    "goal": "policy.json",  # its baseline may be an earlier controller
}


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Input:
    """One file as it was when the sweep began."""

    path: str
    stamp: tuple[int, int]
    digest: str

    @classmethod
    def of(cls, path: str) -> Self:
        try:
            with open(path, "rb") as file:
                return cls(path, _stamp(path), hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise DynaloopError(f"Cannot read {path}: {error.strerror}. Check it.") from error

    def require_unchanged(self) -> None:
        if not os.path.isfile(self.path) or _stamp(self.path) != self.stamp:
            raise DynaloopError(f"{self.path} changed while the sweep ran. Run the sweep again.")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def _modules(base: Path, dotted: str) -> list[Path]:
    """The files under `base` that importing this name would run."""
    stems = accumulate(filter(None, dotted.split(".")), Path.joinpath, initial=base)
    paths = (path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py"))
    return [path for path in paths if path.is_file() and path.is_relative_to(base)]


def _with_imports(files: list[Path], root: Path) -> list[Path]:
    """These files, and those under `root` that they import."""
    for file in files:  # which grows meanwhile
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
                base = file.parents[min(level, len(file.parents)) - 1] if level else root
                for alias in node.names:
                    files += [
                        p for p in _modules(base, f"{package}.{alias.name}") if p not in files
                    ]
    return files


def code_of(env: str) -> list[Path]:
    """The source of an environment that has been imported, unless it is an installed library."""
    source = env.rpartition(":")[0]
    if source.endswith(".py"):
        file = Path(os.path.abspath(source))
        return _with_imports([file], file.parent)
    file = Path(os.path.abspath(getattr(sys.modules.get(source), "__file__", None) or ""))
    if file.suffix != ".py" or {"site-packages", "dist-packages"} & set(file.parts):
        return []
    root = file.parents[source.count(".") + (file.name == "__init__.py")]
    return _with_imports(_modules(root, source), root)


def input_paths(recipe: Mapping[str, Any]) -> list[str]:
    paths = code_of(recipe.get("env", ""))
    for key, inside in PATH_SETTINGS.items():
        for text in _texts(recipe.get(key)):
            paths.append(Path(text, inside) if os.path.isdir(text) else Path(text))
    return list(dict.fromkeys(os.path.abspath(path) for path in paths if os.path.isfile(path)))


def mirrored(path: str, root: Path) -> Path:
    """Where an absolute path lies in a copy of the client's disk."""
    return root.joinpath(*Path(path).parts[1:])


def relocated(recipe: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """The recipe, with each absolute path that has a copy under `root` pointing at that."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(part) for key, part in value.items()}
        if isinstance(value, list):
            return [moved(part) for part in value]
        if isinstance(value, str) and os.path.isabs(value):
            names = (value, value.rpartition(":")[0] or value)  # the second for file.py:Class
            if any(os.path.exists(mirrored(name, root)) for name in names):
                return str(mirrored(value, root))
        return value

    return {k: moved(v) if k in {*PATH_SETTINGS, "env"} else v for k, v in recipe.items()}
