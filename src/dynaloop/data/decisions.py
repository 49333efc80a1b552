"""Logs of discrete decisions: a state, an action and perhaps a reward on each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.column import Column
from dynaloop.data.log import episode_labels, rows_by_label
from dynaloop.data.table import Table, open_tables

JOINER = " | "  # between the parts of a state that has several columns
ENDED, UNKNOWN = -1, -2


@dataclass(frozen=True)
class DecisionLayout:
    """Which columns hold what.

    Attributes:
        time: Checked, to be sure that each episode's rows are in order.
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


def _joined(columns: list[Column], needed: np.ndarray | bool = True) -> np.ndarray:
    labels = [column.labels() for column in columns]
    for column, each in zip(columns, labels, strict=True):
        column.complete(np.where((each == "") & needed, np.nan, 0))
        if len(columns) > 1 and (clash := [n for n, text in enumerate(each) if "|" in text]):
            raise column.error(clash[0], "holds a |, which joins a state's parts. Replace it.")
    return np.array([JOINER.join(parts) for parts in zip(*labels, strict=True)], dtype=object)


def _optional(table: Table, given: str | None, *usual: str) -> list[int]:
    found = [table.index(given)] if given else map(table.find, usual)
    return [index for index in found if index is not None][:1]


def _read_table(table: Table, layout: DecisionLayout) -> list[np.ndarray]:
    """Lengths of episodes; then by row: state, action, reward, next state, and ended or NaN."""
    roles = {
        "state": [table.index(name) for name in layout.state],
        "next": [table.index(name) for name in layout.next_state],
        "action": [table.index(layout.action)],
        "reward": _optional(table, layout.reward),
        "episode": _optional(table, layout.episode, "episode"),
        "time": _optional(table, layout.time, "step", "period", "time"),
        "ended": _optional(table, layout.terminated, "terminated"),
    }
    if not layout.time and set(roles["time"]) & set(roles["state"]):
        roles["time"] = []
    read = iter(table.read([index for indices in roles.values() for index in indices]))
    columns = {role: [next(read) for _ in indices] for role, indices in roles.items()}
    size = len(columns["action"][0].cells)
    runs = [np.arange(size)]
    if columns["episode"]:
        runs = rows_by_label(episode_labels(columns["episode"][0]))
    order, lengths = np.concatenate(runs), np.array([len(rows) for rows in runs])
    continues = np.ones(size, dtype=bool)
    continues[np.cumsum(lengths) - 1] = False

    def numbers(role: str, default: float) -> np.ndarray:
        found = [column.complete(column.numbers()) for column in columns[role]]
        return found[0] if found else np.full(size, default)

    ended = numbers("ended", np.nan)
    for index in order[continues & (ended[order] > 0)][:1]:
        raise columns["ended"][0].error(
            index, "ends an episode that goes on. Give each its own label in --episode."
        )
    for clock in columns["time"]:
        for index in order[1:][continues[:-1] & (np.diff(clock.seconds()[order]) < 0)][:1]:
            raise clock.error(
                index,
                "is earlier than the row before: time runs backwards. Sort the rows, or give "
                "--episode.",
            )
    states = _joined(columns["state"])[order]
    following = np.where(continues, np.roll(states, -1), None)  # type: ignore[call-overload]
    if columns["next"]:
        needed = np.zeros(size, dtype=bool)
        needed[order] = continues
        following = _joined(columns["next"], needed)[order]
        following[[not label.strip(JOINER) for label in following]] = None
    actions = _joined(columns["action"])[order]
    return [lengths, states, actions, numbers("reward", 0)[order], following, ended[order]]


def _natural(label: str) -> list[tuple[float, str]]:
    """Numbers in order of size, then words."""
    parts = label.split(JOINER)
    return [
        (float(p), p) if p.removeprefix("-").replace(".", "", 1).isdecimal() else (np.inf, p)
        for p in parts
    ]


def _numbered(labels: np.ndarray, names: list[str]) -> np.ndarray:
    places = {name: place for place, name in enumerate(names)}
    return np.array([places.get(label, UNKNOWN) for label in labels])


def read_decisions(sources: Any, layout: DecisionLayout) -> Decisions:
    """Read one log or a list of them. A table without an episode column is one episode."""
    tables = open_tables(sources, [*layout.state, layout.action])
    parts = zip(*(_read_table(table, layout) for table in tables), strict=True)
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
    state_names, action_names = (sorted(set(each), key=_natural) for each in (states, actions))
    steps = Steps(
        np.repeat(np.arange(len(lengths)), lengths),
        _numbered(states, state_names),
        _numbered(actions, action_names),
        rewards,
        np.where(ended > 0, ENDED, _numbered(following, state_names)),
    )
    return Decisions(steps, state_names, action_names, tables[0].name)
