"""One column of a user's table, read as numbers, times or labels."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import product
from typing import Any
from unicodedata import normalize

import numpy as np

from dynaloop.core.errors import DynaloopError

MISSING = {"", "-", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none"}
SWITCHES = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}
LARGEST = 1e30
SECONDS_IN = {
    spelling: seconds
    for spellings, seconds in (
        ("ns", 1e-9),
        ("us µs μs micros", 1e-6),
        ("ms msec millis millisecond milliseconds", 1e-3),
        ("s sec secs second seconds", 1.0),
        ("min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", 86400.0),
    )
    for spelling in spellings.split()
}
DATES = ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d"]
DATES += ["%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", ""]
CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "")


def name_and_unit(heading: str) -> tuple[str, str]:
    """The heading "Heater 1 (%)" is ("heater 1", "%"). Letter case and spacing do not count."""
    words = " ".join(heading.casefold().split())
    found = re.fullmatch(r"(.+?) ?[(\[]([^(\[]*)[)\]]", words)
    return (found[1], found[2].strip()) if found else (words, "")


def _read_as(form: str, text: str) -> datetime:
    return datetime.strptime(text, form)


def _clock_readers() -> Iterator[Callable[[str], datetime]]:
    yield datetime.fromisoformat
    for date, clock in product(DATES, CLOCKS):
        yield partial(_read_as, f"{date} {clock}".strip())


@dataclass(frozen=True, eq=False)
class Column:
    """Raw cells, with the row numbers that a spreadsheet would show for them.

    Attributes:
        decimal_comma: Whether the file's separator settles that 1,234 is a little over one.
    """

    source: str
    heading: str
    cells: Any
    rows: np.ndarray
    decimal_comma: bool = False

    def where(self, index: int) -> str:
        return f"{self.source}, row {self.rows[index]}, column {self.heading!r}"

    def error(self, index: int, problem: str) -> DynaloopError:
        return DynaloopError(f"{self.where(index)}: {str(self.cells[index])!r:.60} {problem}")

    def without_first(self) -> "Column":
        return replace(self, cells=self.cells[1:], rows=self.rows[1:])

    def numbers(self) -> np.ndarray:
        """NaN stands for an empty cell."""
        try:
            values = np.array(self.cells, dtype=np.float64)
        except (TypeError, ValueError):
            values = self._typed_numbers()
        for index in np.flatnonzero(np.abs(values) > LARGEST)[:1]:
            raise self.error(index, "is too large to be a reading. Correct it, or empty the cell.")
        return values

    def complete(self, values: np.ndarray) -> np.ndarray:
        for index in np.flatnonzero(np.isnan(values))[:1]:
            raise self.error(index, "is missing. Fill it in, or delete the row.")
        return values

    def _marks(self, texts: dict[int, str]) -> dict[int, int | None]:
        """How to translate this column's typed numbers into ones with a decimal point."""
        commas = [index for index, text in texts.items() if "," in text]
        points = any("." in text for text in texts.values())
        for mark, group in (".,", ",."):
            grouped = re.compile(rf"[-+]?\d{{1,3}}([{group}]\d{{3}})*([{mark}]\d+)?|[^.,]*")
            shown = any(mark in text and group in text for text in texts.values())
            if shown and all(map(grouped.fullmatch, texts.values())):
                return str.maketrans(mark, ".", group)
        either = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", texts[index]) for index in commas)
        if commas and (points or (either and not self.decimal_comma)):
            raise self.error(
                commas[0],
                "has a comma that may mark decimals or thousands. "
                "Save the numbers with a decimal point and without separators.",
            )
        return str.maketrans(",", ".", "")

    def _typed_numbers(self) -> np.ndarray:
        values, texts = np.full(len(self.cells), np.nan), {}
        for index, cell in enumerate(self.cells):
            if isinstance(cell, float):
                values[index] = cell
            elif (text := str(cell).strip().lower()) not in MISSING:
                texts[index] = (
                    text
                    if text.isascii()
                    else re.sub(r"(?<=\d) (?=\d{3})", "", normalize("NFKC", text)).replace("−", "-")
                )
        marks = self._marks(texts)
        for index, text in texts.items():
            try:
                values[index] = SWITCHES[text] if text in SWITCHES else float(text.translate(marks))
            except ValueError:
                raise self.error(index, "is not a number. Correct it, or empty the cell.") from None
        return values

    def labels(self) -> np.ndarray:
        """Text, in which 3 and 3.0 are the same. An empty cell is the empty text."""
        texts = np.array([str(cell) for cell in self.cells], dtype=object)
        tidy = {text: re.sub(r"^(-?\d+)\.0*$", r"\1", text.strip()) for text in set(texts)}
        tidy |= dict.fromkeys(tidy.keys() & {"nan", "NaN", "None", "<NA>"}, "")
        return np.array([tidy[text] for text in texts], dtype=object)

    def seconds(self) -> np.ndarray:
        """Since the first row. Numbers are in the heading's unit, or else in seconds."""
        if isinstance(self.cells, np.ndarray) and self.cells.dtype.kind in "mM":
            return self.complete((self.cells - self.cells[0]) / np.timedelta64(1, "s"))
        if isinstance(self.cells[0], timedelta):
            with suppress(AttributeError):
                return np.array([cell.total_seconds() for cell in self.cells])
        if re.search(r":|\w[-/. ]\w+[-/., ]+\d", str(self.cells[0])):
            return self._dates()
        name, unit = name_and_unit(self.heading)
        if unit and unit not in SECONDS_IN:
            raise DynaloopError(
                f"{self.source}, column {self.heading!r}: {unit!r} is not a unit of time. "
                "Use ms, s, min or h, or give the seconds between rows with --dt."
            )
        values = self.complete(self.numbers())
        named = SECONDS_IN.get(unit or re.split(r"[ _/]", name)[-1])
        return (values - values[0]) * (named or self._unnamed_unit(values))

    def _unnamed_unit(self, values: np.ndarray) -> float:
        """Seconds, unless the numbers are plainly dates."""
        step = float(np.median(np.diff(values))) if len(values) > 1 else 1.0
        is_round = abs(float(f"{step:.2g}") - step) <= 0.001 * step
        if 25_000 < values[0] < 80_000 and 0 < step < 0.5 and (step < 1e-3 or not is_round):
            raise self.error(
                0,
                "may be seconds, or a spreadsheet's number for a date. End the heading with "
                "(s) or (days).",
            )
        since_1970 = (unit for unit in (1e-3, 1e-6, 1e-9) if 1e9 < values[0] * unit < 4e9)
        return next(since_1970, 1.0)

    def _dates(self) -> np.ndarray:
        texts = [str(cell).strip() for cell in self.cells]
        if re.fullmatch(r"\d+:\d\d:\d\d([.,]\d+)?|\d+:\d\d[.,]\d+", texts[0]):
            return self._stopwatch(texts)
        readings, furthest = [], 0
        for read in _clock_readers():
            stamps: list[datetime] = []
            with suppress(ValueError):
                stamps.extend(map(read, texts))
                seconds = [each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in stamps]
                readings.append(np.round(np.array(seconds) - seconds[0], 6))
                if read == datetime.fromisoformat:
                    break
            furthest = max(furthest, len(stamps))
        if not readings:
            raise self.error(furthest, "is not a time. Write times as 2024-03-31 14:05:00.")
        for index in np.flatnonzero(readings[0] != readings[-1])[:1]:
            # A log that ticks on through midnight did not also skip a month there.
            longest = [np.abs(np.diff(reading)).max() for reading in readings]
            if min(longest) >= 86400:
                raise self.error(index, "may be day or month first. Write dates as 2024-03-31.")
            return readings[int(np.argmin(longest))]
        return readings[0]

    def _stopwatch(self, texts: list[str]) -> np.ndarray:
        seconds = np.empty(len(texts))
        for index, text in enumerate(texts):
            try:
                parts = reversed(text.replace(",", ".").split(":"))
                seconds[index] = sum(float(part) * 60**place for place, part in enumerate(parts))
            except ValueError:
                raise self.error(index, "is not a time. Write times as 14:05:00.") from None
        midnights = np.cumsum(np.diff(self.complete(seconds), prepend=seconds[0]) < -23 * 3600)
        return seconds - seconds[0] + 86400 * midnights
