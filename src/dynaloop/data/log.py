"""Logs of a continuous plant: read from tables, cut into episodes, and put on an even clock."""

import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data import order, signals
from dynaloop.data.clock import clock_columns, read_clock
from dynaloop.data.column import Column, name_and_unit
from dynaloop.data.signals import JITTER, usual_step
from dynaloop.data.table import Table, open_tables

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
    """An unbroken run of rows. Outputs are NaN where a reading is missing.

    Attributes:
        written: Which of the inputs' cells the log gave. The others hold an earlier value.
    """

    source: str
    times: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    written: np.ndarray | None = None

    def with_inputs(self, kept: Sequence[int]) -> "Episode":
        written = None if self.written is None else self.written[:, kept]
        return replace(self, inputs=self.inputs[:, kept], written=written)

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
        return replace(self, episodes=[each.with_inputs(kept) for each in self.episodes])


def _read_table(
    table: Table, layout: Layout, notes: list[str]
) -> tuple[list[Episode], list[Column]]:
    """The table's episodes, and its signal and clock columns."""
    named = [table.index(name) for name in (*layout.inputs, *layout.outputs)]
    if len(set(named)) < len(named):
        twice = table.header[max(named, key=named.count)]
        raise DynaloopError(f"{table.name}, column {twice!r}: it is named twice. Give it one role.")
    label = table.find(layout.episode or "episode")
    if layout.episode and not layout.inherited:
        label = table.index(layout.episode)
    labelled = [] if label is None else [label]
    clocks = clock_columns(table, layout.time, named + labelled, labelled)
    columns = table.read(named + clocks + labelled)
    count, rows = len(layout.inputs), np.arange(len(columns[0].cells))
    labels = order.episode_numbers(columns.pop())[0] if labelled else np.zeros_like(rows)
    content = [signals.read_signal(columns[n], n < count, notes) for n in range(len(named))]
    clock = None
    if clocks:
        # Beside `dt`, a clock only shows copied rows and which end is the start, if it can.
        with suppress(DynaloopError) if layout.dt else nullcontext():
            clock = read_clock(columns[len(named) :], layout.time, only_order=bool(layout.dt))
    if clock:
        ticks = np.abs(np.diff(clock.shown))
        if not (layout.dt and np.any(ticks) and np.median(ticks[ticks > 0]) > 1.5 * layout.dt):
            rows = order.once_each([*content, clock.shown, labels], table.name, notes)
        if order.newest_first(labels[rows], clock.shown[rows]):
            rows = rows[::-1]
    clock = None if layout.dt else clock
    found = order.in_episodes(rows, labels, clock, content, table.name, notes)
    values = np.column_stack(content)[found.rows]
    if clock:
        found, values = signals.one_row_a_time(found, values, clock, notes)
    written = np.isfinite(values[:, :count])
    signals.hold_inputs(found, values, columns[:count])
    if clock:
        found = signals.split_at_gaps(found, clock, notes)
    cuts, elapsed = np.flatnonzero(found.starts)[1:], found.times - found.times.min()
    episodes = [
        Episode(
            table.name,
            times if clock else np.arange(len(times)) * (layout.dt or 1.0),
            part[:, :count],
            part[:, count:],
            given,
        )
        for times, part, given in zip(
            *(np.split(each, cuts) for each in (elapsed, values, written)), strict=True
        )
    ]
    return episodes, columns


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
        steps.append(layout.dt or usual_step(intervals))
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
