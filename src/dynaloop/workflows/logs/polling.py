"""Inputs that a logger polled more slowly than it wrote rows.

Each change then shows up to one poll late, so the model's dead time is too short by up to as much.
"""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynaloop.data.log import Log

LEAST_CHANGES, MOST_CHANGES = 5, 200
WHITENING_LAGS = 2


def _by_empty_cells(raw: Log, column: int) -> float:
    """The seconds between polls. Unlike a logger of changes, a poll also writes an old value."""
    waits, changed = [], []
    for episode in raw.episodes:
        rows = slice(None) if episode.written is None else episode.written[:, column]
        waits.append(np.diff(episode.times[rows]))
        changed.append(np.diff(episode.inputs[rows, column]) != 0)
    wait, change = np.concatenate(waits), np.concatenate(changed)
    if not 0 < change.sum() < 0.9 * len(change):
        return 0.0
    # A change that comes between the regular entries was written when it happened.
    before_change = float(np.median(wait[change]))
    return before_change if before_change > 0.8 * np.median(wait[~change]) else 0.0


def _period(holds: np.ndarray) -> float:
    """The longest, in rows, of which the holds are nearly all multiples. 1 if there is none."""
    periods = np.arange(2, min(np.quantile(holds, 0.2), 200) + 0.5, 0.1)
    fits = np.cos(2 * np.pi * holds[:, None] / periods).mean(axis=0)
    if not (fits > 0.7).any():
        return 1.0
    return float(periods[np.argmax(fits * (periods > 0.75 * periods[fits > 0.7].max()))])


def _scatter(effects: np.ndarray, residuals: np.ndarray, period: int) -> float:
    """The standard deviation, in rows, of the shifts of the changes that explain the residuals.

    `effects` has a column for each change: what the reading gains if it comes one row earlier.
    """
    # A shift's effect is linear in its size only over a whole period.
    effects, residuals = (
        sliding_window_view(each, period, axis=0)[::period].mean(axis=-1)
        for each in (effects, residuals)
    )
    windows = sliding_window_view(residuals, WHITENING_LAGS + 1)
    usable = np.isfinite(windows).all(axis=1)
    if usable.sum() < 2 * effects.shape[1]:
        return 0.0
    # Whitened, because drift is as slow as these effects, but does not start at the changes.
    windows = windows[usable]
    whitening = np.append(-np.linalg.lstsq(windows[:, :-1], windows[:, -1])[0], 1)
    missed = windows @ whitening
    effects = (sliding_window_view(effects, len(whitening), axis=0) @ whitening)[usable]
    explained = np.sum((effects @ np.linalg.lstsq(effects, missed)[0]) ** 2)
    by_chance = effects.shape[1] * (missed @ missed - explained) / (len(missed) - effects.shape[1])
    if explained <= 2 * by_chance:
        return 0.0
    return float(np.sqrt((explained - by_chance) / np.sum(effects**2)))


def _by_timing(
    log: Log, column: int, rows: np.ndarray, residuals: np.ndarray, response: np.ndarray
) -> float:
    """The seconds between polls, where the rows between them repeat the last value."""
    values = log.inputs[:, column]
    moved = np.diff(values, prepend=values[0]) != 0
    moved[np.cumsum(log.lengths)[:-1]] = False
    # Resampling spreads a change over two rows.
    changes = np.intersect1d(np.flatnonzero(moved[1:-1] & ~moved[:-2]) + 1, rows)[:MOST_CHANGES]
    if len(changes) < LEAST_CHANGES:
        return 0.0
    holds, sizes = np.diff(changes), values[changes + 1] - values[changes - 1]
    period = _period(holds)
    if period == 1:
        return 0.0
    # Many small steps, one at each poll, are samples of an input that moves all the time.
    smooth = np.median(np.abs(sizes)) < 0.3 * values.std()
    if len(changes) >= 40 and np.median(holds) < 1.5 * period and smooth:
        return period * log.dt
    ages = (rows[:, None] - changes).clip(-1, len(response) - 1)
    slopes = np.diff(response, axis=0, append=response[-1:])
    scatter = max(
        _scatter(slope[ages] * sizes, missed, round(period))
        for slope, missed in zip(slopes.T, residuals.T, strict=True)
    )
    # Changes that fall anywhere between two polls scatter by 0.29 of the period, and the fit
    # absorbs some of that.
    return period * log.dt if 0.09 * period < scatter < 0.6 * period else 0.0


def logged_late(
    raw: Log, log: Log, rows: np.ndarray, residuals: np.ndarray, responses: np.ndarray
) -> list[float]:
    """For each input, the seconds by which the log may show its changes late.

    Args:
        raw: As it was read, with the same inputs as `log`, which is on the model's clock.
        residuals: The readings on `rows` less their simulation, or NaN.
        responses: To a step in each input, as (input, step, output).
    """
    late = []
    for column, response in enumerate(responses):
        period = _by_empty_cells(raw, column)
        if period < 1.5 * raw.dt:
            period = _by_timing(log, column, rows, residuals, response)
        late.append(float(f"{period - raw.dt:.3g}") if period >= 1.5 * raw.dt else 0.0)
    return late


def polling_notes(late: Mapping[str, float]) -> list[str]:
    return [
        f"{name} seems to be polled more slowly than the readings, so its dead time may be up to "
        f"{seconds:g} s longer than the model's. Margins will allow for that. For a tighter "
        "controller, log it on every row."
        for name, seconds in late.items()
        if seconds
    ]
