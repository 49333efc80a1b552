"""Mazes drawn as text."""

import re

import numpy as np

from dynaloop.core.errors import DynaloopError

WALL, FLOOR, START, GOAL, DECOY = b"#.SGE"
MAX_CELLS = 10_000_000
LEGEND = "Draw # for a wall, . for floor, S for a start, G for a goal and E for a decoy exit."

_SEPARATORS = re.compile(r"[\s,;\"]")
_STRANGER = re.compile(r"[^#.SGEsge\s,;\"]")
_CELL = re.compile(r"[#.SGEsge]")


def parse_maze(text: str) -> np.ndarray:
    """Rows by columns of character codes. Cells may be set apart, as a spreadsheet saves them."""
    rows: list[bytes] = []
    first_line, first_spacing = 0, ""
    for number, line in enumerate(text.splitlines(), start=1):
        if stranger := _STRANGER.search(line):
            raise DynaloopError(
                f"Line {number} of the maze has {stranger[0]!r} in column {stranger.end()}. "
                + LEGEND
            )
        if not (cells := _SEPARATORS.sub("", line)):
            continue
        # Unless the gaps are even, and line up, a space or an empty cell was meant as floor.
        spacing = _CELL.sub("#", re.sub(r'[\s"]', "", line) if re.search("[,;]", line) else line)
        spacing = spacing.rstrip()
        if len(set(spacing.split("#")[1:-1])) > 1:
            raise DynaloopError(
                f"Line {number} of the maze has uneven gaps. Fill them in, with . for floor."
            )
        if not rows:
            first_line, first_spacing = number, spacing
        elif spacing != first_spacing:
            raise DynaloopError(
                f"Line {number} of the maze ({len(cells)} cells) does not line up with line "
                f"{first_line} ({len(rows[0])} cells). Make all rows alike, with . for floor."
            )
        rows.append(cells.upper().encode())
        check_size(len(rows) * len(cells))
    for mark, name in ((START, "start"), (GOAL, "goal")):
        if not any(mark in row for row in rows):
            raise DynaloopError(f"The maze has no {name}. {LEGEND}")
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise DynaloopError(f"The maze has over {MAX_CELLS:,} cells. Draw a smaller one.")


def maze_text(grid: np.ndarray) -> str:
    return "".join(f"{row.tobytes().decode()}\n" for row in grid)
