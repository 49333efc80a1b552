"""Recipes that go on from where they stopped.

A run's checkpoints are in a folder named after a digest of its recipe, so no other can use them.
It holds a file for each agent that is still learning, and batches of the outputs of finished jobs.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from hashlib import blake2b
from pathlib import Path
from secrets import token_hex
from threading import Lock
from typing import Any

import numpy as np

from dynaloop.agents import checkpoint
from dynaloop.core import store
from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress, no_progress
from dynaloop.core.settings import Settings
from dynaloop.runs.inputs.code import neighbours
from dynaloop.runs.parallel import Job, Output, run_jobs
from dynaloop.runs.recipe import kind_of
from dynaloop.runs.result import Result
from dynaloop.runs.run import library_version, run_recipe
from dynaloop.worlds.naming import env_maker

_current: ContextVar[Path | None] = ContextVar("checkpoint folder", default=None)


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=8).hexdigest()


def identity_of(recipe: Settings) -> dict[str, Any]:
    """What tells runs apart. Whether one may go on is then up to its `Inputs`."""
    values = recipe.model_dump(mode="json", exclude_none=True, exclude={"threads", "tensorboard"})
    code = b""
    if ":" in (env := values.get("env", "")):
        env_maker(env)  # imports it, or says what is wrong
        code = b"".join(path.read_bytes() for path in neighbours(env))
    return {
        "kind": kind_of(recipe),
        "recipe": store.tagged(values),
        "the environment's code": _digest(code) if code else None,
        "dynaloop's version": library_version("dynaloop"),
    }


def checkpoint_folders(run_folder: Path) -> list[Path]:
    return sorted(run_folder.glob("checkpoint-" + "[0-9a-f]" * 16))


def discard_checkpoints(run_folder: Path) -> None:
    for folder in checkpoint_folders(run_folder):
        shutil.rmtree(folder, ignore_errors=True)


def run_resumably(recipe: Settings, run_folder: Path, progress: Progress = no_progress) -> Result:
    """`run_recipe`, with checkpoints in `run_folder`. A short run writes none."""
    name = _digest(store.to_json(identity_of(recipe)).encode())
    folder = run_folder / f"checkpoint-{name}"
    if others := set(checkpoint_folders(run_folder)) - {folder}:
        raise DynaloopError(
            f"{min(others)} is from another recipe, or from other code. Move it, or delete it."
        )
    token = _current.set(folder.absolute())
    try:
        return run_recipe(recipe, progress)
    finally:
        _current.reset(token)


def _to_json(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A job's output as JSON, in which each table has one key that says what it stands for."""
    if isinstance(value, np.ndarray | bytes):
        name, is_bytes = str(len(arrays)), isinstance(value, bytes)
        arrays[name] = np.frombuffer(value, np.uint8) if is_bytes else np.asarray(value)
        return {"bytes" if is_bytes else "array": name}
    if isinstance(value, list | tuple):
        return [_to_json(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": _to_json(list(value.items()), arrays)}
    if is_dataclass(value):
        return {type(value).__name__: _to_json(vars(value), arrays)}
    return value


def _from_json(value: Any, arrays: dict[str, np.ndarray], records: dict[str, type]) -> Any:
    if isinstance(value, list):
        return [_from_json(item, arrays, records) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("bytes", "array"):
        return arrays[content].tobytes() if kind == "bytes" else arrays[content]
    content = _from_json(content, arrays, records)
    return dict(content) if kind == "dict" else records[kind](**content)


def agent_path(folder: Path, job: int) -> Path:
    return folder / f"learning-{job}.safetensors"


class Finished:
    """The outputs of the running recipe's finished jobs, by number. Threads may share it.

    As a context, it writes what it holds if the run is stopped, or has checkpoints already.
    The outputs may hold a `Budget` and the `records`, which are stored by class name and fields.
    """

    def __init__(self, *records: type) -> None:
        self.folder, by_name = _current.get(), {each.__name__: each for each in (Budget, *records)}
        self.outputs: dict[int, Any] = {}
        self._unwritten: list[int] = []
        self._lock, self._writes = Lock(), checkpoint.Pace(checkpoint.WRITE_SECONDS)
        for path in self.folder.glob("finished-*.safetensors") if self.folder else ():
            header, arrays = store.unpack(path)
            with store.reading(path):
                self.outputs |= _from_json(header["finished"], arrays, by_name)

    def __enter__(self) -> "Finished":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is not None or (self.folder and self.folder.exists()):
            self._write()

    def add(self, job: int, output: Any) -> None:
        with self._lock:
            self.outputs[job] = output
            self._unwritten.append(job)
        self.write_if_due()

    def write_if_due(self) -> None:
        if self._unwritten and self._writes.due:
            self._write()

    def _write(self) -> None:
        with self._lock, self._writes.chore():
            if self.folder is None or not self._unwritten:
                return
            arrays: dict[str, np.ndarray] = {}
            outputs = _to_json({job: self.outputs[job] for job in self._unwritten}, arrays)
            path = self.folder / f"finished-{token_hex(8)}.safetensors"
            store.write_atomically(path, store.pack({"finished": outputs}, arrays))
            while self._unwritten:
                with suppress(OSError):  # on Windows, while it is being read
                    agent_path(self.folder, self._unwritten.pop()).unlink()


def run_jobs_once(
    work: Callable[[Job, Progress], Output],
    jobs: Sequence[Job],
    progress: Progress,
    threads: int | None = None,
) -> list[Output]:
    """`run_jobs`, without those that an earlier attempt finished. Tuples come back as lists."""

    def run_one(job: int, report: Progress) -> None:
        if job not in finished.outputs:
            finished.add(job, work(jobs[job], report))

    with Finished() as finished:
        run_jobs(run_one, range(len(jobs)), progress, threads)
    return [finished.outputs[job] for job in range(len(jobs))]
