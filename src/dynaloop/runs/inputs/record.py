"""The record that a run or a cell keeps of its inputs, and whether it still holds.

`inputs.jsonl` starts with a line of digests. `Watch` adds a line for each thing that the run shows.
"""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym

from dynaloop.core.errors import DynaloopError
from dynaloop.core.formats import check_format
from dynaloop.core.reuse import Fingerprint, file_digest
from dynaloop.core.store import to_json, write_atomically
from dynaloop.runs.inputs.files import digests_at, files_at, holds_everything, named_paths
from dynaloop.runs.inputs.loading import fingerprint_of, load, noting_imports, repeat_earlier
from dynaloop.runs.inputs.watch import Watch, listening, portable
from dynaloop.runs.recipe import code_names

RECORD = "inputs.jsonl"
RECORD_FORMAT = 1

current_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)
_before_running: dict[str, str] = {}  # a notebook's fingerprint, by what its own run made of it


def _work_in(folder: Path) -> list[Path]:
    return [*folder.glob("result.json"), *folder.glob("checkpoint-*/*.safetensors")]


def _lines(record: Path) -> Iterator[dict[str, Any]]:
    for line in record.read_bytes().splitlines():
        with suppress(TypeError, ValueError):  # a crash cut it off
            yield dict(json.loads(line))


class Inputs:
    """All that a recipe's result depends on besides the recipe itself, as it is now.

    Attributes:
        names: Of the environment, the baseline, and any environment in `env_args`.
        definition: A digest of their registration, and of code that is in no module.
        code: The digest of each of the user's modules, by absolute path.
        roots: The folders that those are imported from.
        data: The files that the code names itself. One that changes during a run is no input.
        named: For each text that may be a path, the digests of the files there.
        busy: The texts that name a folder such as ".", where only the files that are read count.
    """

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        texts = named_paths(recipe)
        self.names = [*code_names(recipe).values(), *filter(gym.registry.__contains__, texts)]
        fingerprint, self.code, self.roots, self.data = load(self.names, texts)
        self.definition = _before_running.get(fingerprint.digest, fingerprint.digest)
        self._is_users = bool(self.code) or fingerprint.holds_code
        self._is_watched = self._is_users or bool(recipe.get("env_args") and texts)
        texts = [text for text in (*texts, *fingerprint.texts) if text and "\n" not in text]
        self.busy = set(filter(holds_everything, texts))
        self.named = {text: {} if text in self.busy else digests_at(text) for text in texts}

    @cached_property
    def _named_digests(self) -> dict[str, str]:
        return {
            text: Fingerprint(
                {os.path.relpath(file, text): each for file, each in at.items()}
            ).digest
            for text, at in self.named.items()
            if at
        }

    def version(self, outputs: Collection[str]) -> str | None:
        """A digest of the user's code and of the files that it is given. None if there are none."""
        files = {text: each for text, each in self._named_digests.items() if text not in outputs}
        if not (self._is_users or files):
            return None
        return Fingerprint([self.definition, sorted(map(str, self.code.values())), files]).digest

    def first_line(self) -> bytes:
        head = {"format": RECORD_FORMAT, "definition": self.definition}
        code = {portable(path): digest for path, digest in self.code.items()}
        data = {portable(path): file_digest(path) for path in self.data}
        return to_json(head | {"named": self._named_digests, "code": code, "data": data}).encode()

    def changes(self, folder: Path, checked: Collection[str] = ()) -> str:
        """Why the work in `folder` may not be reused, in words. Empty if it may.

        Args:
            checked: Files that the folder is named after, which are known to be unchanged.
        """
        if not (work := _work_in(folder)):
            return ""
        if not (record := folder / RECORD).is_file():  # 0.1.0 kept none, so dates must do
            changed = self._newer_than(max(path.stat().st_mtime_ns for path in work), checked)
        else:
            try:
                changed = self._unlike(record)
            except DynaloopError:  # a newer format
                raise
            except (AttributeError, KeyError, TypeError, ValueError):
                return f"{record} is damaged"
        return "; ".join(f"{name} has changed" for name in list(dict.fromkeys(changed))[:5])

    def _newer_than(self, time: int, checked: Collection[str]) -> list[str]:
        paths = [path for path in (*self.code, *self.named) if path not in self.busy]
        files = {file: status for path in paths for file, status in files_at(path).items()}
        return [portable(f) for f in files if files[f].st_mtime_ns > time and f not in checked]

    def _unlike(self, record: Path) -> list[str]:
        head, *shown = _lines(record)
        check_format(head["format"], RECORD_FORMAT, record)
        outputs, written = ({line.get(key) for line in shown} for key in ("output", "written"))
        was = [*head["code"].items()] + [
            (line["file"], line["digest"])
            for line in shown
            if "file" in line and line["file"] not in written
        ]
        # By name and content, so that it does not matter where the same code is imported from.
        then = {(os.path.basename(path), digest) for path, digest in was}
        now = {(os.path.basename(path), digest): path for path, digest in self.code.items()}
        changed = [portable(path) for key, path in now.items() if key not in then]
        for path, digest in was:
            if (os.path.basename(path), digest) not in now and file_digest(path) != digest:
                changed.append(path)
        loaded = [(line["data"], line["digest"]) for line in shown if "data" in line]
        for path, digest in (*head["data"].items(), *loaded):
            if path not in written and file_digest(path) not in (digest, None):
                changed.append(path)
        for text in head["named"] | self._named_digests:
            if text not in outputs and head["named"].get(text) != self._named_digests.get(text):
                changed.append(text)
        if head["definition"] != self.definition:
            changed.append(f"the definition of {' or '.join(self.names)}")
        return changed

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around running the user's code here. What that does to its own variables is no edit."""
        named = [path for files in self.named.values() for path in files]
        try:
            with noting_imports(self.code, named) if self._is_users else nullcontext():
                yield
        finally:
            if self._is_users:
                _before_running[fingerprint_of(self.names).digest] = self.definition

    @contextmanager
    def recorded(self, folder: Path) -> Iterator[Watch]:
        """Keeps the record in `folder`, for work that the block begins or goes on with."""
        named = {os.path.abspath(text): text for text in self.named}
        data = {path: file_digest(path) for path in self.data}
        watch = Watch(folder / RECORD, named, self.busy, self.code.values(), data)
        if not (watch.record.exists() and _work_in(folder)):
            write_atomically(watch.record, self.first_line())
        token = current_watch.set(watch if self._is_watched else None)
        try:
            with self.in_use(), listening(watch) if self._is_watched else nullcontext():
                watch.record.open("ab").close()  # so a named folder that holds the run is an output
                if self._is_users:
                    repeat_earlier(self.code, watch)
                yield watch
        finally:
            current_watch.reset(token)
            with suppress(OSError):  # what follows was written by a library, or another program
                for text, before in self.named.items():
                    if not before and text not in watch.outputs and files_at(text):
                        watch.add_output(text)
                watch.drop_changed()

    def require_unchanged(self, outputs: Collection[str] = ()) -> None:
        files = self.named | {path: {path: digest} for path, digest in self.code.items()}
        for text, before in files.items():
            now = digests_at(text) if before and text not in outputs else before
            for path in (path for path in before if now.get(path) != before[path]):
                raise DynaloopError(f"{path} changed while the sweep ran. Run the sweep again.")
