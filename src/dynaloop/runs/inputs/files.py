"""The files and folders that a recipe names."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dynaloop.core.reuse import file_digest

# Settings that name files. The value is the file that is meant where a folder is given.
PATH_SETTINGS = {
    **dict.fromkeys(("logs", "test", "old", "new", "env_args", "baseline"), ""),
    "model": "model.json",
    "policy": "policy.json",
    "goal": "policy.json",  # its baseline may be an earlier controller
}
MAX_FOLDER_BYTES = 2**28  # in a larger one, sizes and dates stand for the contents
_CLUTTER = {".git", "__pycache__", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db"}


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


def named_paths(recipe: Mapping[str, Any]) -> list[str]:
    """Every text that may be a path, whether or not anything is there."""
    return [
        os.path.join(text, inside) if inside and os.path.isdir(text) else text
        for key, inside in PATH_SETTINGS.items()
        for text in texts_in(recipe.get(key))
    ]


def holds_everything(path: str) -> bool:
    """Such as "." or "/tmp", most of whose files have nothing to do with the run."""
    busy = (os.getcwd(), tempfile.gettempdir(), os.path.expanduser("~"))
    return os.path.isdir(path) and any(
        Path(folder).resolve().is_relative_to(Path(path).resolve()) for folder in busy
    )


def files_at(path: str) -> dict[str, os.stat_result]:
    """The file at a path, or those in the folder, by absolute path."""
    if not os.path.isdir(path):
        return {os.path.abspath(path): os.stat(path)} if os.path.isfile(path) else {}
    found, visited = {}, set()
    for folder, folders, names in os.walk(os.path.abspath(path), followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(set(folders) - _CLUTTER)
        for name in sorted(set(names) - _CLUTTER):
            if os.path.isfile(file := os.path.join(folder, name)):
                with suppress(OSError):  # it has just been removed
                    found[file] = os.stat(file)
    return found


def is_large_folder(path: str, files: Mapping[str, os.stat_result]) -> bool:
    return os.path.isdir(path) and sum(f.st_size for f in files.values()) > MAX_FOLDER_BYTES


def digests_at(path: str) -> dict[str, str | None]:
    if is_large_folder(path, files := files_at(path)):
        return {file: f"{each.st_size} {each.st_mtime_ns}" for file, each in files.items()}
    return {file: file_digest(file) for file in files}
