"""What only running shows: modules imported by a computed name, and which paths are outputs."""

import json
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from dynaloop.core.reuse import file_digest
from dynaloop.experiments.inputs.code import is_users

Listener = Callable[[str, Path], None]
"""Hears that a user's file was "imported", "read" or "written"."""

_listeners: list[Listener] = []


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
            for listener in _listeners.copy():
                listener(use, path)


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
        data: Absolute paths that the record has as inputs, until they are written to.
    """

    def __init__(
        self,
        record: Path,
        named: Mapping[str, str],
        outputs: Collection[str],
        code: Collection[Any],
        data: Collection[str] = (),
    ) -> None:
        self.record, self.named = record.absolute(), named
        self.outputs, self._code, self._data = set(outputs), set(code), data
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

    def __call__(self, use: str, path: Path) -> None:
        if (use, path) in self._heard:
            return
        self._heard.add((use, path))
        if use == "imported":
            if (digest := file_digest(str(path))) not in self._code:
                self.add(file=portable(path), digest=digest)
            return
        if use == "written" and str(path) in self._data:
            self.add(written=portable(path))
        for text in filter(None, (self.named.get(str(each)) for each in (path, *path.parents))):
            if use == "written":
                if ("read", path) in self._heard:
                    self.add(written=portable(path))
                self.add_output(text)
            elif not path.is_relative_to(self.record.parent):
                self._read.setdefault(text, []).append((path, file_digest(str(path))))
                if text in self.outputs:
                    self.add_output(text)
