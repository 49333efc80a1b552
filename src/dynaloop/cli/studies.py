"""The commands for many runs at once. Each imports what it needs when it runs."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from dynaloop.cli.options import Json, Overrides

Repeated = Annotated[tuple[str, ...], Parameter(show_default=False)]
Workers = Annotated[int | None, Parameter(help="Local processes. Default: one for each core.")]
Cluster = Annotated[str | None, Parameter(help="The address of a Dask scheduler to run on.")]


def sweep(
    recipe: str,
    /,
    *,
    grid: Repeated = (),
    seeds: int | None = None,
    steps: int | None = None,
    cell_timeout: float | None = None,
    overrides: Overrides = (),
    workers: Workers = None,
    cluster: Cluster = None,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Run a recipe over a grid of settings and seeds. Finished cells are never run again.

    Args:
        recipe: A preset, a recipe file, a sweep's folder, or an environment to train in.
        grid: The values to try for a setting: key=a,b,c. May be repeated.
        seeds: How many for each setting. Default: the recipe's.
        steps: Real steps for each seed, as in `train`.
        cell_timeout: Seconds after which a cell is stopped and reported. Default: no limit.
        out: The sweep's folder, new or used before. Default: runs/NAME-sweep.
    """
    from dynaloop.api.studies import sweep_in_folder
    from dynaloop.cli.execute import show
    from dynaloop.runs.recipe import parse_overrides
    from dynaloop.runs.studies.grid import parse_axes
    from dynaloop.runs.studies.sweep import TABLE, Machines

    counts = {"seeds": seeds, "steps": steps, "cell_timeout": cell_timeout}
    settings = {k: v for k, v in counts.items() if v is not None} | parse_overrides(overrides)
    machines = Machines(workers, cluster)
    with redirect_stdout(sys.stderr):  # a user's environment may print
        result, folder = sweep_in_folder(recipe, parse_axes(grid), settings, machines, out)
    show(result, folder, as_json, out)
    if result.stopped:
        print(f"Stopped early. Run the same again to go on from {folder}", file=sys.stderr)
        raise result.stopped
    if not as_json:
        print(f"Table: {folder / TABLE}")
    if failed := result.summary["cells"]["failed"]:
        sys.exit(f"Error: {failed:,} of the cells failed. {folder / TABLE} says why.")


def compare(
    *folders: Path,
    metric: str | None = None,
    baseline: str | None = None,
    steps: int | None = None,
    fresh_seeds: int | None = None,
    env: Repeated = (),
    workers: Workers = None,
    cluster: Cluster = None,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Put runs side by side at equal real steps, or test a sweep's best setting on fresh seeds.

    Args:
        folders: Those of training runs, or that of one sweep.
        metric: measured_return, training_return, training_length or cumulative_reward.
        baseline: What the others must beat, as the table names it. Default: the first.
        steps: Compare training at no more than this many real steps.
        fresh_seeds: For a sweep; 0 runs nothing. Default: as many as it had, and at least 10.
        env: A Python class or baseline that the sweep names, repeated to allow its code to run.
        out: A new folder for the report. Default: under runs/.
    """
    from dynaloop.api.studies import compare_in_folder
    from dynaloop.cli.execute import show
    from dynaloop.runs.studies.compare import Question
    from dynaloop.runs.studies.sweep import Machines

    question = Question(metric, baseline, steps, fresh_seeds, env, Machines(workers, cluster))
    with redirect_stdout(sys.stderr):
        result, folder = compare_in_folder(folders, question, out)
    show(result, folder, as_json, out)
