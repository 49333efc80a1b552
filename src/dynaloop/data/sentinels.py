"""Codes such as -127, 85, -999, 0 or 65535, which a failed sensor gives in place of readings."""

import numpy as np

NINES = [10.0**n - less for n in range(2, 8) for less in (1, 0.1)]
LIMITS = [2.0**n - less for n in (7, 8, 10, 12, 15, 16, 31, 32) for less in (0, 1)]
SCALED_LIMITS = [327.67, 327.68, 655.35, 3276.7, 3276.8, 6553.5]
CODES = np.array([0, 1, 85, 196.6, 242.02, 273.15, *NINES, *LIMITS, *SCALED_LIMITS])
LONGEST_DELAY = 60  # rows
BRIEF = 10  # rows


def _is_code(values: np.ndarray) -> np.ndarray:
    return np.isin(np.abs(values), CODES) & (values != 1)


def _caused_by_inputs(rows: np.ndarray, fell: bool, inputs: np.ndarray) -> bool:
    """Whether some levels of an input mostly lead to these rows, as a stopped pump to no flow."""
    firsts = np.diff(rows, prepend=-2) > 1
    lasts = np.roll(firsts, -1)
    for values in inputs.T:
        ranked, moves = np.sort(values), np.abs(np.diff(values, prepend=values[0]))
        # A controller answers a false reading on the same row, but pushes the other way.
        at_once = (values[rows].mean() < values.mean()) == fell
        for delay in range(-1 if at_once else 1, LONGEST_DELAY):
            known = rows >= delay
            if not (known & firsts).any() or known.mean() <= 0.5:
                continue
            levels = values[(rows[known] - delay).clip(None, len(values) - 1)]
            usual = [*np.quantile(levels, [0.1, 0.9]), np.median(levels[firsts[known]])]
            low, high = ranked.searchsorted(min(usual)), ranked.searchsorted(max(usual), "right")
            # At some delay a few runs line up with some level by chance. So it must be an
            # extreme, unless the input stepped to it and back again and again.
            causes = rows[known & firsts] - delay
            edges = causes, rows[known & lasts] - delay + 1
            stepped = min(np.median(moves.take(e, mode="clip")) for e in edges) > 3 * np.ptp(usual)
            alike = high - low if stepped and len(causes) > 1 else min(high, len(ranked) - low)
            telling = stepped or len(causes) > 2 or (delay <= 1 and len(rows) > BRIEF)
            if telling and alike < 1.5 * known.sum():
                return True
    return False


def in_output(readings: np.ndarray, starts: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Rows in a run of one value, to which the signal leaps and from which it leaps back.

    A true step does not come back, or is approached gradually, or has its cause in an input.
    """
    found = np.zeros(len(readings), dtype=bool)
    rows = np.flatnonzero(np.isfinite(readings))
    if len(rows) < 20:
        return found
    values, new = readings[rows], np.diff(np.cumsum(starts)[rows], prepend=-1) > 0
    steps = np.append(np.where(new, np.nan, np.diff(values, prepend=0)), np.nan)
    edges = np.flatnonzero(steps != 0)
    floor = 3 * np.quantile(np.abs(np.nan_to_num(steps)), 0.8)
    small = np.abs(steps[edges]) <= floor
    first, end = (each[~small[:-1] & ~small[1:]] for each in (edges[:-1], edges[1:]))
    into, out = steps[first], steps[end]
    leap = np.fmin(np.abs(into), np.abs(out))
    beside = [
        np.median(np.abs(np.nan_to_num(steps[(edge[:, None] + by).clip(0, len(rows))])), axis=1)
        for edge, by in ((first, [-3, -2, -1]), (end, [1, 2, 3]))
    ]
    sudden = ~(into * out > 0) & (leap > 3 * np.maximum(*beside))
    first, end, leap = first[sudden], end[sudden], leap[sudden]
    suspects = values[first]
    rest = values[~np.isin(values, suspects[_is_code(suspects) | (end - first > 1)])]
    if len(rest) < len(values) / 2:  # a signal of a few levels: only a code can be a fault
        rest = values[~np.isin(values, suspects[_is_code(suspects)])]
    if not len(rest) or not np.ptp(rest):
        return found
    low, high = np.quantile(rest, [0.005, 0.995])
    large = leap > np.where(_is_code(suspects), 0.1, np.where(end - first > 1, 1, np.inf)) * (
        high - low
    )
    others = np.abs(np.delete(steps, np.append(first[large], end[large])))
    for value in np.unique(suspects[large]):
        chosen = large & (suspects == value)
        run = np.concatenate([rows[a:b] for a, b in zip(first[chosen], end[chosen], strict=True)])
        if not min(3 * low, 0) <= value <= max(3 * high, 0) and _is_code(value):
            found[rows[values == value]] = True
            continue
        # A quick plant gets to such a level by itself, as its other leaps show.
        is_usual = abs(value - np.clip(value, low, high)) < 0.05 * (high - low)
        is_quick = np.sum(others > 0.2 * leap[chosen].min()) >= 2
        if len(run) < len(rows) / 4 and not (is_usual and is_quick):
            found[run] = not _caused_by_inputs(rows[values == value], value < rest.mean(), inputs)
    return found


def in_input(values: np.ndarray) -> np.ndarray:
    """An input may leap anywhere, so only a code far outside a range of other levels counts."""
    coded = _is_code(values) & ((values <= -99) | (values >= 9999))
    rest = np.unique(values[~coded]) if coded.any() else values[:0]
    if len(rest) < 10:
        return np.zeros(len(values), dtype=bool)
    return coded & (np.abs(values - np.clip(values, rest[0], rest[-1])) > 2 * np.ptp(rest))
