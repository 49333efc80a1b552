"""Run folders: everything needed to read a result again, and to reproduce it."""

import json
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

import tomli_w

from dynaloop.core.errors import DynaloopError
from dynaloop.core.store import read_text, to_json
from dynaloop.experiments.recipe import RECIPE_FORMAT
from dynaloop.experiments.result import Result
from dynaloop.experiments.run import RESULT_FORMAT

LIBRARIES = ("dynaloop", "gymnasium", "jax", "numba", "numpy", "scipy")
MAX_RESULT_BYTES = 2**30


def recipe_text(result: Result) -> str:
    """The TOML that reproduces a result."""
    recipe = {"format": RECIPE_FORMAT, "kind": result.summary["kind"], **result.summary["recipe"]}
    return tomli_w.dumps(recipe, multiline_strings=True)


def run_files(result: Result) -> dict[str, bytes]:
    """The files of a run folder by name, apart from the report."""
    versions = {name: version(name) for name in LIBRARIES if name in sys.modules}
    texts = {
        "recipe.toml": recipe_text(result),
        "versions.json": to_json({"python": platform.python_version(), **versions}, indent=2),
        "details.json": to_json(result.details),
        "result.json": to_json(result.summary, indent=2),
    }
    return result.files | {name: text.encode() for name, text in texts.items()}


def read_run(folder: Path) -> Result:
    """The summary and details that a run folder holds."""
    try:
        summary, details = (
            json.loads(read_text(folder / name, "result", MAX_RESULT_BYTES))
            for name in ("result.json", "details.json")
        )
        newer = summary["format"] > RESULT_FORMAT
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise DynaloopError(f"The result in {folder} is damaged. Run its recipe again.") from error
    if newer:
        raise DynaloopError(f"{folder} was written by a newer dynaloop. Upgrade to open it.")
    return Result(summary, details)


def _first_free_folder(name: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


@contextmanager
def new_run_folder(out: Path | None, name: str) -> Iterator[Path]:
    """Claim a folder before any real step is spent: `out`, or else `runs/NAME`, `runs/NAME-2`..."""
    made_here = out is None or not out.exists()
    try:
        folder = out or _first_free_folder(name)
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise DynaloopError(f"{folder} already holds files. Choose another --out, or move it.")
        claim = folder / ".running"  # proves that we can write, and keeps a second run out
        claim.touch(exist_ok=False)
    except OSError as error:
        raise DynaloopError(
            f"Cannot write to {error.filename}: {error.strerror}. Choose another --out."
        ) from error
    try:
        yield folder
    finally:
        claim.unlink(missing_ok=True)
        if made_here and not any(folder.iterdir()):
            folder.rmdir()
