"""A car must take a right turn in as few steps as it can (Sutton and Barto, example 8.6)."""

from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import Field

from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.settings import Settings
from dynaloop.core.table_env import TableEnv
from dynaloop.worlds.maze_text import GOAL, START, WALL, parse_maze

MAX_STATES = 300_000
TRACK = "\n".join(
    ["####............G"]
    + ["##..............G"] * 2
    + ["#...............G"]
    + ["................G"] * 2
    + ["..........#######"]
    + [".........########"] * 8
    + ["#........########"] * 7
    + ["##.......########"] * 7
    + ["###......########"] * 2
    + ["###SSSSSS########"]
)


class RacetrackSettings(Settings):
    layout: str = TRACK
    top_speed: int = Field(4, ge=1, le=20)
    skid: float = Field(0.1, ge=0, lt=1)


def _drive(grid: np.ndarray, place: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """What each car meets first along its straight path: GOAL, WALL, or 0 for neither."""
    met, fence = np.zeros(place.shape[1], np.uint8), np.abs(velocity).max()
    fenced = np.pad(grid, fence, constant_values=WALL)
    cells = np.maximum(np.abs(velocity).max(axis=0), 1)
    for step in range(1, fence + 1):
        row, column = place + np.floor(velocity * np.minimum(step / cells, 1) + 0.5).astype(int)
        mark = fenced[row + fence, column + fence]
        met = np.where((met == 0) & ((mark == GOAL) | (mark == WALL)), mark, met)
    return met


@lru_cache(maxsize=2)
def _build(track: RacetrackSettings) -> tuple[np.ndarray, np.ndarray, MDP]:
    grid, speeds = parse_maze(track.layout), 2 * track.top_speed + 1
    cells = np.argwhere((grid != WALL) & (grid != GOAL))
    if (n_states := len(cells) * speeds**2) > MAX_STATES:
        raise DynaloopError(
            f"The track would have over {MAX_STATES:,} states. Draw less, or lower top_speed."
        )
    number = np.zeros(grid.shape, int)
    number[tuple(cells.T)] = np.arange(len(cells))

    def state_of(place: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        down, right = velocity + track.top_speed
        return (number[tuple(place)] * speeds + down) * speeds + right

    shape = (len(cells), speeds, speeds, 3, 3, 2)
    cell, down, right, push_down, push_right, skids = np.indices(shape).reshape(len(shape), -1)
    push = (np.array([push_down, push_right]) - 1) * (1 - skids)
    velocity = np.clip(np.array([down, right]) + push, 0, speeds - 1) - track.top_speed
    place = cells[cell].T
    met = _drive(grid, place, velocity)
    state, action = np.divmod(np.arange(len(cell)) // 2, 9)
    chance = np.where(skids, track.skid, 1 - track.skid)
    next_state = state_of(place + velocity * (met == 0), velocity)

    # A crash puts the car at rest on the start line, anywhere along it.
    line = np.argwhere(grid == START).T
    starts, crashes = state_of(line, 0 * line), met == WALL
    row = np.repeat(np.arange(len(met)), np.where(crashes, len(starts), 1))
    next_state = next_state[row]
    next_state[crashes[row]] = np.tile(starts, crashes.sum())
    mdp = MDP.from_outcomes(
        n_states,
        9,
        state=state[row],
        action=action[row],
        next_state=next_state,
        probability=(chance / np.where(crashes, len(starts), 1))[row],
        reward=-1.0,
        terminated=(met == GOAL)[row],
        start=np.bincount(starts, minlength=n_states) / len(starts),
    )
    return grid, cells, mdp


class Racetrack(TableEnv):
    """The state is a cell and a velocity. Every step costs 1, until the car crosses a `G`.

    Action `3 * a + b` adds `a - 1` to the downward speed and `b - 1` to the rightward one, unless
    the car skids. The track is drawn like a maze.
    """

    def __init__(self, **settings: Any) -> None:
        self.grid, self.cells, mdp = _build(RacetrackSettings.checked(settings))
        super().__init__(mdp)

    def cell_of(self, states: np.ndarray) -> np.ndarray:
        """The row and column of each state."""
        return self.cells[states // (self.mdp.n_states // len(self.cells))]
