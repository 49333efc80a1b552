"""`dynaloop sweep` and `dynaloop compare`, for Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dynaloop.api.running import name_for_env, reported
from dynaloop.core.errors import DynaloopError
from dynaloop.core.progress import progress_bar
from dynaloop.core.store import PathLike, write_atomically
from dynaloop.report.spreadsheet import csv_file
from dynaloop.runs.folders import new_run_folder
from dynaloop.runs.result import Result
from dynaloop.runs.store import run_files, write_files
from dynaloop.runs.studies.compare import Question, run_comparison
from dynaloop.runs.studies.grid import read_grid
from dynaloop.runs.studies.sweep import TABLE, Machines, Sweep, is_sweep, run_sweep
from dynaloop.worlds.naming import name_of, restoring_sys_path


def _store(result: Result, folder: Path) -> None:
    # A sweep has written its recipe already, and a comparison's is not one that can be run.
    write_files({n: text for n, text in run_files(result).items() if n != "recipe.toml"}, folder)


def _usual_folder(recipe: PathLike | Mapping[str, Any]) -> Path:
    """Always the same one, so that repeating a command goes on where it stopped."""
    if isinstance(recipe, Mapping):
        recipe = str(recipe.get("env") or recipe.get("kind"))
    elif is_sweep(Path(recipe)):
        return Path(recipe)
    return Path("runs", name_for_env(os.fspath(recipe).removesuffix(".toml")) + "-sweep")


def sweep_in_folder(
    recipe: Any,
    axes: Mapping[str, Any],
    overrides: Mapping[str, Any],
    machines: Machines,
    out: PathLike | None,
) -> tuple[Result, Path]:
    grid = read_grid(recipe := name_of(recipe), axes, overrides)
    folder = _usual_folder(recipe) if out is None else Path(out)
    planned = Sweep(grid, folder)
    with planned.claimed(), progress_bar() as progress:
        result = run_sweep(planned, machines, progress)
        write_atomically(folder / TABLE, csv_file(result.summary["rows"]))
        _store(result, folder)
    return result, folder


def compare_in_folder(
    folders: Sequence[Path], question: Question, out: PathLike | None
) -> tuple[Result, Path]:
    with new_run_folder(out, "compare") as folder, progress_bar() as progress:
        result = run_comparison(folders, question, progress)
        _store(result, folder)
    return result, folder


@restoring_sys_path()
def sweep(
    recipe: PathLike | Mapping[str, Any] | Callable[..., Any],
    grid: Mapping[str, Any] | None = None,
    *,
    out: PathLike | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run a recipe at every point of a grid, for every seed. Gives what `--json` prints.

    Its "rows" are the tidy table, and hold the error of any cell that failed.

    Args:
        recipe: A preset, a recipe as a file or a dict, a sweep's folder, or an environment's name,
            class or factory.
        grid: For each setting, the values to try. A dotted key reaches into a table.
        cluster: The address of a Dask scheduler, in place of local `workers`.
        settings: What all cells share, such as `seeds=10` or `steps=5000`. A cell that takes
            over `cell_timeout` seconds is stopped and reported.
    """
    machines = Machines(workers, cluster)
    result, folder = sweep_in_folder(recipe, {} if grid is None else grid, settings, machines, out)
    if result.stopped:
        raise result.stopped
    return reported(result, folder)


@restoring_sys_path()
def compare(
    *runs: PathLike | Mapping[str, Any],
    metric: str | None = None,
    baseline: str | None = None,
    steps: int | None = None,
    fresh_seeds: int | None = None,
    env: str | Sequence[str] = (),
    out: PathLike | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> dict[str, Any]:
    """Compare training runs, or the settings of one sweep. Gives what `--json` prints.

    Each is a folder, or what `train`, `run` or `sweep` returned. The keywords are the options of
    `dynaloop compare`.
    """
    folders = [run.get("folder") if isinstance(run, Mapping) else run for run in runs]
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise DynaloopError(
            "Give each run as its own argument: a folder, or what train() or sweep() returned."
        )
    trusted = [env] if isinstance(env, str) else env
    question = Question(metric, baseline, steps, fresh_seeds, trusted, Machines(workers, cluster))
    return reported(*compare_in_folder([Path(str(each)) for each in folders], question, out))
