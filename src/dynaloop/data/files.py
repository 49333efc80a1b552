"""Files as grids of cells: text, perhaps compressed, and the sheets of a workbook."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError

SEPARATORS = ",;\t| "
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]  # the first that fits
REGIONAL = ["utf_8", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gbk", "cp949", "cp950"]
HEADER_WITHIN = 200  # rows
MAX_BYTES = 2**31
MAX_WORKBOOK_BYTES = 2**27
MAX_ROWS = 20_000_000


@dataclass(frozen=True)
class Grid:
    """One way to cut a file into cells.

    Attributes:
        top: Its first rows, all equally wide.
        columns: Given the table's width and some column numbers, all the cells of those columns.
            The last two numbers are of spare columns, which rows need not reach.
    """

    name: str
    top: np.ndarray
    columns: Callable[[int, Sequence[int]], list[np.ndarray]]
    separator: str = ""


def _close_quotes(text: str, separator: str, width: int) -> str:
    """A quote that would swallow whole rows, or never closes, ends with its own cell."""
    mark = re.escape(separator)
    cells = rf'(?:[^"\n{mark}]*+{mark})'
    whole_row = rf"{cells}{{{width - 1}}}|\d{cells}{{2}}"
    quoted = rf'"(?:[^"\n]++|"")*+"|"(?:[^"\n]++|""|\n(?!{whole_row}))*+"(?= *(?:{mark}|$))'
    within = rf'(?<=[^\n{mark} ])"' + rf'|(?<=[^\n{mark}] )"' * (separator != " ")
    sound = re.compile(rf'(?m)(?:[^"]++|{within}|{quoted})*+')
    parts, start = [], 0
    while (stray := sound.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        first, last = text.rfind("\n", 0, stray) + 1, text.find("\n", stray) % (len(text) + 1)
        surplus = max(text.count(separator, first, last) + 1 - width, 0)
        cell = separator.join(text[stray + 1 : last].split(separator)[: surplus + 1])
        parts += [text[start:stray], '"', cell.replace('"', '""'), '"']
        start = stray + 1 + len(cell)
    return "".join([*parts, text[start:]])


def _cut(text: str, separator: str, width: int, wanted: Sequence[int]) -> list[np.ndarray]:
    """Short rows are filled out, and blank ones kept, so that rows keep their numbers."""
    import pandas as pd

    numbered = separator.join(map(str, range(max(wanted) + 1)))
    frame = pd.read_csv(
        io.BytesIO(f"{numbered}\n{_close_quotes(text, separator, width)}".encode()),
        sep=r"\s+" if separator == " " else separator,
        usecols=sorted({*wanted}),
        index_col=False,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return [frame[str(index)].to_numpy() for index in wanted]


def _decoded(content: bytearray, wanted: Sequence[str]) -> str:
    """Regional encodings look alike, but only the right one spells the `wanted` headings."""
    from charset_normalizer import from_bytes

    fitting = from_bytes(bytes(content), cp_isolation=ENCODINGS, threshold=np.inf)
    likeliest = min(fitting, key=lambda each: ENCODINGS.index(each.encoding))
    foreign = [name.casefold() for name in wanted if not name.isascii()]
    for encoding in [likeliest.encoding, *REGIONAL] if foreign else ():
        top = content[: 2**16].decode(encoding, "replace").casefold()
        if all(name in top for name in foreign):
            return content.decode(encoding, "replace")
    return str(likeliest)


def _text_grids(name: str, text: str) -> list[Grid]:
    # Joined files have byte order marks inside them, and a power cut leaves NULs.
    text = text.replace("\ufeff", "").replace("\0", "")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_ROWS:
        raise DynaloopError(f"{name} has over {MAX_ROWS:,} rows. Give a part of it.")
    lines = text[: 2**20].split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
    last = text[-(2**16) :].rstrip("\n").rpartition("\n")[2]

    def columns(separator: str, width: int, wanted: Sequence[int]) -> list[np.ndarray]:
        # A logger that was stopped leaves half a last line.
        half = last.count(separator) < wanted[-3] and last.count('"') % 2 == 0 and len(lines) > 1
        return _cut(text[: text.rindex(last)] if half else text, separator, width, wanted)

    grids = []
    for separator in SEPARATORS:
        width = min(max(line.count(separator) for line in lines) + 1, 2**14)
        if width > 1 or separator == ",":
            top = np.column_stack(_cut("\n".join(lines), separator, 1, range(width)))
            grids.append(Grid(name, top, partial(columns, separator), separator))
    return grids


def _sheet_columns(cells: np.ndarray, width: int, wanted: Sequence[int]) -> list[np.ndarray]:
    return [cells[:, n] if n < width else np.full(len(cells), "", object) for n in wanted]


def _sheets(name: str, content: bytearray) -> Iterator[list[Grid]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            for title in book.sheet_names:
                sheet = book.get_sheet_by_name(title, load_merged_cells=False)
                cells = np.array(sheet.to_python(skip_empty_area=False) or [[""]], dtype=object)
                top = cells[:HEADER_WITHIN]
                yield [Grid(f"{name}, sheet {title!r}", top, partial(_sheet_columns, cells))]
    except CalamineError as error:
        raise DynaloopError(f"{name} is not a workbook ({error}). Save it again.") from error


def _parts(name: str, filename: Path, file: Any, wanted: Sequence[str]) -> Iterator[list[Grid]]:
    is_workbook = filename.suffix.lower() in WORKBOOKS
    limit = MAX_WORKBOOK_BYTES if is_workbook else MAX_BYTES
    content = bytearray()
    while len(content) <= limit and (block := file.read(2**20)):
        content += block
    if not 0 < len(content) <= limit:
        problem = f"over {limit:,} bytes" if content else "empty"
        raise DynaloopError(f"{name} is {problem}. Check that it is the right file.")
    # Many loggers give the name of a workbook to text with tabs.
    if is_workbook and (content.startswith((b"PK", b"\xd0\xcf")) or b"\t" not in content):
        yield from _sheets(name, content)
    else:
        yield _text_grids(name, _decoded(content, wanted))


def grids_in(path: Path, wanted: Sequence[str]) -> Iterator[list[Grid]]:
    """For each sheet, or file in an archive, the ways in which it might be cut."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    inner = Path(member.filename)
                    if member.file_size and not inner.name.startswith("."):
                        with archive.open(member) as file:
                            yield from _parts(
                                f"{path}, file {member.filename!r}", inner, file, wanted
                            )
        else:
            with OPENERS.get(suffix, open)(path, "rb") as file:
                yield from _parts(
                    str(path), Path(path.stem) if suffix in OPENERS else path, file, wanted
                )
    except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as e:
        cause = getattr(e, "strerror", None) or e
        raise DynaloopError(f"Cannot read {path}: {cause}. Check the path and the file.") from e
