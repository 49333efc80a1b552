"""Writing a portable policy as source code. Users' text becomes only string literals."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dynaloop.exports.portable import Portable

LANGUAGES = {".py": "py", ".c": "c"}
EXPORT_FORMAT = 1


def c_text(text: str) -> str:
    """Octal escapes for all but plain characters, which also rules out trigraphs."""
    plain = re.compile(r"[\w %()\[\].,:|+-]", re.ASCII)
    return (
        '"' + "".join(chr(b) if plain.match(chr(b)) else f"\\{b:03o}" for b in text.encode()) + '"'
    )


def _numbers(brackets: str, nan: str, infinity: str) -> Callable[[Any], str]:
    def written(value: Any) -> str:
        text = repr(np.asarray(value).tolist()).translate(str.maketrans("[]", brackets))
        text = text.replace("nan", nan).replace("inf", infinity)
        if len(text) <= 70:
            return text
        lines = textwrap.wrap(text[1:-1], 96, break_long_words=False, break_on_hyphens=False)
        return "\n    ".join([text[0], *lines]) + "\n" + text[-1]

    return written


def _c_declaration(name: str, value: Any) -> str:
    array = np.asarray(value)
    whole = "long" if np.abs(array).max() < 2**31 else "long long"
    kind = "double" if array.dtype.kind == "f" else whole
    return f"static const {kind} {name}{''.join(f'[{size}]' for size in array.shape)}"


def source_code(policy: Portable, language: str, name: str) -> str:
    """`name` becomes the prefix of every name in the C file."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    is_c = language == "c"
    environment.filters["text"] = c_text if is_c else ascii
    environment.filters["numbers"] = (
        _numbers("{}", "NAN", "INFINITY") if is_c else _numbers("[]", "math.nan", "math.inf")
    )
    prefix = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    prefix = prefix if prefix[:1].isalpha() else f"policy_{prefix}".strip("_")
    vectors = {
        "TEST_VALUES": policy.values,
        "TEST_EXPECTED": policy.expected,
        "TEST_TOLERANCES": policy.tolerances,
    }
    if is_c:
        vectors["TEST_ROUNDING"] = np.broadcast_to(policy.rounding, len(policy.gives))
    return environment.get_template(f"{policy.law}.{language}.jinja").render(
        **vars(policy),
        vectors={key: np.asarray(each, float) for key, each in vectors.items()},
        declaration=_c_declaration,
        prefix=prefix,
        P=prefix.upper(),
        format=EXPORT_FORMAT,
    )
