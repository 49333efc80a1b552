"""Numbers as people and their programs write them."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

import numpy as np

SWITCHES = {
    word: value
    for words, value in (
        ("true on yes wahr vrai verdadero verdadeiro vero waar истина", 1.0),
        ("false off no falsch faux falso onwaar ложь", 0.0),
    )
    for word in words.split()
}
EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # as 1.500
DECIMAL = re.compile(r"[-+]?(\d*|[\d.]+(?=,)|[\d,]+(?=\.))([.,])\d+(e[-+]?\d+)?")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:([.,])(?:\d{2,3}\1)*\d{3})(?!\1)([.,]\d+)?")
PLAIN = re.compile(r"-?\d+[.,]?\d*")
FAR_APART = 50


def tidy(text: str) -> str:
    """With an ordinary minus sign in front, and no currency sign or gaps between digits."""
    if PLAIN.fullmatch(text):
        return text
    text = re.sub(r"[$€£¥]", "", normalize("NFKC", text).lower().replace("−", "-")).strip()
    text = re.sub(r"(?<=\d)[ '’](?=\d{3})", "", text)
    return re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$|^– ?(?=\d)", r"-\1\2", text)


def without_shared_unit(texts: list[str]) -> list[str]:
    """The texts less a unit, such as "21.5 °C", if all their numbers have the same one."""
    unit = None
    for text in texts:
        if found := re.fullmatch(r"[-+]?[\d.,]+ ?((?:[^\d.,]|(?<=m)[23])*)", text):
            if not found[1] or unit not in (None, found[1]):
                return texts
            unit = found[1]
    return [text.removesuffix(unit).strip() for text in texts] if unit else texts


def _mark_shown(text: str) -> str:
    """The decimal mark that this number proves to be in use, if any."""
    if EITHER_WAY.fullmatch(text):
        return ""
    if found := GROUPED.fullmatch(text):
        return ".,"[found[1] == "."]
    return found[2] if (found := DECIMAL.fullmatch(text)) else ""


def decimal_mark(cells: Iterable[object], separator: str) -> str:
    """That of a whole table, if its numbers agree. ";" if only its separator hints at a comma."""
    shown = {_mark_shown(cell.strip()) for cell in cells if isinstance(cell, str)} - {""}
    return shown.pop() if len(shown) == 1 else ";" * (separator == ";")


def has_plain_points(texts: Iterable[object]) -> bool:
    """Whether `float` reads these texts rightly, given that it can read them."""
    pointed = (text for text in texts if isinstance(text, str) and "." in text)
    doubtful = False
    for text in pointed:
        if not (doubtful := bool(EITHER_WAY.fullmatch(text.strip()))):
            break
    return not doubtful


def value_of(text: str) -> float:
    """NaN if it is no number. A lone comma or point marks decimals."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        if found := GROUPED.fullmatch(text):
            return float(text.replace(found[1], "").replace(",", "."))
        return SWITCHES.get(text, np.nan)


def marks_thousands(
    doubtful: Sequence[str], others: Sequence[str], sizes: np.ndarray, table_mark: str
) -> bool | None:
    """Whether numbers like 1.500 are in the thousands. None if nothing settles it.

    Args:
        doubtful: Those numbers, which all have the same mark.
        others: The rest of their column, and `sizes` their values.
    """
    mark, grouped, shown = doubtful[0][-4], False, False
    for text in others:
        if (proved := _mark_shown(text)) == mark:
            return False
        shown |= bool(proved)
        grouped |= bool(proved) and mark in text
    if grouped:
        return True
    sizes = np.abs(sizes[np.isfinite(sizes) & (sizes != 0)])
    if len(sizes):
        # A program that wrote one and a half as 1.500 would have written 900 as 900.000.
        padded = sizes.max() >= 100 and any(text.endswith("0") for text in doubtful)
        small = np.median([abs(value_of(text)) for text in doubtful])
        if padded or np.median(sizes) > FAR_APART * small:
            return None if table_mark == mark else True
    if shown:
        return None
    if table_mark in (".", ","):
        return table_mark != mark
    return False if mark == "." or table_mark == ";" else None
