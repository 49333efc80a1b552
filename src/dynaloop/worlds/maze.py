"""Mazes: the three of Sutton and Barto's chapter 8, and any that a user draws."""

from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.protocols import NEVER
from dynaloop.core.settings import Settings
from dynaloop.core.store import PathLike, read_text
from dynaloop.core.table_env import TableEnv
from dynaloop.worlds.maze_text import (
    DECOY,
    FLOOR,
    GOAL,
    MAX_CELLS,
    START,
    WALL,
    check_size,
    maze_text,
    parse_maze,
)

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""Row and column steps of the actions up, right, down and left."""


class MazeSettings(Settings):
    layout: str = Field(repr=False)
    later_layout: str | None = None
    change_after: int = Field(0, ge=0, lt=NEVER)
    scale: int = Field(1, ge=1, le=MAX_CELLS)
    slip: float = Field(0.0, ge=0, le=1)
    goal_reward: float = Field(1.0, ge=-1e50, le=1e50)
    decoy_reward: float = Field(0.1, ge=-1e50, le=1e50)


def read_maze(path: PathLike) -> str:
    """The maze in a text file, in its plain spelling."""
    from scipy.ndimage import label  # slow to import, and built-in mazes need no check

    grid = parse_maze(read_text(path, "maze", 4 * MAX_CELLS))
    rooms, _ = label(grid != WALL)
    if not np.isin(rooms[grid == START], rooms[(grid == GOAL) | (grid == DECOY)]).all():
        raise DynaloopError(f"No exit can be reached from a start in {path}. Open a gap in a wall.")
    return maze_text(grid)


def _scaled(grid: np.ndarray, scale: int) -> np.ndarray:
    """Each cell as a block of cells. A start is the top left cell of its block."""
    check_size(grid.size * scale**2)
    blocks = np.where(grid == START, FLOOR, grid).repeat(scale, axis=0).repeat(scale, axis=1)
    blocks[::scale, ::scale] = grid
    return blocks


def _neighbours(grid: np.ndarray) -> np.ndarray:
    """Cells by moves: where each move leads. Walls stop a move into them, never out of them."""
    height, width = grid.shape
    cells = np.arange(grid.size, dtype=np.int32).reshape(grid.shape)
    is_open = np.pad(grid != WALL, 1)
    leads_to = np.empty((height, width, len(MOVES)), np.uint32)
    for move, (down, right) in enumerate(MOVES):
        passes = is_open[1 + down : 1 + down + height, 1 + right : 1 + right + width]
        leads_to[..., move] = np.where(passes, cells + down * width + right, cells)
    return leads_to.reshape(grid.size, len(MOVES))


@lru_cache(maxsize=4)  # a thousand seeds share one maze
def _build(layout: str, settings: MazeSettings) -> tuple[np.ndarray, MDP]:
    grid = _scaled(parse_maze(layout), settings.scale)
    grid.flags.writeable = False
    slip, cells = settings.slip, grid.ravel()
    turns, chances = ([0, 1, 3], [1 - slip, slip / 2, slip / 2]) if slip else ([0], [1.0])
    moves = (np.arange(len(MOVES))[:, None] + turns) % len(MOVES)
    next_state = _neighbours(grid).take(moves.ravel(), axis=1).ravel()
    arrival = cells[next_state]
    reward = np.zeros(len(next_state))
    reward[arrival == GOAL] = settings.goal_reward
    reward[arrival == DECOY] = settings.decoy_reward
    starts = np.flatnonzero(cells == START).astype(np.uint32)
    # Laid out directly: sorting a large maze's outcomes would triple the memory it needs.
    return grid, MDP(
        n_states=grid.size,
        n_actions=len(MOVES),
        offsets=np.arange(0, len(next_state) + 1, len(turns), dtype=np.uint32),
        next_state=next_state,
        probability=np.tile(chances, grid.size * len(MOVES)),
        reward=reward,
        terminated=(arrival == GOAL) | (arrival == DECOY),
        start_states=starts,
        start_probability=np.full(len(starts), 1 / len(starts)),
    )


class Maze(TableEnv):
    """A grid of walls. The observation is `row * width + column`; an exit ends the episode.

    Args:
        path: A text file with the maze, in place of `layout`.
        settings: The fields of `MazeSettings`.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 10}  # noqa: RUF012
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, path: PathLike | None = None, *, render_mode: str | None = None, **settings: Any
    ) -> None:
        if path is not None:
            settings["layout"] = read_maze(path)
        self.render_mode = render_mode
        self.settings = MazeSettings.checked(self.defaults | settings)
        self.grid, mdp = _build(self.settings.layout, self.settings)
        super().__init__(mdp)
        if self.settings.later_layout is not None:
            self._same_size(self.settings.later_layout, self.settings)
            self.schedule_change(self.settings.change_after)

    def _same_size(self, layout: str, settings: MazeSettings) -> tuple[np.ndarray, MDP]:
        grid, mdp = _build(layout, settings)
        if grid.shape != self.grid.shape:
            raise DynaloopError(
                f"A maze of {self.grid.shape} cells cannot change into one of {grid.shape}. "
                "Draw both the same size."
            )
        return grid, mdp

    def edit(self, **changes: Any) -> None:
        """Change `layout`, `slip` or a reward now. An agent caught in a new wall can walk out."""
        settings = MazeSettings.checked(dict(self.settings) | changes)
        self.grid, self.mdp = self._same_size(settings.layout, settings)
        self.settings = settings

    def change(self) -> None:
        self.edit(layout=self.settings.later_layout, later_layout=None)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        drawn = self.grid.copy()
        drawn.flat[self.position["state"][0]] = ord("@")
        return maze_text(drawn)


def _barrier(row: str) -> str:
    return f"........G\n.........\n.........\n{row}\n.........\n...S.....\n"


class DynaMaze(Maze):
    """Figure 8.2. The shortest path takes 14 steps."""

    defaults: ClassVar[dict[str, Any]] = {
        "layout": ".......#G\n..#....#.\nS.#....#.\n..#......\n.....#...\n.........\n"
    }


class BlockingMaze(Maze):
    """Figure 8.4. After 1,000 steps the 10-step path closes, and a 16-step one opens."""

    defaults: ClassVar[dict[str, Any]] = {
        "layout": _barrier("########."),
        "later_layout": _barrier(".########"),
        "change_after": 1000,
    }


class ShortcutMaze(Maze):
    """Figure 8.5. After 3,000 steps a 10-step path opens beside the 16-step one."""

    defaults: ClassVar[dict[str, Any]] = {
        "layout": _barrier(".########"),
        "later_layout": _barrier(".#######."),
        "change_after": 3000,
    }
