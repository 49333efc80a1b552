"""Rows as a CSV file in which text stays text."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value


def csv_file(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """All text is quoted, so that it holds together where the usual separator is a semicolon."""
    text = io.StringIO()
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, line) for line in lines)
    return text.getvalue().encode("utf-8-sig")
