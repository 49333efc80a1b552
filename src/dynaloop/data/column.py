"""One column of a user's table, read as numbers or as labels."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from unicodedata import normalize

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data import numerals

NO_READING = re.compile(
    r"^\W*$|^\W*(nan|na|n/a|nat|null|none|nil|ol|ovf|over|under|(?<=\\)n|e-?\d+)\W*$|#|bad|err|fail|fault|invalid|"
    r"unavail|unknown|undef|missing|offline|time ?out|timed out|disconn|not conn|"
    r"no ?(data|value|result|sample|signal|good)|(over|under|of) ?(range|flow|load)|shutdown|"
    r"comm\b|scan off|pt created|configure|intf shut|out of serv|stale|uncertain",
    re.I,
)
STRAY_WORDS = 0.05  # of a column; where there are more, they mean something
LARGEST = 1e30


@lru_cache(4096)
def name_and_unit(heading: str) -> tuple[str, str]:
    """The heading "Heater_1 (%)" is ("heater 1", "%"). Letter case and spacing do not count."""
    words = " ".join(heading.casefold().split())
    found = re.fullmatch(r"(.+?) ?[(\[\uff08]([^(\[]*)[)\]\uff09]", words)
    name, unit = (found[1], found[2].strip()) if found else (words, "")
    return normalize("NFKC", name).replace("_", " "), unit


def with_unit(heading: str, unit: str) -> str:
    """The heading, with this unit unless it has its own."""
    unit = unit.strip("()[] ")
    blank = unit != "%" and NO_READING.search(unit)
    return heading if blank or name_and_unit(heading)[1] else f"{heading} ({unit})"


def _label(cell: object) -> str:
    text = normalize("NFC", str(cell)).strip()
    if re.fullmatch(r"-?\d(\.\d+)?E[-+]\d\d", text):  # as a spreadsheet shows it
        text = repr(float(text))
    return re.sub(r"^(-?\d+)\.0*$", r"\1", text)


@dataclass(frozen=True, eq=False)
class Column:
    """Raw cells, with the row numbers that a spreadsheet would show for them.

    Attributes:
        mark: What the rest of the table says about the decimal mark.
    """

    source: str
    heading: str
    cells: np.ndarray
    rows: np.ndarray
    mark: str = ""

    def where(self, index: int) -> str:
        return f"{self.source}, row {self.rows[index]}, column {self.heading!r}"

    def error(self, index: int, problem: str) -> DynaloopError:
        return DynaloopError(f"{self.where(index)}: {str(self.cells[index])!r:.60} {problem}")

    def require(self, present: np.ndarray) -> None:
        for index in np.flatnonzero(~present)[:1]:
            raise self.error(index, "is missing. Fill it in, or delete the row.")

    def distinct(self) -> tuple[np.ndarray, list[object]]:
        """Each row's place in a list of the different cells. A missing one is the empty text."""
        import pandas as pd

        places, cells = pd.factorize(self.cells)
        return places, [*cells, ""]

    def numbers(self, gaps: bool = False) -> np.ndarray:
        """With `gaps`, an empty cell or a logger's word for a failed reading is NaN."""
        values = self._values()
        absent = ~(np.abs(values) <= LARGEST)
        texts = {index: str(self.cells[index]).strip() for index in np.flatnonzero(absent).tolist()}
        known = {text for text in set(texts.values()) if NO_READING.search(text)}
        strays = [index for index, text in texts.items() if text not in known]
        few = gaps and len(strays) <= STRAY_WORDS * len(values)
        for index in strays:
            if abs(values[index]) > LARGEST:
                if not gaps:
                    raise self.error(index, "is too large to be a reading. Correct it.")
            elif not few or re.search(r"\d", texts[index]):
                raise self.error(index, "is not a number. Correct it, or empty the cell.")
        if not gaps:
            self.require(~absent)
        values[absent] = np.nan
        return values

    def _values(self) -> np.ndarray:
        with suppress(TypeError, ValueError):
            values = self.cells.astype(np.float64)
            if self.cells.dtype != object or numerals.has_plain_points(self.cells):
                return values
        places, cells = self.distinct()
        texts = numerals.without_shared_unit([numerals.tidy(str(cell)) for cell in cells])
        values = np.array([numerals.value_of(text) for text in texts])
        either = np.array(
            [
                isinstance(cell, str) and bool(numerals.EITHER_WAY.fullmatch(text))
                for cell, text in zip(cells, texts, strict=True)
            ]
        )
        others = [texts[place] for place in np.flatnonzero(~either)]
        for mark in ".,":
            if marked := [place for place in np.flatnonzero(either) if mark in texts[place]]:
                doubtful = [texts[place] for place in marked]
                thousands = numerals.marks_thousands(doubtful, others, values[~either], self.mark)
                if thousands is None:
                    raise self.error(
                        int(np.argmax(places == marked[0])),
                        f"has a {mark!r} that may mark decimals or thousands. Save the numbers "
                        "with a decimal point and without separators.",
                    )
                if thousands:
                    values[marked] = np.round(1000 * values[marked])
        return values[places]

    def labels(self) -> np.ndarray:
        """Text, in which 3 and 3.0 are the same. An empty cell is the empty text.

        "None" and "NA" are labels like any other. So is "nan", except among numbers.
        """
        places, cells = self.distinct()
        texts = [_label(cell) for cell in cells]
        blank = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "<NA>"}
        if all(numerals.PLAIN.fullmatch(text) for text in set(texts) - {"", "nan", "NaN"} - blank):
            blank |= {"nan", "NaN"}
        return np.array(["" if text in blank else text for text in texts], dtype=object)[places]
