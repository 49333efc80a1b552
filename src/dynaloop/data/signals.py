"""A table's inputs and outputs, row by row, made into unbroken runs in time."""

from collections.abc import Sequence

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.clock import Clock
from dynaloop.data.column import Column
from dynaloop.data.order import Ordered

LONGEST_BRIDGE = 5  # rows; a longer gap starts a new episode
JITTER = 0.25  # of a step


def usual_step(intervals: np.ndarray) -> float:
    """To three digits."""
    middle = np.quantile(intervals, 0.5, method="lower")
    return float(f"{intervals[np.abs(intervals / middle - 1) < 0.5].mean():.3g}")


def read_signal(column: Column, is_input: bool, notes: list[str]) -> np.ndarray:
    values = column.numbers(gaps=True)
    empty = np.isnan(values)
    if empty.all():
        raise DynaloopError(
            f"{column.source}, column {column.heading!r}: every cell is empty. Choose another."
        )
    if empty.any():
        first = int(empty.argmax())
        notes.append(
            f"Empty cells or failed readings: {empty.sum():,}, first "
            f"{str(column.cells[first])!r:.30} at {column.where(first)}. "
            f"{'The previous value is held' if is_input else 'They are left out'}."
        )
    return values


def held(values: np.ndarray) -> np.ndarray:
    """Each NaN is given the value before it, or at the start the first that there is."""
    empty = np.isnan(values)
    return values[np.maximum.accumulate(np.where(empty, empty.argmin(), np.arange(len(values))))]


def _between_ticks(times: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """The true times of evenly spaced rows whose clock ticks more slowly than they come."""
    ticks = np.flatnonzero(np.diff(times) > 0) + 1
    if len(ticks) < 4:
        return None
    even = np.polyval(np.polyfit(ticks, times[ticks], 1), np.arange(len(times)))
    # Several rigs that share a clock differ more from each other than from their own last rows.
    stride = round(np.diff(ticks).mean())
    near, far = (np.nansum(np.abs(values[n:] - values[:-n]), axis=0) for n in (1, stride))
    fits = np.ptp(even - times) < 1.25 * np.median(np.diff(times[np.append(0, ticks)]))
    return times[0] + even - even[0] if fits and (near <= 1.2 * far).all() else None


def one_row_a_time(
    found: Ordered, values: np.ndarray, clock: Clock, notes: list[str]
) -> tuple[Ordered, np.ndarray]:
    """`values` has a row for each of `found`'s."""
    import pandas as pd

    tied = found.steps == 0
    if not tied.any():
        return found, values
    place = clock.column.where(found.rows[tied][0])
    differ = tied & (np.abs(np.diff(values, axis=0, prepend=values[:1])) > 0).any(axis=1)
    if tied.mean() > 0.2 and differ.sum() > 0.02 * tied.sum():
        cuts = np.flatnonzero(found.starts)[1:]
        parts = map(_between_ticks, np.split(found.times, cuts), np.split(values, cuts))
        spread = [each for each in parts if each is not None]
        if len(spread) > len(cuts):
            notes.append(
                f"Rows come faster than the clock ticks, from {place}, and are spread out."
            )
            return found._replace(times=np.concatenate(spread)), values
    if differ.mean() > 0.2:
        raise clock.column.error(
            found.rows[differ][0],
            "repeats, as many rows do, with other readings. If they are of different runs, name "
            "their column with --episode. If the clock is too coarse, give the seconds between "
            "rows with --dt.",
        )
    notes.append(f"Repeated times: {tied.sum():,}, first at {place}. The last values are kept.")
    return found.where(~tied), pd.DataFrame(values).groupby(np.cumsum(~tied)).last().to_numpy(
        copy=True
    )


def split_at_gaps(found: Ordered, clock: Clock, notes: list[str]) -> Ordered:
    intervals, after = found.steps[~found.starts], found.rows[~found.starts]
    if not len(intervals):
        return found
    dt = usual_step(intervals)
    gaps = intervals > 1.5 * dt
    if gaps.any():
        notes.append(
            f"Gaps in time: {gaps.sum():,}, the longest {intervals.max():.4g} s before "
            f"{clock.column.where(after[intervals.argmax()])}. Up to {LONGEST_BRIDGE} missing rows "
            "are bridged with the inputs held. A longer gap starts a new episode."
        )
    if (np.abs(intervals[~gaps] / dt - 1) > JITTER).any():
        notes.append(
            f"{clock.column.source} is sampled unevenly, from {intervals.min():.3g} to "
            f"{intervals[~gaps].max():.3g} s a row. It is interpolated onto an even clock."
        )
    return found._replace(starts=found.starts | (found.steps > (LONGEST_BRIDGE + 1.5) * dt))


def hold_inputs(found: Ordered, values: np.ndarray, inputs: Sequence[Column]) -> None:
    for index, column in enumerate(inputs):
        if np.isnan(values[:, index]).any():
            parts = np.split(values[:, index], np.flatnonzero(found.starts)[1:])
            for row, part in zip(found.rows[found.starts], parts, strict=True):
                if np.isnan(part).all():
                    raise column.error(row, "is missing, as in this whole episode. Fill it in.")
                part[:] = held(part)
