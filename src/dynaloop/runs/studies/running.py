"""Running one cell in a worker process, and keeping what it gives."""

import errno
import os
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from dynaloop.core.errors import DynaloopError
from dynaloop.core.store import PARTIAL, write_atomically
from dynaloop.runs.checkpoints import discard_checkpoints, run_resumably
from dynaloop.runs.recipe import build_recipe
from dynaloop.runs.store import run_files
from dynaloop.runs.studies.cells import Cell
from dynaloop.runs.workers import Crashed, in_processes
from dynaloop.worlds.naming import adopt_definitions

FINISHED = "result.json"
ERROR = "error.txt"
_LOCK = ".lock"


@dataclass(frozen=True)
class Failure:
    """Why a cell gave nothing. On a full disk, running more cells would only waste steps."""

    message: str
    trace: str = ""
    disk_full: bool = False


Outcomes = Generator[tuple[Cell, Failure | None], None, None]


def caught(work: Callable[[], Any]) -> Any:
    """What `work` returns, or its error as a `Failure`."""
    try:
        return work()
    except (Exception, SystemExit) as error:
        codes = {getattr(each, "errno", None) for each in (error, error.__cause__)}
        full = not codes.isdisjoint({errno.ENOSPC, errno.EDQUOT})
        if isinstance(error, DynaloopError):
            return Failure(str(error), disk_full=full)
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc(), full)


def files_of(recipe: Mapping[str, Any], folder: Path) -> dict[str, bytes]:
    """Run a cell's recipe. A long run keeps its checkpoints in `folder`."""
    result = run_resumably(build_recipe(recipe, {}), folder)
    if result.stopped:
        raise result.stopped
    if "goal" in recipe:  # which a run records only by name
        result.summary["recipe"]["goal"] = recipe["goal"]
    return run_files(result)


def store(files: Mapping[str, bytes], folder: Path) -> None:
    for name in sorted(files, key=lambda name: name == FINISHED):
        write_atomically(folder / name, files[name])


def tidy_up(folder: Path) -> None:
    """Remove what a finished cell's attempts left behind."""
    discard_checkpoints(folder)
    for leftover in (*folder.glob(PARTIAL), folder / ERROR, folder / _LOCK):
        with suppress(OSError):  # on Windows, while it is being read
            leftover.unlink()


def _run_here(job: tuple[Cell, Path]) -> Failure | None:
    cell, folder = job

    def run() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):  # a killed sweep's worker may still be stopping
            inputs = cell.variant.sources.inputs
            adopt_definitions(cell.variant.sources.definitions)
            with inputs.recorded(folder) as watch:
                files = files_of(cell.recipe, folder)
            try:
                inputs.require_unchanged(watch.outputs)
            except DynaloopError:
                watch.add(file="an input", digest="mixed")  # undoing the change will not mend it
                raise
            store(files, folder)

    return caught(run)


def run_locally(
    cells: Sequence[Cell], sweep: Path, workers: int, seconds: float | None
) -> Outcomes:
    """Each cell as it ends. Workers write their own, so the disk never holds the others up."""
    jobs = [(cell, Path(os.path.abspath(sweep), cell.folder)) for cell in cells]
    with closing(in_processes(_run_here, jobs, workers, seconds)) as outcomes:
        for (cell, _), outcome in outcomes:
            yield cell, Failure(str(outcome)) if isinstance(outcome, Crashed) else outcome
