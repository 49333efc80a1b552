"""A sweep: its folder, the cells that are still to run, and the table of all of them."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

import tomli_w

from dynaloop.core.errors import DynaloopError
from dynaloop.core.formats import check_format
from dynaloop.core.protocols import Progress, no_progress
from dynaloop.core.settings import whole_number
from dynaloop.core.store import PARTIAL, read_text, reading, to_json, write_atomically
from dynaloop.runs.folders import locked
from dynaloop.runs.parallel import usable_cores
from dynaloop.runs.recipe import RECIPE_FORMAT
from dynaloop.runs.result import Result
from dynaloop.runs.run import RESULT_FORMAT
from dynaloop.runs.store import FINISHED, read_run
from dynaloop.runs.studies.cells import Cell, Variant, cells_of, setting_text, variants_of
from dynaloop.runs.studies.grid import Grid
from dynaloop.runs.studies.ranking import Ranking, Sample
from dynaloop.runs.studies.rows import TIDY
from dynaloop.runs.studies.running import ERROR, Outcomes, run_locally, tidy_up

MAX_WORKERS = 1024
TABLE = "results.csv"
OUTDATED = "outdated"
MARK = "sweep.json"
SWEEP_FORMAT = 1  # of the folder, and of how cells are named


@dataclass(frozen=True)
class Machines:
    """Where cells run: in `workers` local processes, or on the Dask cluster at an address."""

    workers: int | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.cluster is not None and (self.workers is not None or not self.cluster):
            raise DynaloopError("Give either a number of workers, or the address of a cluster.")
        if self.workers is not None and whole_number("workers", self.workers, 1) > MAX_WORKERS:
            raise DynaloopError(f"workers cannot be {self.workers}. Give at most {MAX_WORKERS}.")

    def run(self, cells: Sequence[Cell], folder: Path, seconds: float | None) -> Outcomes:
        if self.cluster and cells:
            from dynaloop.runs.studies.cluster import run_on_cluster

            return run_on_cluster(cells, folder, self.cluster, seconds)
        return run_locally(cells, folder, int(self.workers or usable_cores()), seconds)


class Found(NamedTuple):
    """What a sweep reads of a cell. One that has not finished has no rows."""

    rows: Sequence[dict[str, Any]] = ()
    milestones: dict[str, list[Any]] | None = None


def is_sweep(folder: Path) -> bool:
    if not (mark := folder / MARK).is_file():
        return False
    with reading(mark, f"{mark} is damaged, or is not dynaloop's. Check the path."):
        check_format(json.loads(read_text(mark, "file", 1000))["format"], SWEEP_FORMAT, mark)
    return True


class Sweep:
    """A checked grid, and the folder that holds its cells."""

    def __init__(self, grid: Grid, folder: Path) -> None:
        self.grid, self.folder = grid, folder
        self.variants = variants_of(grid)
        self.tidy = TIDY[self.variants[0].recipe["kind"]]
        self.failures: dict[str, str] = {}
        self._read: dict[str, Found] = {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        folder = self.folder
        if not is_sweep(folder) and any(folder.glob("[!.]*")):
            raise DynaloopError(f"{folder} holds files, and no sweep. Choose another --out.")
        with locked(folder):
            write_atomically(folder / MARK, to_json({"format": SWEEP_FORMAT}).encode())
            for leftover in folder.glob(PARTIAL):
                leftover.unlink()
            yield

    def _found(self, cell: Cell) -> Found:
        if cell.folder not in self._read and (self.folder / cell.folder / FINISHED).exists():
            with suppress(DynaloopError):  # a damaged cell counts as not run
                if cell.changes(self.folder / cell.folder):
                    return Found()
                result = read_run(self.folder / cell.folder)
                found = Found(list(self.tidy.rows(result.summary, result.details)))
                if result.summary["kind"] == "train":
                    (agent,) = result.details.values()
                    found = Found(found.rows, agent["milestones"][0])
                self._read[cell.folder] = found
        return self._read.get(cell.folder, Found())

    def unfinished(self, cells: Sequence[Cell]) -> list[Cell]:
        return [cell for cell in cells if not self._found(cell).rows]

    def _set_aside_outdated(self, cells: Sequence[Cell]) -> None:
        """Work from other inputs is kept, and comes back if the change is undone."""
        reasons: Counter[str] = Counter()
        for cell in cells:
            here = self.folder / cell.folder
            kept = self.folder / OUTDATED / here.name
            if changed := cell.changes(here):
                reasons[changed] += 1
                kept.mkdir(parents=True, exist_ok=True)
                here.rename(kept / token_hex(4))
            if not here.exists():
                for same in islice((old for old in kept.glob("*") if not cell.changes(old)), 1):
                    same.rename(here)
        for changed, count in reasons.items():
            print(f"{count:,} cells go to {self.folder / OUTDATED}: {changed}", file=sys.stderr)

    def run(self, cells: Sequence[Cell], machines: Machines, progress: Progress) -> None:
        self._set_aside_outdated(self.unfinished(cells))
        # Seed by seed, so that a sweep that is stopped has tried every setting. The order turns
        # round with each seed, so that a rig's drift favours none.
        turns = sorted(
            enumerate(self.unfinished(cells)), key=lambda n: (n[1].seed, (-1) ** n[1].seed * n[0])
        )
        waiting = [cell for _, cell in turns]
        if earlier := len(cells) - len(waiting):
            print(f"{earlier:,} of {len(cells):,} cells were finished earlier", file=sys.stderr)
        for cell in cells:
            if self._found(cell).rows:
                tidy_up(self.folder / cell.folder)
        progress(earlier, len(cells))
        with closing(machines.run(waiting, self.folder, self.grid.cell_timeout)) as outcomes:
            for done, (cell, failure) in enumerate(outcomes, earlier + 1):
                if failure and failure.disk_full:
                    raise DynaloopError(
                        f"Cannot write to {self.folder}: the disk is full. Free some space, then "
                        "repeat this command: finished cells are kept."
                    )
                if failure:
                    self.failures[cell.folder] = str(failure)
                    text = failure.trace or str(failure)
                    write_atomically(self.folder / cell.folder / ERROR, text.encode())
                elif self._found(cell).rows:
                    tidy_up(self.folder / cell.folder)
                progress(done, len(cells))

    def split(self, variant: Variant) -> tuple[str, dict[str, Any]]:
        """A variant's setting in words, and the part of it that says which task it is on."""
        task = {
            key: value
            for key, value in variant.setting.items()
            if {key.partition(".")[0], key.rpartition(".")[2]} & set(self.tidy.task)
        }
        return setting_text({k: v for k, v in variant.setting.items() if k not in task}), task

    def samples(self, cells: Sequence[Cell]) -> list[Sample]:
        samples = []
        for cell in cells:
            rows, milestones = self._found(cell)
            (setting, task), env = self.split(cell.variant), cell.variant.recipe.get("env", "")
            for row in rows:
                place = setting_text(task | {key: row[key] for key in self.tidy.keys})
                samples.append(Sample(setting, env, place, cell.seed, row, milestones))
        return samples

    def ranking(self, cells: Sequence[Cell], metric: str | None, steps: int | None) -> Ranking:
        curve = self.variants[0].recipe.get("curve", "return")
        ranking = Ranking(self.samples(cells), self.tidy.metrics, metric, curve, steps)
        if lacking := len(self.unfinished(cells)):
            ranking.notes.append(
                f"{lacking:,} of {len(cells):,} cells have no result, which may flatter their "
                "settings."
            )
        return ranking

    def table(self, cells: Sequence[Cell]) -> list[dict[str, Any]]:
        """Every row has every column: setting, seed, what was found, and the cell's state."""
        settings = {key: None for variant in self.variants for key in variant.setting}
        found = {cell.folder: self._found(cell).rows for cell in cells}
        figures = {key: None for rows in found.values() for row in rows for key in row}
        table = []
        for cell in cells:
            error, rows = self.failures.get(cell.folder), found[cell.folder]
            status = "finished" if rows else "not run" if error is None else "failed"
            start = settings | cell.variant.setting | {"seed": cell.recipe.get("seed")} | figures
            end = {"status": status, "error": error, "folder": cell.folder}
            table += [start | row | end for row in rows or [{}]]
        return table


def run_sweep(sweep: Sweep, machines: Machines, progress: Progress = no_progress) -> Result:
    """Run the cells that a claimed sweep lacks. After Ctrl-C, the result holds the finished."""
    grid, stopped = sweep.grid, None
    cells, recipe = cells_of(sweep.variants, grid.seeds), {**grid.recipe, "grid": grid.axes}
    for stale in (FINISHED, TABLE, "report.html"):
        with suppress(OSError):  # on Windows, while it is being read
            (sweep.folder / stale).unlink()
    text = tomli_w.dumps({"format": RECIPE_FORMAT, **recipe}, multiline_strings=True)
    write_atomically(sweep.folder / "recipe.toml", text.encode())
    try:
        sweep.run(cells, machines, progress)
    except KeyboardInterrupt as stop:
        stopped = stop
    finished = len(cells) - len(sweep.unfinished(cells))
    summary: dict[str, Any] = {
        "format": RESULT_FORMAT,
        "kind": "sweep",
        "recipe": recipe,
        "cells": {"total": len(cells), "finished": finished, "failed": len(sweep.failures)},
        "ranking": None,
        "notes": [],
        "rows": sweep.table(cells),
    }
    details = {}
    if sweep.tidy.metrics and finished:
        try:
            ranking = sweep.ranking(cells, None, None)
            summary["ranking"], details["curves"] = ranking.summary(), ranking.curves()
        except DynaloopError as error:
            summary["notes"].append(f"The settings are not ranked. {error}")
    return Result(summary, details, stopped=stopped)
