"""Running one cell in a worker process, and keeping what it gives."""

import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from dynaloop.core.errors import DynaloopError
from dynaloop.core.store import PARTIAL
from dynaloop.runs.checkpoints import discard_checkpoints, run_resumably
from dynaloop.runs.recipe import build_recipe
from dynaloop.runs.store import run_files, write_files
from dynaloop.runs.studies.cells import Cell
from dynaloop.runs.workers import Failure, in_processes
from dynaloop.worlds.naming import adopt_definitions

ERROR = "error.txt"
_LOCK = ".lock"


Outcomes = Generator[tuple[Cell, Failure | None], None, None]


def files_of(recipe: Mapping[str, Any], folder: Path) -> dict[str, bytes]:
    """Run a cell's recipe. A long run keeps its checkpoints in `folder`."""
    result = run_resumably(build_recipe(recipe, {}), folder)
    if result.stopped:
        raise result.stopped
    if "goal" in recipe:  # which a run records only by name
        result.summary["recipe"]["goal"] = recipe["goal"]
    return run_files(result)


def tidy_up(folder: Path) -> None:
    """Remove what a finished cell's attempts left behind."""
    discard_checkpoints(folder)
    for leftover in (*folder.glob(PARTIAL), folder / ERROR, folder / _LOCK):
        with suppress(OSError):  # on Windows, while it is being read
            leftover.unlink()


def _run_here(job: tuple[Cell, Path]) -> None:
    cell, folder = job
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
        write_files(files, folder)


def run_locally(
    cells: Sequence[Cell], sweep: Path, workers: int, seconds: float | None
) -> Outcomes:
    """Each cell as it ends. Workers write their own, so the disk never holds the others up."""
    jobs = [(cell, Path(os.path.abspath(sweep), cell.folder)) for cell in cells]
    with closing(in_processes(_run_here, jobs, workers, seconds)) as outcomes:
        for (cell, _), outcome in outcomes:
            yield cell, outcome
