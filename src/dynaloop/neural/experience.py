"""Every real step, in the user's units, with the episode that it belongs to."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dynaloop.agents.copying import OwnsItsArrays
from dynaloop.core.protocols import Episodes
from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.state import Steps
from dynaloop.neural.glitches import Glitches, find_glitches

ABSURD = 1000.0  # interquartile ranges from the median
UNKNOWN = -1  # a flag of a mask that was not recorded

Rows = np.ndarray | slice


class Source(IntEnum):
    """Who chose a step's action."""

    AGENT = 0
    BASELINE = 1
    EARLIER = 2


class OpenEpisode(NamedTuple):
    last_row: int = -1
    length: int = 0
    total: float = 0.0


class Experience(OwnsItsArrays):
    """Two tables that grow by doubling. Copies of a world may take turns, each in its `lane`.

    A row of `table` holds the flat observation, the action's row, the next observation, the reward,
    and flags for a termination and a start. A row of `notes` holds the episode's previous row or
    -1, the `Source`, and the action mask.
    """

    def __init__(self, bounds: tuple[np.ndarray, np.ndarray], actions: int, mask_size: int) -> None:
        self._bounds, states = bounds, len(bounds[0])
        self._cuts = np.cumsum([states, actions, states])
        self._table = np.empty((0, self._cuts[-1] + 3))
        self._notes = np.empty((0, 2 + mask_size), np.int32)
        self.count = 0
        self.earlier = 0  # rows that came from elsewhere
        self.finished: list[tuple[int, int, float]] = []  # end step, length and return
        self.lane = 0
        self.open: dict[int, OpenEpisode] = {}  # by lane
        self.set_aside: list[int] = []  # rows that are kept, but not learned from
        self._glitches, self._searched = Glitches([], []), 0

    @property
    def table(self) -> np.ndarray:
        return self._table[: self.count]

    @property
    def notes(self) -> np.ndarray:
        return self._notes[: self.count]

    @property
    def sources(self) -> np.ndarray:
        return self.notes[:, 1]

    @property
    def masks(self) -> np.ndarray:
        return self.notes[:, 2:]

    @property
    def between_episodes(self) -> bool:
        return self.lane not in self.open

    def extend(self, rows: np.ndarray, notes: np.ndarray) -> None:
        end = self.count + len(rows)
        if end > len(self._table):
            size = max(end, 2 * len(self._table))
            self._table, self._notes = (
                np.resize(each, (size, each.shape[1])) for each in (self._table, self._notes)
            )
        self._table[self.count : end], self._notes[self.count : end] = rows, notes
        self.count = end

    def add(self, step: Steps, truncated: bool, source: Source, mask: np.ndarray | None) -> None:
        previous, length, total = self.open.pop(self.lane, OpenEpisode())
        numbers = step.reward, step.terminated, previous < 0
        notes = np.ones(self._notes.shape[1], np.int32)
        notes[:2], notes[2:] = (previous, source), 1 if mask is None else mask
        self.extend(
            np.concatenate([step.state, step.action, step.next_state, numbers])[None], notes
        )
        if step.terminated or truncated:
            self.finished.append((self.count - self.earlier, length + 1, total + step.reward))
        else:
            self.open[self.lane] = OpenEpisode(self.count - 1, length + 1, total + step.reward)

    def add_episodes(self, table: np.ndarray, source: Source, masks: np.ndarray | int) -> None:
        """Rows of `table` in which each episode's steps are consecutive."""
        notes = np.empty((len(table), self._notes.shape[1]), np.int32)
        notes[:, 0] = np.where(table[:, -1], -1, self.count - 1 + np.arange(len(table)))
        notes[:, 1], notes[:, 2:] = source, masks
        self.extend(table, notes)
        self.earlier += len(table) * (source == Source.EARLIER)
        self.open.clear()

    def episode_of_each_row(self) -> np.ndarray:
        """As the row at which it begins."""
        first = np.where(self.notes[:, 0] < 0, np.arange(self.count), self.notes[:, 0])
        while ((further := first[first]) != first).any():
            first = further
        return first

    @property
    def glitches(self) -> Glitches:
        """Judged afresh on all the data, so a reading is taken back once the like proves real."""
        if self._searched != self.count:
            order = np.argsort(self.episode_of_each_row(), kind="stable")
            state, _, next_state, rest = np.split(self.table[order], self._cuts, axis=1)
            under_way = bool(self.open)
            found, spoiled = find_glitches(state, next_state, rest[:, 1], self._bounds, under_way)
            found = (order[np.array(found, int) - 1] + 1).tolist()
            self._glitches, self._searched = (
                Glitches(sorted(found), order[spoiled].tolist()),
                self.count,
            )
        return self._glitches

    def usable(self, rows: Rows) -> Rows:
        """Where a row is set aside, the next usable one stands in."""
        if not (unusable := self.set_aside + self.glitches.spoiled):
            return rows
        usable = np.delete(np.arange(self.count), unusable)
        return usable[np.searchsorted(usable, np.arange(self.count)[rows]) % len(usable)]

    def stored(self, rows: Rows) -> Steps:
        state, action, next_state, rest = np.split(self.table[rows], self._cuts, axis=1)
        return Steps(state, action, rest[:, 0], next_state, rest[:, 1])

    def steps(self, rows: Rows = slice(None), encoding: Encoding | None = None) -> Steps:
        """Usable steps: between flat observations, or between the states of an encoding."""
        steps = self.stored(rows := self.usable(rows))
        if encoding is None:
            return steps
        unusable = self.set_aside + self.glitches.spoiled
        state = self.states(steps.state, self.notes[rows, 0], encoding, unusable)
        following = encoding.following(state, steps.action, encoding.present(steps.next_state))
        return steps._replace(state=state, next_state=following)

    def states(
        self, flat: np.ndarray, previous: np.ndarray, encoding: Encoding, unusable: list[int]
    ) -> np.ndarray:
        """For observations that the `previous` rows led to. Memory stops at an unusable row."""
        state = encoding.start(flat)
        for first in range(encoding.present_size, encoding.size, encoding.step_size):
            known = (previous >= 0) & ~np.isin(previous, unusable)
            step = self.stored(rows := previous[known])
            change = encoding.present(step.next_state) - encoding.present(step.state)
            remembered = np.column_stack([change, step.action, np.ones(len(rows))])
            state[known, first : first + encoding.step_size] = remembered
            previous = np.full(len(flat), -1)
            previous[known] = self.notes[rows, 0]
        return state

    def state_now(self, flat: np.ndarray, encoding: Encoding) -> np.ndarray:
        """One row, for what has just been observed in this lane."""
        last_row = np.array([self.open.get(self.lane, OpenEpisode()).last_row])
        return self.states(flat[None], last_row, encoding, self.set_aside)

    def absurd_rewards(self) -> np.ndarray:
        """Flags lone rewards of such a size that they would drown all the others."""
        steps = self.steps()
        size = np.abs(steps.reward - np.median(steps.reward)) * (1 - steps.terminated)
        return size > ABSURD**2 * np.maximum(np.maximum(np.roll(size, 1), np.roll(size, -1)), 1)

    def set_absurd_steps_aside(self) -> list[int]:
        """Stop learning from rows with a number far outside its usual range, and give them."""
        steps = self.steps()
        numbers = np.column_stack(
            [steps.state, steps.next_state, steps.reward * (1 - steps.terminated)]
        )
        low, centre, high = np.quantile(numbers, [0.25, 0.5, 0.75], axis=0)
        absurd = ((np.abs(numbers - centre) > ABSURD * (high - low)) & (high > low)).any(axis=1)
        absurd |= self.absurd_rewards()
        rows = np.setdiff1d(np.flatnonzero(absurd), self.set_aside).tolist()
        if absurd.mean() > 0.5:
            return []
        self.set_aside += rows
        return rows

    def episode_starts(self) -> np.ndarray:
        """The rows at which an episode begins."""
        return np.flatnonzero(self.table[:, -1])

    def longest_episode(self) -> int:
        return int(np.bincount(self.episode_of_each_row()).max())

    def episodes(self, first: int) -> Episodes:
        ends, lengths, returns = np.array(self.finished[first:]).reshape(-1, 3).T
        return Episodes(ends.astype(int), lengths.astype(int), returns)
