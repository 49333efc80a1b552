"""Run folders: everything needed to read a result again, and to reproduce it."""

import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from dynaloop.core.errors import DynaloopError
from dynaloop.core.formats import check_format
from dynaloop.core.store import from_json, read_text, reading, tagged, to_json, write_atomically
from dynaloop.runs.recipe import RECIPE_FORMAT
from dynaloop.runs.result import Result
from dynaloop.runs.run import RESULT_FORMAT, library_version

LIBRARIES = ("dynaloop", "gymnasium", "jax", "numba", "numpy", "scipy")
MAX_RESULT_BYTES = 2**30
FINISHED, UNFINISHED = "result.json", "unfinished.json"


def recipe_text(result: Result) -> str:
    """The TOML that reproduces a result."""
    recipe = {"format": RECIPE_FORMAT, "kind": result.summary["kind"], **result.summary["recipe"]}
    return tomli_w.dumps(recipe, multiline_strings=True)


def summary_text(summary: Mapping[str, Any]) -> str:
    """Settings may be infinite or NaN, and a sweep's rows hold settings."""
    settings = {key: tagged(summary[key]) for key in ("recipe", "rows") if key in summary}
    return to_json({**summary, **settings}, indent=2)


def run_files(result: Result) -> dict[str, bytes]:
    """The files of a run folder by name, apart from the report."""
    versions = {name: library_version(name) for name in LIBRARIES if name in sys.modules}
    texts = {
        "recipe.toml": recipe_text(result),
        "versions.json": to_json({"python": platform.python_version(), **versions}, indent=2),
        "details.json": to_json(result.details),
        FINISHED: summary_text(result.summary),
    }
    return result.files | {name: text.encode() for name, text in texts.items()}


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    """The result goes last, so a folder that has it is whole."""
    for name in sorted(files, key=FINISHED.__eq__):
        write_atomically(folder / name, files[name])


def stored_file(folder: Path, name: str) -> Path:
    """A file of a run folder, which a run that was killed has not written yet."""
    if (folder / UNFINISHED).exists() and not (folder / name).exists():
        raise DynaloopError(f"The run in {folder} has not finished. Go on: dynaloop run {folder}")
    return folder / name


def read_run(folder: Path) -> Result:
    """The summary and details that a run folder holds."""
    with reading(folder, f"The result in {folder} is damaged. Run its recipe again."):
        summary, details = (
            from_json(read_text(stored_file(folder, name), "result", MAX_RESULT_BYTES))
            for name in (FINISHED, "details.json")
        )
        check_format(summary["format"], RESULT_FORMAT, folder)
    return Result(summary, details)
