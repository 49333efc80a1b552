"""Putting a table's rows into episodes, each from its oldest row to its newest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynaloop.data.clock import Clock
from dynaloop.data.column import Column
from dynaloop.data.numerals import value_of


class Ordered(NamedTuple):
    """Rows of a table, episode by episode, with their times and whether each starts an episode."""

    rows: np.ndarray
    times: np.ndarray
    starts: np.ndarray

    def where(self, chosen: np.ndarray) -> "Ordered":
        return Ordered(*(each[chosen] for each in self))

    @property
    def steps(self) -> np.ndarray:
        """The time since the row before, and NaN at the start of an episode."""
        return np.where(self.starts, np.nan, np.diff(self.times, prepend=0))


def repeats(rows: np.ndarray, content: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each of `rows` says what the one before it did."""
    same = np.arange(len(rows)) > 0
    for values in (each[rows] for each in content):
        same[1:] &= (values[1:] == values[:-1]) | (values != values)[1:] & (values != values)[:-1]
    return same


def episode_numbers(column: Column) -> tuple[np.ndarray, bool]:
    """Labels as ranks: by size if they are all numbers, which is said, or else by appearance."""
    import pandas as pd

    labels = column.labels()
    column.require(labels != "")
    places, names = pd.factorize(labels)
    sizes = np.array([value_of(name) for name in names])
    counted = bool(np.isfinite(sizes).all())
    return (np.argsort(np.argsort(sizes))[places] if counted else places), counted


def once_each(content: Sequence[np.ndarray], source: str, notes: list[str]) -> np.ndarray:
    """All the rows, or one copy of each if the logger wrote them all several times."""
    rows = np.arange(len(content[0]))
    new = ~repeats(rows, content)
    lengths = np.diff(np.flatnonzero(new))[1:]  # the first and last may be cut
    copies = np.gcd.reduce(lengths) if len(lengths) >= 20 else 1
    if copies == 1:
        return rows
    notes.append(f"Every row of {source} is written {copies} times. Each is read once.")
    return rows[(rows - np.maximum.accumulate(rows * new)) % copies == 0]


def newest_first(labels: np.ndarray, shown: np.ndarray) -> bool:
    grouped = np.argsort(labels, kind="stable")
    signs = np.sign(np.diff(shown[grouped]))[np.diff(labels[grouped]) == 0]
    if signs.any():
        return bool(signs.sum() < 0)
    return bool(shown[-1] < shown[0] and (np.diff(shown) <= 0).all())


def _sessions(labels: np.ndarray, shown: np.ndarray | None) -> np.ndarray:
    """For each row, how often the numbering of episodes has started again.

    A label also comes back where episodes are interleaved. But those take turns row by row, or
    in no fixed order, or have clocks that run side by side and carry on.
    """
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    blocks, lengths = labels[firsts], np.diff(firsts, append=len(labels))
    again = np.diff(blocks, prepend=-1) < 0
    distinct = len(np.unique(blocks))
    restarts = (
        distinct < len(blocks)
        and ((blocks == 0) | (np.roll(blocks, -1) == blocks + 1))[again].all()
        and (np.mean(lengths[:-1] > 1) > 0.1 if distinct > 3 else lengths.min() >= 5)
    )
    if restarts and shown is not None:
        began, ended = shown[firsts], shown[firsts + lengths - 1]
        grouped = np.argsort(blocks, kind="stable")
        carries_on = (began[grouped][1:] > ended[grouped][:-1])[np.diff(blocks[grouped]) == 0]
        restarts = not (carries_on.all() and np.mean(began[1:] < ended[:-1]) > 0.1)
    return np.repeat(np.cumsum(again) * restarts, lengths)


def in_episodes(
    rows: np.ndarray,
    labels: np.ndarray,
    clock: Clock | None,
    content: Sequence[np.ndarray],
    source: str,
    notes: list[str],
) -> Ordered:
    """`rows` run forward on the whole. `labels` and `content` are for all the table's rows."""
    import pandas as pd

    sessions = _sessions(labels[rows], clock.shown[rows] if clock else None)
    if sessions[-1]:
        notes.append(
            f"Episode numbers start again in {source}. Those that share a number are kept apart."
        )
    episodes = pd.factorize(sessions * (labels.max() + 1) + labels[rows])[0]
    rows = rows[np.argsort(episodes, kind="stable")]
    starts = np.diff(np.sort(episodes), prepend=-1) > 0
    if not clock:
        return Ordered(rows, np.arange(len(rows), dtype=float), starts)
    found = Ordered(rows, clock.elapsed(rows, notes), starts)
    return _forward(found, clock, content, notes) if (found.steps < 0).any() else found


def _forward(
    found: Ordered, clock: Clock, content: Sequence[np.ndarray], notes: list[str]
) -> Ordered:
    """Where time runs backwards, the rows are out of order, or the clock was started again."""
    steps, episodes = found.steps, np.cumsum(found.starts) - 1
    back = steps < 0
    first, ahead = found.rows[back][0], steps[steps > 0] if (steps > 0).any() else np.zeros(1)
    mended = found.where(np.lexsort((found.times, episodes)))._replace(starts=found.starts)
    gaps = mended.steps[mended.steps > 0]
    # Rows out of order fill each other's gaps. Separate runs collide, or fall between each other.
    if (
        repeats(mended.rows, content)[mended.steps == 0].all()
        and (clock.dated or gaps.min() >= 0.6 * np.median(gaps))
        and (back.mean() > 0.1 or np.median(gaps) >= 0.75 * np.median(ahead))
    ):
        notes.append(
            f"Rows are out of order, first at {clock.column.where(first)}, and are sorted."
        )
        return mended
    from_start = found.times <= found.times[found.starts][episodes]
    leaps_on = np.append(steps[1:], 0)[back] > 1.5 * np.quantile(ahead, 0.99)
    if (not from_start[back].all() and (back.mean() > 0.02 or leaps_on.any())) or leaps_on.all():
        raise clock.column.error(
            first,
            "is earlier than the row before: time runs backwards. Sort the rows, or if a new run "
            "starts here, name the column that numbers the runs with --episode.",
        )
    notes.append(f"The clock starts again at {clock.column.where(first)}, as does an episode.")
    single = (steps == 0) & from_start[steps == 0].all()  # episodes of one row
    return found._replace(starts=found.starts | back | single)
