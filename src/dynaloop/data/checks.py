"""What a log shows about its sensors and its experiment, before any model is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynaloop.data import sentinels
from dynaloop.data.log import Log
from dynaloop.data.signals import held

FEEDBACK_LAGS = 4
FEEDBACK_ROWS = 20_000


@dataclass(frozen=True)
class Sensor:
    """The step between its readings (0 if none shows), and the readings at which it clips."""

    resolution: float
    low: float | None
    high: float | None


def _spikes(values: np.ndarray) -> np.ndarray:
    """Lone readings that leap over the whole usual range and back."""
    found, rows = np.zeros(len(values), dtype=bool), np.flatnonzero(np.isfinite(values))
    if len(rows) >= 20:
        smooth = np.median(sliding_window_view(np.pad(values[rows], 3, "reflect"), 7), axis=1)
        leaps = np.abs(values[rows] - smooth)
        if np.ptp(smooth):
            found[rows] = leaps > max(np.ptp(smooth), 30 * np.quantile(leaps, 0.9))
    return found


def without_spikes(log: Log, outputs: Sequence[str]) -> Log:
    """Leave out spikes, and the codes that a failed sensor gives."""
    inputs, readings, notes = log.inputs, log.outputs, list(log.notes)
    ends = np.cumsum(log.lengths)
    starts = np.isin(np.arange(ends[-1]), ends)

    def note(what: str, values: np.ndarray, faulty: np.ndarray, remedy: str) -> None:
        source = log.episodes[np.searchsorted(ends, faulty.argmax(), side="right")].source
        notes.append(
            f"Spikes in {what}: {faulty.sum():,}, the first {values[faulty][0]:g} in {source}. "
            f"{remedy}."
        )

    for values in inputs.T:
        if (faulty := sentinels.in_input(values)).any():
            note("an input", values, faulty, "The previous value is held")
            values[:] = held(np.where(faulty, np.nan, values))
    for name, values in zip(outputs, readings.T, strict=True):
        given = values.copy()
        # One code may hide the next, as when a sensor says -127 and then 85 as it wakes.
        for _ in range(3):
            if not (faulty := sentinels.in_output(values, starts, inputs)).any():
                break
            values[faulty] = np.nan
        values[_spikes(values)] = np.nan
        if (faulty := np.isnan(values) & ~np.isnan(given)).any():
            note(name, given, faulty, "They are left out as faulty readings")
    parts = zip(
        log.episodes, np.split(inputs, ends[:-1]), np.split(readings, ends[:-1]), strict=True
    )
    return replace(
        log, episodes=[replace(e, inputs=u, outputs=y) for e, u, y in parts], notes=notes
    )


def _clips_at_top(values: np.ndarray, step: float) -> bool:
    """A signal that settles creeps up to its top. One that clips runs into it, and stays."""
    pinned = values == values.max()
    stays = sliding_window_view(pinned, 4)
    arrivals = np.flatnonzero(stays[3:].all(axis=1) & ~pinned[2:-4]) + 3
    if pinned.sum() < 8 or not len(arrivals):
        return False
    return bool(np.median(values.max() - values[arrivals - 3]) > 3.5 * step)


def sensor_of(readings: np.ndarray) -> Sensor:
    values = readings[np.isfinite(readings)]
    levels = np.unique(values)
    step = float(np.quantile(np.diff(levels), 0.25))
    return Sensor(
        step if len(levels) < len(values) / 2 else 0.0,
        float(levels[0]) if _clips_at_top(-values, step) else None,
        float(levels[-1]) if _clips_at_top(values, step) else None,
    )


def sensor_notes(name: str, sensor: Sensor, readings: np.ndarray) -> list[str]:
    notes = [
        f"{name} clips at {limit:g} on {np.mean(readings == limit):.1%} of the rows. "
        "Those readings count as that value or beyond."
        for limit in (sensor.low, sensor.high)
        if limit is not None
    ]
    if sensor.resolution > 0.002 * (np.nanmax(readings) - np.nanmin(readings)):
        notes.append(f"{name} is quantised in steps of about {sensor.resolution:.2g}.")
    return notes


def input_notes(names: Sequence[str], inputs: np.ndarray) -> list[str]:
    notes = []
    for name, values in zip(names, inputs.T, strict=True):
        levels = np.unique(values)
        if len(levels) == 1:
            notes.append(
                f"{name} never moved from {levels[0]:g}, so its effect cannot be learned. "
                "It is left out of the model."
            )
        elif len(levels) == 2:
            notes.append(
                f"{name} took only two levels, {levels[0]:.4g} and {levels[1]:.4g}. "
                "The log cannot show whether the response between or beyond them is linear."
            )
    return notes


def tied_inputs(names: Sequence[str], inputs: np.ndarray) -> list[str]:
    """The inputs that only ever move together, so that their effects cannot be told apart."""
    strengths, directions = np.linalg.eigh(np.atleast_2d(np.corrcoef(inputs.T)))
    tied = np.abs(directions[:, 0]) > 0.1
    return [name for name, each in zip(names, tied, strict=True) if each and strengths[0] < 1e-4]


def _residual(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Of a regression that ignores the worst rows, where set points jump or limits are hit."""
    kept = np.ones(len(target), dtype=bool)
    for _ in range(4):
        missed = target - features @ np.linalg.lstsq(features[kept], target[kept])[0]
        kept = np.abs(missed) <= np.quantile(np.abs(missed), 0.85)
    return missed


def feedback(log: Log, count: int) -> np.ndarray:
    """How each of the first `count` inputs reacts to each output: +1, -1, or 0 for no sign of it.

    Under feedback, the latest readings predict an input far better than its own past does.
    """
    inputs, outputs = log.inputs[:FEEDBACK_ROWS], log.outputs[:FEEDBACK_ROWS]
    reactions = np.zeros((count, outputs.shape[1]))
    ages = np.concatenate([np.arange(length) for length in log.lengths])[:FEEDBACK_ROWS]
    for column, output in np.ndindex(reactions.shape):
        pair = np.column_stack([inputs[:, column], outputs[:, output]])
        pair = (pair - np.nanmean(pair, axis=0)) / (np.nanstd(pair, axis=0) + 1e-300)
        u, y = sliding_window_view(pair, FEEDBACK_LAGS + 1, axis=0).swapaxes(0, 1)
        free = (u > u.min()) & (u < u.max())
        usable = (ages[FEEDBACK_LAGS:] >= FEEDBACK_LAGS) & np.isfinite(y).all(1) & free.all(1)
        u, y = u[usable], y[usable]
        if len(u) < 100:
            continue
        # Noise fed in on purpose is much rougher than anything the readings could have caused.
        rough, smooth = (
            np.var(each[:, -1] - each[:, -2]) / (np.var(each) + 1e-300) for each in (u, y)
        )
        if rough > 1.6 and smooth < 0.7 * rough:
            continue
        past = np.column_stack([u[:, :-1], np.ones(len(u))])
        alone, helped = (_residual(each, u[:, -1]) for each in (past, np.hstack([past, y])))
        usual, reduced = (np.quantile(np.abs(each), 0.8) for each in (alone, helped))
        if usual > 1e-6 and reduced < 0.4 * usual:
            weights = np.linalg.lstsq(np.hstack([y, past]), u[:, -1] - helped)[0]
            newest_first = weights[FEEDBACK_LAGS::-1]
            first = np.argmax(np.abs(newest_first) > 0.2 * np.abs(newest_first).max())
            reactions[column, output] = np.sign(newest_first[first])
    return reactions
