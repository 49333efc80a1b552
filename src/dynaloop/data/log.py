"""Logs of a continuous plant: read from tables, cut into episodes, and put on an even clock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.column import MISSING, SECONDS_IN, Column, name_and_unit
from dynaloop.data.table import Table, open_tables

TIME_NAMES = re.compile(r"(elapsed|date|sample)?[ _]?(time|zeit|temps|tiempo)[ _]?(stamp)?|elapsed")
LONGEST_BRIDGE = 5  # rows; a longer gap starts a new episode
JITTER = 0.25  # of a step
MAX_STEPS = 20_000_000


@dataclass(frozen=True)
class Layout:
    """Which columns hold what. Without `time` or `dt`, a time column is looked for by name.

    Attributes:
        inherited: It was written for other logs, so these may lack its episode column.
    """

    inputs: Sequence[str]
    outputs: Sequence[str]
    time: str | None = None
    episode: str | None = None
    dt: float | None = None
    inherited: bool = False


@dataclass(frozen=True, eq=False)
class Episode:
    """An unbroken run of rows. Outputs are NaN where a reading is missing."""

    source: str
    times: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray

    def on_grid(self, dt: float) -> "Episode":
        """One row every `dt` seconds. Rows that only jitter keep their values."""
        times = self.times - self.times[0]
        strides = np.diff(times) / dt
        whole = np.round(strides)
        on_time = (np.abs(strides - whole) <= JITTER).all() and (whole >= 1).all()
        if on_time and abs(whole.sum() - strides.sum()) <= 0.02 * strides.sum() + JITTER:
            places = np.concatenate([[0], np.cumsum(whole)]).astype(int)
            grid = np.arange(places[-1] + 1)
            outputs = np.full((len(grid), self.outputs.shape[1]), np.nan)
            outputs[places] = self.outputs
            held = self.inputs[np.searchsorted(places, grid, side="right") - 1]
            return Episode(self.source, grid * dt, held, outputs)
        edges = np.arange(int(times[-1] / dt + 1e-9) + 2) * dt
        # An input is held until its next row, so each step gets its mean over that step.
        knots = np.append(times, edges[-1])
        changes = self.inputs - self.inputs[0]
        areas = np.cumsum(np.vstack([changes[:1], changes * np.diff(knots)[:, None]]), axis=0)
        means = np.column_stack([np.diff(np.interp(edges, knots, area)) / dt for area in areas.T])
        outputs = np.column_stack(
            [_readings_at(edges[:-1], times, each, dt) for each in self.outputs.T]
        )
        return Episode(self.source, edges[:-1], self.inputs[0] + means, outputs)


def _readings_at(grid: np.ndarray, times: np.ndarray, values: np.ndarray, dt: float) -> np.ndarray:
    """Interpolated, but missing where no reading is near."""
    known = np.isfinite(values)
    if not known.any():
        return np.full(len(grid), np.nan)
    times, values = times[known], values[known]
    nearest = times[np.round(np.interp(grid, times, np.arange(len(times)))).astype(int)]
    return np.where(np.abs(nearest - grid) <= 0.75 * dt, np.interp(grid, times, values), np.nan)


@dataclass(frozen=True, eq=False)
class Log:
    """Episodes, the seconds between their rows, and what reading them brought to light.

    Attributes:
        timed: False if nothing gave the time, and a row counts as one second.
        units: What the headings said, by column name.
    """

    episodes: list[Episode]
    dt: float
    timed: bool = True
    notes: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(each.times) for each in self.episodes])

    @property
    def inputs(self) -> np.ndarray:
        return np.concatenate([each.inputs for each in self.episodes])

    @property
    def outputs(self) -> np.ndarray:
        return np.concatenate([each.outputs for each in self.episodes])

    def on_grid(self, dt: float) -> "Log":
        if sum(each.times[-1] - each.times[0] for each in self.episodes) / dt > MAX_STEPS:
            raise DynaloopError(
                f"At {dt:g} s a step, {self.episodes[0].source} has over {MAX_STEPS:,} steps. "
                "Check the time column's unit, or choose a longer --sample-time."
            )
        return replace(self, episodes=[each.on_grid(dt) for each in self.episodes], dt=dt)

    def with_inputs(self, kept: Sequence[int]) -> "Log":
        return replace(self, episodes=[replace(e, inputs=e.inputs[:, kept]) for e in self.episodes])


def _is_time(heading: str) -> bool:
    name = name_and_unit(heading)[0]
    stem, _, suffix = name.replace("_", " ").replace("/", " ").rpartition(" ")
    name = stem.strip() if suffix in SECONDS_IN and stem else name
    spelt_out = name in SECONDS_IN and len(name) > 4
    # A capital T is more often a temperature.
    return bool(TIME_NAMES.fullmatch(name)) or spelt_out or (name == "t" == heading[0])


def _clock_columns(table: Table, layout: Layout, taken: Sequence[int]) -> list[int]:
    """None, the time, or the date and then the time."""
    if layout.dt:
        return []
    free = [(index, heading) for index, heading in enumerate(table.header) if index not in taken]
    times = [index for index, heading in free if _is_time(heading)]
    times = [table.index(layout.time)] if layout.time else times[:1]
    dates = [index for index, heading in free if name_and_unit(heading)[0] == "date"]
    return [index for index in dates[:1] if index not in times] + times


def _times(clocks: list[Column], rows: int, dt: float | None) -> np.ndarray:
    if not clocks:
        return np.arange(rows) * (dt or 1.0)
    clock = clocks[-1]
    if len(clocks) == 2 and re.match(r"\s*\d?\d:", str(clock.cells[0])):
        joined = [f"{day} {time}" for day, time in zip(clocks[0].cells, clock.cells, strict=True)]
        clock = replace(clock, cells=joined)
    return clock.seconds()


def _signal(column: Column, held: bool, notes: list[str]) -> np.ndarray:
    values = column.numbers()
    empty = np.isnan(values)
    if empty.all():
        raise DynaloopError(
            f"{column.source}, column {column.heading!r}: every cell is empty. Choose another."
        )
    if empty.any():
        remedy = "The previous value is held" if held else "They are left out"
        notes.append(
            f"Empty cells: {empty.sum():,}, first at {column.where(int(empty.argmax()))}. {remedy}."
        )
    return values


def _held(inputs: np.ndarray, column: Column, rows: np.ndarray) -> np.ndarray:
    """One episode's input, with each empty cell given the value before it."""
    empty = np.isnan(inputs)
    if empty.all():
        raise column.error(rows[0], "is missing, as it is in this whole episode. Fill it in.")
    return inputs[np.maximum.accumulate(np.where(empty, empty.argmin(), np.arange(len(inputs))))]


def _in_time_order(
    rows: np.ndarray, times: np.ndarray, clock: Column, notes: list[str]
) -> np.ndarray:
    steps = np.diff(times[rows])
    for index in rows[1:][steps < 0][:1]:
        raise clock.error(
            index,
            "is earlier than the row before: time runs backwards. Sort the rows, or if a new run "
            "starts here, name the column that numbers the runs with --episode.",
        )
    repeats = rows[1:][steps == 0]
    if len(repeats) > 0.2 * len(rows):
        raise clock.error(
            repeats[0], "repeats, as many rows do. Give the seconds between rows with --dt."
        )
    if len(repeats):
        notes.append(
            f"Repeated times: {len(repeats):,}, first at {clock.where(repeats[0])}. "
            "The last row of each is kept."
        )
    return rows[np.append(steps > 0, True)]


def rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each episode, in order of first appearance. Episodes may be interleaved."""
    numbers: dict[str, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def episode_labels(column: Column) -> np.ndarray:
    labels = column.labels()
    column.complete(np.where(labels == "", np.nan, 0))
    return labels


def _step(intervals: np.ndarray) -> float:
    """The usual interval, to three digits."""
    middle = np.quantile(intervals, 0.5, method="lower")
    return float(f"{intervals[np.abs(intervals / middle - 1) < 0.5].mean():.3g}")


def _is_units_row(columns: list[Column]) -> bool:
    texts = [str(column.cells[0]).strip().lower() for column in columns]
    worded = not any(re.match(r"[-+−]?[.,]?\d|(true|false|on|off|yes|no)$", text) for text in texts)
    return worded and len(columns[0].cells) > 1


def _read_table(
    table: Table, layout: Layout, notes: list[str]
) -> tuple[list[Episode], list[Column]]:
    """The table's episodes, and its clock and signal columns."""
    signals = [table.index(name) for name in (*layout.inputs, *layout.outputs)]
    if len(set(signals)) < len(signals):
        twice = table.header[max(signals, key=signals.count)]
        raise DynaloopError(f"{table.name}, column {twice!r}: it is named twice. Give it one role.")
    clocks = _clock_columns(table, layout, signals)
    label = table.find(layout.episode or "episode")
    if layout.episode and not layout.inherited:
        label = table.index(layout.episode)
    columns = table.read([*signals, *clocks, *([] if label is None else [label])])
    timed = slice(len(signals), len(signals) + len(clocks))
    if _is_units_row(columns[: timed.stop]):
        units = [str(column.cells[0]).strip("()[] ") for column in columns]
        columns = [
            replace(column.without_first(), heading=f"{column.heading} ({unit})")
            if unit.lower() not in MISSING and not name_and_unit(column.heading)[1]
            else column.without_first()
            for column, unit in zip(columns, units, strict=True)
        ]
    count, size = len(layout.inputs), len(columns[0].cells)
    times = _times(columns[timed], size, layout.dt)
    values = np.column_stack(
        [_signal(c, n < count, notes) for n, c in enumerate(columns[: len(signals)])]
    )
    runs = [np.arange(size)] if label is None else rows_by_label(episode_labels(columns[-1]))
    for index in np.flatnonzero(np.isnan(values[:, :count]).any(axis=0)).tolist():
        for rows in runs:
            values[rows, index] = _held(values[rows, index], columns[index], rows)
    if clocks:
        runs = [_in_time_order(rows, times, columns[timed][-1], notes) for rows in runs]
        runs = _split_at_gaps(runs, times, columns[timed][-1], notes)
    episodes = [
        Episode(
            table.name,
            times[rows if clocks else slice(len(rows))],
            values[rows, :count],
            values[rows, count:],
        )
        for rows in runs
    ]
    return episodes, columns[: timed.stop]


def _split_at_gaps(
    runs: list[np.ndarray], times: np.ndarray, clock: Column, notes: list[str]
) -> list[np.ndarray]:
    intervals = np.concatenate([np.diff(times[rows]) for rows in runs])
    if not len(intervals):
        return runs
    dt, after = _step(intervals), np.concatenate([rows[1:] for rows in runs])
    gaps = intervals > 1.5 * dt
    if gaps.any():
        notes.append(
            f"Gaps in time: {gaps.sum():,}, the longest {intervals.max():.4g} s before "
            f"{clock.where(after[intervals.argmax()])}. Up to {LONGEST_BRIDGE} missing rows are "
            "bridged with the inputs held. A longer gap starts a new episode."
        )
    if (np.abs(intervals[~gaps] / dt - 1) > JITTER).any():
        notes.append(
            f"{clock.source} is sampled unevenly, from {intervals.min():.3g} to "
            f"{intervals[~gaps].max():.3g} s a row. It is interpolated onto an even clock."
        )
    longest = (LONGEST_BRIDGE + 1.5) * dt
    return [
        part
        for rows in runs
        for part in np.split(rows, np.flatnonzero(np.diff(times[rows]) > longest) + 1)
    ]


def read_log(sources: Any, layout: Layout, units: dict[str, str] | None = None) -> Log:
    """Read one log or a list of them. A heading may not contradict the `units` known so far."""
    names = [*layout.inputs, *layout.outputs]
    episodes, notes, steps, untimed = [], list[str](), [], []
    units = dict(units or {})
    tables = open_tables(sources, names)
    for table in tables:
        found, columns = _read_table(table, layout, notes)
        for name, column in zip(names, columns, strict=False):
            unit = re.sub(r"deg(rees?)? ?|°", "", name_and_unit(column.heading)[1])
            if unit and units.setdefault(name, unit) != unit:
                raise DynaloopError(
                    f"{table.name}, column {column.heading!r}: an earlier log has this in "
                    f"{units[name]!r}. Convert the logs to one unit."
                )
        intervals = np.concatenate([np.diff(each.times) for each in found])
        if not len(intervals):
            raise DynaloopError(f"{table.name} has no episode of two or more rows. Log more.")
        if len(columns) == len(names) and not layout.dt:
            untimed.append(table.name)
        episodes += found
        steps.append(layout.dt or _step(intervals))
    if 0 < len(untimed) < len(tables):
        raise DynaloopError(
            f"{untimed[0]} has no time column, but other logs do. Name it with --time, or "
            "give --dt."
        )
    if untimed:
        notes.append(
            "No time column was found, so each row counts as one second. "
            "Name the column with --time, or give the seconds between rows with --dt."
        )
    if max(steps) > 1.02 * min(steps):
        notes.append(
            f"The logs are sampled every {min(steps):g} to {max(steps):g} s. The slowest is used."
        )
    return Log(episodes, max(steps), not untimed, list(dict.fromkeys(notes))[:20], units)
