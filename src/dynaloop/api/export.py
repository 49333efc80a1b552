"""Writing a portable policy as source code. Users' text becomes only string literals."""

import os
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dynaloop.agents.base import SAVE_NAME
from dynaloop.api.agents import load
from dynaloop.core.errors import DynaloopError
from dynaloop.core.store import PathLike, write_atomically
from dynaloop.exports import portable
from dynaloop.exports.unfinished import exportable
from dynaloop.runs.result import Result
from dynaloop.workflows.logs.sources import opened

LANGUAGES = {".py": "py", ".c": "c"}
EXPORT_FORMAT = 1


def c_text(text: str) -> str:
    """Octal escapes for all but plain characters, which also rules out trigraphs."""
    plain = re.compile(r"[\w %()\[\].,:|+-]", re.ASCII)
    return (
        '"' + "".join(chr(b) if plain.match(chr(b)) else f"\\{b:03o}" for b in text.encode()) + '"'
    )


def _literal(value: Any, brackets: str, special: dict[str, str]) -> str:
    if isinstance(value, list):
        return (
            brackets[0]
            + ", ".join(_literal(each, brackets, special) for each in value)
            + brackets[1]
        )
    return special.get(repr(value), repr(value))


def _numbers(brackets: str, nan: str, infinity: str) -> Callable[[Any], str]:
    special = {"nan": nan, "inf": infinity, "-inf": f"-{infinity}"}

    def written(value: Any) -> str:
        text = _literal(np.asarray(value).tolist(), brackets, special)
        if len(text) <= 70:
            return text
        lines = textwrap.wrap(text[1:-1], 96, break_long_words=False, break_on_hyphens=False)
        return "\n    ".join([text[0], *lines]) + "\n" + text[-1]

    return written


def _c_declaration(name: str, value: Any) -> str:
    array = np.asarray(value)
    kind = (
        "double"
        if array.dtype.kind == "f"
        else "long"
        if np.abs(array).max() < 2**31
        else "long long"
    )
    return f"static const {kind} {name}{''.join(f'[{size}]' for size in array.shape)}"


def source_code(policy: portable.Portable, language: str, name: str) -> str:
    """`name` becomes the prefix of the C file's public names."""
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
    return environment.get_template(f"{policy.law}.{language}.jinja").render(
        **vars(policy),
        vectors={key: np.asarray(each, float) for key, each in vectors.items()},
        declaration=_c_declaration,
        prefix=prefix,
        format=EXPORT_FORMAT,
    )


def _portable(source: Any, baseline: bool) -> portable.Portable:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if (path / SAVE_NAME).is_file() or (path.is_file() and path.suffix != ".json"):
            source = load(path)
    if hasattr(source, "predict") or not isinstance(source, str | os.PathLike | Result):
        if baseline or not hasattr(source, "to_bytes") or not hasattr(source, "predict"):
            raise DynaloopError(
                "This cannot be exported. Give a dynaloop agent or the result of improve; "
                "only a continuous controller has a baseline."
            )
        with source.conventions.given_world_units():
            if hasattr(source, "greedy_policy"):
                return portable.of_tabular(source)
            from dynaloop.exports.neural import of_neural

            return of_neural(source)
    with opened(source, "policy.json", "improve` or `dynaloop train") as stored:
        if stored["kind"] == "continuous":
            return portable.of_controller(
                stored["summary"]["baseline"]["controller"] if baseline else stored["controller"]
            )
        if baseline:
            raise DynaloopError(
                "A discrete log's baseline is the practice that it logged. Leave out --baseline."
            )
        return portable.of_decisions(stored["shares"], stored["replacements"])


def export(policy: Any, file: PathLike, *, baseline: bool = False, force: bool = False) -> None:
    """Write a policy as one Python or C99 file, with clamps and test vectors.

    Args:
        policy: An agent, what `improve` returned, or the folder or file of either.
        file: Ends in .py or .c.
        baseline: Export the goal's baseline in place of the improved controller.
        force: Replace the file if it exists, and accept a run that is unfinished.
    """
    path = Path(file)
    if path.suffix.lower() not in LANGUAGES:
        raise DynaloopError(f"{path} does not say its language. End its name in .py or .c.")
    if path.exists() and not force:
        raise DynaloopError(f"{path} already exists. Choose another name, or give --force.")
    if isinstance(policy, str | os.PathLike):
        policy = exportable(Path(policy), force)
    code = source_code(_portable(policy, baseline), LANGUAGES[path.suffix.lower()], path.stem)
    write_atomically(path, code.encode())
