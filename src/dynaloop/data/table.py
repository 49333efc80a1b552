"""Finding named columns in CSV, TSV and Excel files as people save them, and in DataFrames."""

import csv
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError, unknown
from dynaloop.data.column import Column, name_and_unit

SEPARATORS = ",;\t| "
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEADER_WITHIN = 200  # rows
MAX_BYTES = 2**31
MAX_WORKBOOK_BYTES = 2**27
MAX_ROWS = 20_000_000

Rows = Callable[[], Iterator[Sequence[Any]]]


def _matches(header: Sequence[str], name: str) -> list[int]:
    """An exact heading wins. Otherwise letter case may differ, and one side may omit its unit."""
    bare, unit = name_and_unit(name)
    parsed = [name_and_unit(heading) for heading in header]
    return (
        [index for index, heading in enumerate(header) if heading == name.strip()]
        or [index for index, each in enumerate(parsed) if each == (bare, unit)]
        or [
            index for index, each in enumerate(parsed) if each[0] == bare and not (unit and each[1])
        ]
    )


@dataclass(frozen=True)
class Table:
    """A header, and a way to read some of its columns in one pass."""

    name: str
    header: list[str]
    read: Callable[[Sequence[int]], list[Column]]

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


def _used(row: Sequence[Any]) -> int:
    """The number of cells, less any empty ones at the end."""
    return next((n for n in range(len(row), 0, -1) if str(row[n - 1]).strip()), 0)


def _from_rows(name: str, rows: Rows, wanted: Sequence[str], separator: str) -> tuple[Any, Table]:
    """The table under the row that most looks like its header, and how much it looks like one."""
    top = [
        [str(cell).strip().lstrip("# ") for cell in row] for row in islice(rows(), HEADER_WITHIN)
    ]
    scores = [(sum(bool(_matches(row, each)) for each in wanted), _used(row)) for row in top]
    start = max(range(len(top)), key=scores.__getitem__, default=0)
    header = top[start] if top else []

    def read(indices: Sequence[int]) -> list[Column]:
        cells: list[list[Any]] = [[] for _ in indices]
        numbers, width, cut_short = [], len(header), False
        for number, row in enumerate(islice(rows(), start + 1, None), start + 2):
            first = str(row[0]).strip() if row else ""
            if first.startswith(("# ", "```")) or not (first or _used(row)):
                continue
            if len(row) > width and _used(row) > width:
                raise DynaloopError(
                    f"{name}, row {number}: there are {_used(row)} cells, but the header has "
                    f"{width}. Look for a stray separator, or a decimal comma without quotes."
                )
            if number > MAX_ROWS:
                raise DynaloopError(f"{name} has over {MAX_ROWS:,} rows. Give a part of it.")
            cut_short = len(row) <= max(indices)
            for column, index in zip(cells, indices, strict=True):
                column.append(row[index] if index < len(row) else "")
            numbers.append(number)
        kept = len(numbers) - cut_short  # a logger that was stopped leaves half a last line
        if not kept:
            raise DynaloopError(f"{name} has no rows below its header (row {start + 1}). Log some.")
        lines = np.array(numbers[:kept])
        return [
            Column(name, header[index], column[:kept], lines, separator == ";")
            for column, index in zip(cells, indices, strict=True)
        ]

    return max(scores, default=(0, 0)), Table(name, header, read)


def _text_table(path: Path, wanted: Sequence[str]) -> Table:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        sample = file.read(2**16)
    guess = from_bytes(
        sample.rpartition(b"\n")[0] or sample, cp_isolation=ENCODINGS, threshold=1
    ).best()
    if guess is None:
        raise DynaloopError(f"{path} is not text. Save it as CSV in UTF-8, or as .xlsx.")
    encoding = guess.encoding.replace("utf_8", "utf_8_sig")

    def split_at(separator: str) -> Rows:
        def rows() -> Iterator[list[str]]:
            with path.open(encoding=encoding, errors="replace", newline="") as file:
                reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
                try:
                    yield from reader
                except csv.Error as error:
                    raise DynaloopError(
                        f"{path}, row {reader.line_num}: {error}. Look for an unclosed quote."
                    ) from error

        return rows

    tried = [_from_rows(str(path), split_at(each), wanted, each) for each in SEPARATORS]
    # Spaces also occur inside headings, so they separate only if that finds more of the columns.
    return max(tried, key=lambda each: (each[0][0], each is not tried[-1], each[0][1]))[1]


def _sheets(path: Path, wanted: Sequence[str]) -> list[Table]:
    """Every sheet that has the columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            grids = {
                sheet: book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for sheet in book.sheet_names
            }
    except CalamineError as error:
        raise DynaloopError(f"{path} is not a workbook ({error}). Save it again.") from error
    tried = [
        _from_rows(f"{path}, sheet {sheet!r}", grid.__iter__, wanted, "")
        for sheet, grid in grids.items()
    ]
    complete = [table for score, table in tried if score[0] == len(wanted)]
    return complete or [max(tried, key=lambda each: each[0])[1]]


def _file_tables(path: Path, wanted: Sequence[str]) -> list[Table]:
    is_workbook = path.suffix.lower() in WORKBOOKS
    limit = MAX_WORKBOOK_BYTES if is_workbook else MAX_BYTES
    try:
        size = path.stat().st_size
        if not 0 < size <= limit:
            problem = f"over {limit:,} bytes" if size else "empty"
            raise DynaloopError(f"{path} is {problem}. Check that it is the right file.")
        return _sheets(path, wanted) if is_workbook else [_text_table(path, wanted)]
    except OSError as error:
        raise DynaloopError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _memory_table(name: str, frame: Any) -> Table:
    if isinstance(frame, np.ndarray) and frame.ndim == 2:
        frame = dict(enumerate(frame.T))
    keys = getattr(getattr(frame, "dtype", None), "names", None) or getattr(frame, "columns", None)
    if keys is None and not isinstance(frame, Mapping):
        raise DynaloopError(
            f"A log cannot be a {type(frame).__name__}. Give a path, a DataFrame, a dict of "
            "columns or a 2-D array, or a list of those."
        )
    columns = [(key, frame[key]) for key in (frame if keys is None else keys)]
    index = getattr(frame, "index", None)  # pandas keeps time there
    if getattr(index, "name", None) or getattr(getattr(index, "dtype", None), "kind", "") in (
        "m",
        "M",
    ):
        columns.append((getattr(index, "name", None) or "time", index))
    header = [str(key).strip() for key, _ in columns]

    def read(indices: Sequence[int]) -> list[Column]:
        arrays = [np.asarray(columns[index][1]) for index in indices]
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

    return Table(name, header, read)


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
