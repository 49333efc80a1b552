"""Logs of discrete decisions: a state, an action and perhaps a reward on each row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data import order
from dynaloop.data.clock import Clock, clock_columns, read_clock
from dynaloop.data.column import Column
from dynaloop.data.table import Table, open_tables

JOINER = " | "  # between the parts of a state that has several columns
ENDED, UNKNOWN = -1, -2


@dataclass(frozen=True)
class DecisionLayout:
    """Which columns hold what.

    Attributes:
        time: It puts each episode's rows in order.
        endings: Without a `terminated` column: whether an episode's last row was its end, or the
            log was cut there.
    """

    state: Sequence[str]
    action: str
    reward: str | None = None
    episode: str | None = None
    time: str | None = None
    next_state: Sequence[str] = ()
    terminated: str | None = None
    endings: Literal["final", "cut"] | None = None


class Steps(NamedTuple):
    """One entry for each row, episode by episode. `next_state` may be `ENDED` or `UNKNOWN`."""

    episode: np.ndarray
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray

    def where(self, chosen: np.ndarray) -> "Steps":
        return Steps(*(column[chosen] for column in self))

    @property
    def firsts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.episode, prepend=-1))

    @property
    def lasts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.episode, append=-1))


@dataclass(frozen=True, eq=False)
class Decisions:
    """`steps` refer to states and actions by their places in these lists of labels."""

    steps: Steps
    states: list[str]
    actions: list[str]
    source: str
    notes: list[str] = field(default_factory=list)


def _joined(columns: list[Column], needed: np.ndarray | bool = True) -> np.ndarray:
    labels = [column.labels() for column in columns]
    for column, each in zip(columns, labels, strict=True):
        column.require((each != "") | np.logical_not(needed))
        if len(columns) > 1 and (clash := [n for n, text in enumerate(each) if "|" in text]):
            raise column.error(clash[0], "holds a |, which joins a state's parts. Replace it.")
    return np.array([JOINER.join(parts) for parts in zip(*labels, strict=True)], dtype=object)


def _optional(table: Table, given: str | None, *usual: str) -> list[int]:
    found = [table.index(given)] if given else map(table.find, usual)
    return [index for index in found if index is not None][:1]


def _oldest_first(
    rows: np.ndarray, episode: list[Column], labels: np.ndarray, counted: bool, clock: Clock | None
) -> np.ndarray:
    """The rows, turned round if the newest is on top."""
    turns = np.sign(np.diff(labels[rows])) * counted
    if not clock:
        if (turns <= 0).all() and (turns < 0).sum() >= 10 and not turns.all():
            raise episode[0].error(
                rows[turns.argmin() + 1],
                "is lower than the episode before, as they all are, so the rows of each may be "
                "newest first too. Sort the oldest to the top, or name a column with --time.",
            )
        return rows
    shown = clock.shown[rows]
    if not order.newest_first(labels[rows], shown):
        return rows
    # Sorting by a coarse clock leaves rows of the same time as they were. Turning a file does not.
    tied = np.diff(shown) == 0
    within = tied & (np.diff(labels[rows]) == 0)
    if turns[tied].sum() > 0:
        return rows[np.argsort(shown, kind="stable")]
    if turns[tied].sum() == 0 and within.mean() > 0.05:
        raise clock.column.error(
            rows[within.argmax() + 1],
            "repeats in a log that is newest first, so the order of these rows is unknown. Sort "
            "the oldest to the top, or name a finer column with --time.",
        )
    return rows[::-1]


def _read_table(table: Table, layout: DecisionLayout, notes: list[str]) -> list[np.ndarray]:
    """Lengths of episodes; then by row: state, action, reward, next state, and ended or NaN."""
    roles = {
        "state": [table.index(name) for name in layout.state],
        "next": [table.index(name) for name in layout.next_state],
        "action": [table.index(layout.action)],
        "reward": _optional(table, layout.reward),
        "episode": _optional(table, layout.episode, "episode"),
        "ended": _optional(table, layout.terminated, "terminated"),
    }
    taken = [index for indices in roles.values() for index in indices]
    counters = [] if layout.time else _optional(table, None, "step", "period", "timestep")
    roles["time"] = [n for n in counters if n not in taken] or clock_columns(
        table, layout.time, taken, roles["episode"]
    )
    read = iter(table.read(taken + roles["time"]))
    columns = {role: [next(read) for _ in indices] for role, indices in roles.items()}
    states, actions = _joined(columns["state"]), _joined(columns["action"])
    rewards, ended = (
        columns[role][0].numbers() if columns[role] else np.full(len(states), default)
        for role, default in (("reward", 0.0), ("ended", np.nan))
    )
    labels, counted = np.zeros(len(states), dtype=int), False
    if columns["episode"]:
        labels, counted = order.episode_numbers(columns["episode"][0])
    clock = read_clock(columns["time"], layout.time, only_order=True) if roles["time"] else None
    content = [states, actions, rewards, ended]
    rows = order.once_each([*content, labels, *([clock.shown] if clock else [])], table.name, notes)
    rows = _oldest_first(rows, columns["episode"], labels, counted, clock)
    found = order.in_episodes(rows, labels, clock, content, table.name, notes)
    tied = found.steps == 0
    # Where a clock tells all other rows apart, the same row at the same time is a copy.
    if tied.any() and tied.mean() < 0.5 and order.repeats(found.rows, content)[tied].all():
        notes.append(f"Rows of {table.name} that repeat, and are read once: {tied.sum():,}.")
        found = found.where(~tied)
    rows = found.rows
    goes_on = (ended[rows[:-1]] > 0) & ~found.starts[1:]
    if columns["episode"] and goes_on.any() and (np.abs(np.diff(rows))[goes_on] == 1).all():
        raise columns["ended"][0].error(
            rows[goes_on.argmax()],
            "ends an episode that goes on. Give each its own label in --episode.",
        )
    continues = np.append(~found.starts[1:] & ~goes_on, False)
    following = np.where(continues, np.roll(states[rows], -1), "")
    if columns["next"]:
        needed = np.zeros(len(states), dtype=bool)
        needed[rows] = continues
        following = _joined(columns["next"], needed)[rows]
    lengths = np.diff(np.flatnonzero(~continues), prepend=-1)
    return [lengths, states[rows], actions[rows], rewards[rows], following, ended[rows]]


def _as_meant(label: str) -> str:
    """The same for "Call", "CALL" and "call.", but not for codes such as "Aa" and "aa"."""
    parts = normalize("NFKC", label).split(JOINER)
    return JOINER.join(
        part.lower().removesuffix(".")
        if re.search(r"[^\W\d_]{3}", part)
        and part in (part.lower(), part.upper(), part.title(), part.capitalize())
        else part
        for part in parts
    )


def _natural(label: str) -> list[tuple[float, str]]:
    """Numbers in order of size, then words."""
    parts = label.split(JOINER)
    return [
        (float(p), p) if p.removeprefix("-").replace(".", "", 1).isdecimal() else (np.inf, p)
        for p in parts
    ]


def _numbered(
    labels: np.ndarray, others: np.ndarray, notes: list[str]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names in `labels`, each in its usual spelling, and both arrays as places among them."""
    usual: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        if (spelt := usual.setdefault(_as_meant(label), label)) != label:
            notes.append(f"{label!r} is read as {spelt!r}.")
    names = sorted(usual.values(), key=_natural)
    places = {_as_meant(name): place for place, name in enumerate(names)}
    known = {label: places.get(_as_meant(label), UNKNOWN) for label in {*labels, *others}}
    first, second = (np.array([known[label] for label in each]) for each in (labels, others))
    return names, first, second


def read_decisions(sources: Any, layout: DecisionLayout) -> Decisions:
    """Read one log or a list of them. A table without an episode column is one episode."""
    tables = open_tables(sources, [*layout.state, layout.action])
    notes: list[str] = []
    parts = zip(*(_read_table(table, layout, notes) for table in tables), strict=True)
    lengths, states, actions, rewards, following, ended = map(np.concatenate, parts)
    lasts = np.cumsum(lengths) - 1
    unsaid = lasts[np.isnan(ended[lasts])]
    if len(unsaid) and not layout.endings and lengths.min() == lengths.max() > 1:
        raise DynaloopError(
            f"{tables[0].name}: every episode has {lengths[0]} rows, so its last row may be where "
            "it ended or only where logging stopped. Give --endings final or --endings cut. If the "
            "file holds several episodes, name their column with --episode."
        )
    ended[unsaid] = layout.endings != "cut"
    state_names, states, following = _numbered(states, following, notes)
    action_names, actions, _ = _numbered(actions, actions[:0], notes)
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    steps = Steps(episodes, states, actions, rewards, np.where(ended > 0, ENDED, following))
    return Decisions(steps, state_names, action_names, tables[0].name, notes[:20])
