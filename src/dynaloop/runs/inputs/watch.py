"""What only running shows: modules and files with computed names, and which paths are outputs."""

import json
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from inspect import currentframe
from itertools import islice, product
from pathlib import Path
from traceback import walk_stack
from typing import Any

from dynaloop.core.reuse import file_digest
from dynaloop.runs.inputs.code import is_users

Listener = Callable[[str, Path], None]
"""Hears that a user's file was "imported", "read" or "written".

One that the user's own code reads is also "loaded".
"""

_listeners: list[Listener] = []


def _is_loaded_by_user(path: Path) -> bool:
    """Whether the user's code opens it, perhaps through a library, and it is in their project."""
    for frame, _ in islice(walk_stack(currentframe()), 2, None):  # past this function and `_hear`
        name, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if name.startswith("<frozen importlib") or module.startswith("dynaloop."):
            return False
        if not name.startswith("<frozen") and is_users(reader := Path(os.path.abspath(name))):
            return path.is_file() and any(map(path.is_relative_to, (Path.cwd(), reader.parent)))
    return False


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _listeners or event not in ("open", "exec", "os.rename"):
        return
    if event == "exec":
        use, name = "imported", getattr(arguments[0], "co_filename", "")
    elif event == "open":
        use, name = "written" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read", arguments[0]
    else:
        use, name = "written", arguments[1]
    with suppress(OSError, TypeError, ValueError):  # an error here would fail the user's own call
        path = Path(os.path.abspath(os.fsdecode(name)))
        if is_users(path) and (use != "imported" or (path.suffix == ".py" and path.is_file())):
            uses = [use, "loaded"] if use == "read" and _is_loaded_by_user(path) else [use]
            for listener, each in product(_listeners, uses):
                listener(each, path)


@cache
def _start_hearing() -> None:
    sys.addaudithook(_hear)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _start_hearing()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def portable(path: str | Path) -> str:
    """Relative if it is in the working folder, so that a project can move."""
    path = Path(path)
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else str(path)


class Watch:
    """A listener that adds to a record at once, since the run may be killed.

    A named path that the run writes to is an output. Only the files that it reads there count.

    Args:
        record: The file to add lines to.
        named: For each absolute path, the text that names it.
        outputs: The texts that are known not to name inputs.
        code: The digests of the code that the record has already.
        data: The digests of files that the record has as inputs, until they change in the run.
    """

    def __init__(
        self,
        record: Path,
        named: Mapping[str, str],
        outputs: Collection[str],
        code: Collection[Any],
        data: Mapping[str, str | None],
    ) -> None:
        self.record, self.named = record.absolute(), named
        self.outputs, self._code, self._data = set(outputs), set(code), dict(data)
        self._heard: set[tuple[str, Path]] = set()
        self._read: dict[str, list[tuple[Path, str | None]]] = {}

    def add(self, **line: Any) -> None:
        with self.record.open("ab") as file:
            file.write(f"\n{json.dumps(line)}".encode())

    def add_output(self, text: str) -> None:
        if text not in self.outputs:
            self.outputs.add(text)
            self.add(output=text)
        for path, digest in self._read.pop(text, []):
            if digest and ("written", path) not in self._heard:
                self.add(file=portable(path), digest=digest)

    def _load(self, path: Path) -> None:
        if ("written", path) in self._heard or self._texts_naming(path):
            return
        if str(path) not in self._data:
            self._data[str(path)] = digest = file_digest(str(path))
            self.add(data=portable(path), digest=digest)
        elif file_digest(str(path)) != self._data[str(path)]:  # a live reading
            self("written", path)

    def drop_changed(self) -> None:
        """What has changed meanwhile was written by a library, or another program."""
        for path in [*self._data]:
            if file_digest(path) != self._data[path]:
                self("written", Path(path))

    def _texts_naming(self, path: Path) -> list[str]:
        return [*filter(None, (self.named.get(str(each)) for each in (path, *path.parents)))]

    def __call__(self, use: str, path: Path) -> None:
        if use == "loaded":
            return self._load(path)
        if (use, path) in self._heard:
            return
        self._heard.add((use, path))
        if use == "imported":
            if (digest := file_digest(str(path))) not in self._code:
                self.add(file=portable(path), digest=digest)
            return
        if use == "written" and str(path) in self._data:
            self.add(written=portable(path))
        for text in self._texts_naming(path):
            if use == "written":
                if ("read", path) in self._heard:
                    self.add(written=portable(path))
                self.add_output(text)
            elif not path.is_relative_to(self.record.parent):
                self._read.setdefault(text, []).append((path, file_digest(str(path))))
                if text in self.outputs:
                    self.add_output(text)
