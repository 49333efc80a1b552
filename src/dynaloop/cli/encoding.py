"""Printing where the output is not Unicode, as when it is redirected on Windows."""

import codecs
import io
import sys
import unicodedata

_PLAIN = {"−": "-", "–": "-", "’": "'", "×": "x", "±": "+/-", "≤": "<=", "≥": ">=", "→": "->"}


def _spelled(character: str) -> str:
    name = unicodedata.name(character, "")
    if name.startswith("GREEK") and " LETTER " in name:
        return name.rpartition(" LETTER ")[2].lower()
    return _PLAIN.get(character) or ascii(character)[1:-1]


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


def print_any_character() -> None:
    """From now on, a character that the output's encoding lacks is spelled out."""
    codecs.register_error("dynaloop", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="dynaloop")
