"""Finding named columns, and the rows that hold data, in files and in tables in memory."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError, unknown
from dynaloop.data.column import Column, name_and_unit, with_unit
from dynaloop.data.files import HEADER_WITHIN, Grid, grids_in
from dynaloop.data.numerals import decimal_mark

VALUE = re.compile(r"(?!1/[a-z])[-+−]?[.,]?\d|(true|false|on|off|yes|no)$", re.I)
SUMMARY = re.compile(
    r"((grand )?total[se]?|sum(a|me)?|somme|gesamt|mean|average|avg|mittelwert|moyenne|"
    r"(min|max)(imum)?|std?\.? ?(dev)?|итого|合計|合计):?",
    re.I,
)


def _matches(header: Sequence[str], name: str) -> list[int]:
    """An exact heading wins. Otherwise case and spacing may differ, and one may omit its unit."""
    bare, unit = name_and_unit(name)
    parsed = [name_and_unit(heading) for heading in header]
    return (
        [index for index, heading in enumerate(header) if heading == name.strip()]
        or [index for index, each in enumerate(parsed) if each == (bare, unit)]
        or [
            index
            for index, (other, its_unit) in enumerate(parsed)
            if other.replace(" ", "") == bare.replace(" ", "") and not (unit and its_unit)
        ]
    )


@dataclass(frozen=True)
class Table:
    """A header, a way to read some of its columns in one pass, and the first cells of each."""

    name: str
    header: list[str]
    read: Callable[[Sequence[int]], list[Column]]
    samples: list[list[str]]

    def find(self, name: str) -> int | None:
        found = _matches(self.header, name)
        if len(found) > 1:
            raise DynaloopError(
                f"{self.name}: columns {found[0] + 1} and {found[1] + 1} of the header both match "
                f"{name!r}. Give the full heading, or rename one of them."
            )
        return found[0] if found else None

    def index(self, name: str) -> int:
        found = self.find(name)
        if found is None:
            headings = [heading[:40] for heading in self.header[:40] if heading.isprintable()]
            raise DynaloopError(f"{self.name}: {unknown('column', name, filter(None, headings))}")
        return found


def _holds_data(cells: np.ndarray, start: int) -> np.ndarray:
    """Not blank rows, remarks, totals, or the rows above `start` when they come again."""
    first, others = cells[0], (cells[1:] != "").any(axis=0)
    kept = ~np.isin(first.astype("U2"), ["# ", "``"])
    kept[:start] = False
    hashed = np.flatnonzero(first.astype("U1") == "#")
    if len(hashed) < len(first) / 10:  # else they are labels
        kept[[row for row in hashed if re.match("#[A-Za-z][a-z]", first[row])]] = False
    for row in np.flatnonzero(others[:start]):
        again = np.flatnonzero(cells[1] == cells[1, row])
        kept[again[(cells[:, again] == cells[:, [row]]).all(axis=0)]] = False
    if not others.all():
        labels = set(first[others & kept])
        for row in np.flatnonzero(kept & ~others):
            text = str(first[row]).strip()
            kept[row] = bool(text and (VALUE.match(text) or first[row] in labels))
    for row in np.flatnonzero(kept)[:-10:-1]:
        if not SUMMARY.fullmatch(str(first[row]).strip()) or np.sum(first == first[row]) > 1:
            break
        kept[row] = False
    return kept


def _rows_of_units(cells: np.ndarray) -> int:
    """How many rows of words stand between the header and the numbers."""
    valued = [any(VALUE.match(str(cell).strip()) for cell in row) for row in cells.T[:4]]
    return int(np.argmax(valued)) if valued else 0


def _under_header(grid: Grid, wanted: Sequence[str]) -> tuple[tuple[int, bool, int], Table]:
    """The table under the row that most looks like its header, and how much it looks like one."""
    top = [[str(cell).strip().lstrip("# ") for cell in row] for row in grid.top] or [[""]]
    widths = [max((n for n, cell in enumerate(row, 1) if cell), default=0) for row in top]
    scores = [
        (sum(bool(_matches(row[:width], each)) for each in wanted), width)
        for row, width in zip(top, widths, strict=True)
    ]
    start = max(range(len(top)), key=scores.__getitem__)
    header = top[start][: max(widths[start], 1)]
    if grid.separator == " " and header[0] in ("", "%") and len(header) > np.median(widths[start:]):
        header = header[1:] or header  # its first cell only marked it as a comment

    def read(indices: Sequence[int]) -> list[Column]:
        used = sorted({0, *indices})
        *columns, after, beyond = grid.columns(len(header), [*used, used[-1] + 1, len(header)])
        cells = np.array(columns if len(used) > 1 else columns * 2)
        units = _rows_of_units(cells[:, start + 1 :])
        rows = np.flatnonzero(_holds_data(cells, start + 1 + units))
        if not len(rows):
            raise DynaloopError(
                f"{grid.name} has no rows below its header (row {start + 1}). Log some."
            )
        for row in rows[beyond[rows] != ""]:
            if (
                used[-1] + 1 < len(header)
                and VALUE.match(columns[-1][row])
                and after[row][:1].isalpha()
            ):
                continue  # the separator is in a remark, past the cells that are read
            raise DynaloopError(
                f"{grid.name}, row {row + 1}: there are {len(header) + 1} cells or more, but the "
                f"header has {len(header)}. Look for a stray separator, or a decimal comma "
                "without quotes."
            )
        mark, numbers = decimal_mark(grid.top[start:].ravel(), grid.separator), rows + 1
        return [
            Column(
                grid.name,
                with_unit(header[index], str(column[start + 1]) if units else ""),
                column[rows],
                numbers,
                mark,
            )
            for index in indices
            for column in [cells[used.index(index)]]
        ]

    samples = [[row[n] for row in top[start + 1 :]] for n in range(len(header))]
    # Spaces also occur inside headings, so they separate only if that finds more of the columns.
    rank = scores[start][0], grid.separator != " ", scores[start][1]
    return rank, Table(grid.name, header, read, samples)


def _file_tables(path: Path, wanted: Sequence[str]) -> list[Table]:
    """Every sheet or archived file that has the columns, or else the nearest thing."""
    tried = [
        max((_under_header(grid, wanted) for grid in grids), key=lambda each: each[0])
        for grids in grids_in(path, wanted)
    ]
    if not tried:
        raise DynaloopError(f"{path} is empty. Check that it is the right file.")
    complete = [table for rank, table in tried if rank[0] == len(wanted)]
    return complete or [max(tried, key=lambda each: each[0])[1]]


def _cells(values: Any) -> np.ndarray:
    """Masked and missing entries become NaN, NaT or None."""
    import pandas as pd

    if np.ndim(values) != 1:
        return np.asarray(values)
    series = pd.Series(values if hasattr(values, "dtype") else list(values))
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    return series.astype(object).where(series.notna(), None).to_numpy()


def _memory_table(name: str, frame: Any) -> Table:
    import pandas as pd

    if isinstance(frame, np.ndarray) and frame.ndim == 2:
        frame = dict(enumerate(frame.T))
    keys = getattr(getattr(frame, "dtype", None), "names", None) or getattr(frame, "columns", None)
    if keys is None and not isinstance(frame, Mapping):
        raise DynaloopError(
            f"A log cannot be a {type(frame).__name__}. Give a path, a DataFrame, a dict of "
            "columns or a 2-D array, or a list of those."
        )
    columns = [(str(key).strip(), frame[key]) for key in (frame if keys is None else keys)]
    if isinstance(frame, pd.DataFrame):
        for level in map(frame.index.get_level_values, reversed(range(frame.index.nlevels))):
            unnamed = "time" if level.dtype.kind in "mM" else ""
            heading = unnamed if level.name is None else str(level.name)
            if (heading or level.dtype.kind == "O") and heading not in dict(columns):
                columns.insert(0, (heading, level))
    header = [heading for heading, _ in columns]

    def read(indices: Sequence[int]) -> list[Column]:
        arrays = [_cells(columns[index][1]) for index in indices]
        for index, array in zip(indices, arrays, strict=True):
            if array.ndim != 1 or not array.size or array.shape != arrays[0].shape:
                raise DynaloopError(
                    f"{name}, column {header[index]!r}: its shape is {array.shape}. "
                    "Give each column one value per row, and all the same length."
                )
        rows = np.arange(len(arrays[0]))
        return [
            Column(name, header[i], each, rows) for i, each in zip(indices, arrays, strict=True)
        ]

    firsts = (islice(cells, HEADER_WITHIN) if np.iterable(cells) else () for _, cells in columns)
    return Table(name, header, read, [[*map(str, cells)] for cells in firsts])


def named_sources(sources: Any) -> list[tuple[str, Any]]:
    """One log or a list of them, each with a name for messages: its path, or "<table 1>"."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    return [
        (os.fspath(each) if isinstance(each, str | os.PathLike) else f"<table {number}>", each)
        for number, each in enumerate(listed, 1)
    ]


def open_tables(sources: Any, wanted: Sequence[str]) -> list[Table]:
    """The tables in one log or a list of them. `wanted` are columns by which to find a header."""
    tables, seen = [], set()
    for name, source in named_sources(sources):
        is_path = isinstance(source, str | os.PathLike)
        identity = Path(source).resolve() if is_path else id(source)
        if identity in seen:
            raise DynaloopError(f"{name} is given twice, and would count double. Give it once.")
        seen.add(identity)
        tables += _file_tables(Path(source), wanted) if is_path else [_memory_table(name, source)]
    if not tables:
        raise DynaloopError("No log was given. Name at least one.")
    return tables
