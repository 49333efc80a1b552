"""Claiming a run's folder: a new one, or the one that the same run left unfinished."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dynaloop.agents.checkpoint import differences
from dynaloop.core.errors import DynaloopError
from dynaloop.core.formats import check_format
from dynaloop.core.store import PARTIAL, PathLike, read_text, reading, to_json, write_atomically
from dynaloop.runs.checkpoints import discard_checkpoints
from dynaloop.runs.inputs.code import neighbours
from dynaloop.runs.inputs.record import RECORD, Inputs
from dynaloop.runs.recipe import MAX_RECIPE_BYTES
from dynaloop.runs.store import UNFINISHED

UNFINISHED_FORMAT = 1
_LOCK = ".running"
_NOTES = ("recipe.toml", RECORD, UNFINISHED)

Identity = Mapping[str, Any]


class _Taken(DynaloopError):
    """The folder belongs to another run."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second run out of a folder. The lock ends with the process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (lock := FileLock(folder / _LOCK)).acquire(blocking=False)
    except Timeout as error:
        raise _Taken(f"Another run is using {folder}. Wait, or choose another --out.") from error
    except OSError as error:
        raise DynaloopError(
            f"Cannot write to {error.filename}: {error.strerror}. Choose another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):  # on Windows, while another run is trying it
            (folder / _LOCK).unlink()


def _unfinished_run(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / UNFINISHED).is_file():
        return None
    with reading(path, f"{path} is damaged. Move that folder, or delete it."):
        marker = json.loads(read_text(path, "note", 10 * MAX_RECIPE_BYTES))
        check_format(marker["format"], UNFINISHED_FORMAT, path)
        return dict(marker["run"])


def _holds_work(folder: Path) -> bool:
    notes = {_LOCK, *_NOTES} if (folder / UNFINISHED).exists() else {_LOCK}
    return any(path.name not in notes and not path.match(PARTIAL) for path in folder.glob("*"))


def _changes(folder: Path, identity: Identity, inputs: Inputs | None) -> str:
    if (changed := differences(_unfinished_run(folder) or {}, identity)) or inputs is None:
        return changed
    in_identity = neighbours(identity["recipe"].get("env", ""))
    return inputs.changes(folder, [str(path) for path in in_identity])


def _require_free(folder: Path, identity: Identity | None, inputs: Inputs | None) -> None:
    if not _holds_work(folder):
        return
    if identity is None or _unfinished_run(folder) is None:
        raise _Taken(f"{folder} already holds files. Choose another --out, or move it.")
    if changed := _changes(folder, identity, inputs):
        raise _Taken(
            f"{folder} holds another run, which is unfinished: {changed}. "
            "Undo the change to go on with it, or choose another --out."
        )


def _usual_folders(name: str, identity: Identity | None, inputs: Inputs | None) -> Iterator[Path]:
    """Those that this run left unfinished, then new ones: `runs/NAME`, `runs/NAME-2`..."""
    pattern = re.compile(re.escape(name) + r"(-\d+)?")
    for marker in sorted(Path("runs").glob(f"*/{UNFINISHED}")) if identity else ():
        if pattern.fullmatch((folder := marker.parent).name):
            if not (changed := _changes(folder, identity or {}, inputs)):
                yield folder
            elif _holds_work(folder):
                print(f"Leaving the unfinished {folder} as it is: {changed}.", file=sys.stderr)
    for number in count(1):
        if not (folder := Path("runs", name if number == 1 else f"{name}-{number}")).exists():
            yield folder


def _claim(folder: Path, identity: Identity | None, inputs: Inputs | None) -> ExitStack:
    _require_free(folder, identity, inputs)  # before the lock's file is put among someone else's
    with ExitStack() as claim:
        claim.enter_context(locked(folder))
        _require_free(folder, identity, inputs)
        return claim.pop_all()


@contextmanager
def new_run_folder(
    out: PathLike | None, name: str, identity: Identity | None = None, inputs: Inputs | None = None
) -> Iterator[Path]:
    """Claim `out`, or a folder under `runs/`, before any real step is spent.

    With an `identity`, the folder is marked as unfinished until the block ends without an error,
    and a run with the same identity and unchanged `inputs` gets it again.
    """
    for folder in [Path(out)] if out else _usual_folders(name, identity, inputs):
        made_here = not (out and folder.exists())
        try:
            claim = _claim(folder, identity, inputs)
            break
        except _Taken:
            if out:
                raise
    try:
        with claim:
            for partial in [*folder.glob(PARTIAL), *folder.glob(f"*/{PARTIAL}")]:
                partial.unlink(missing_ok=True)
            marker = to_json({"format": UNFINISHED_FORMAT, "run": identity}, indent=2).encode()
            if identity is not None and not _holds_work(folder):
                write_atomically(folder / UNFINISHED, marker)
            try:
                yield folder
            except BaseException:
                if not _holds_work(folder):
                    for note in _NOTES:
                        (folder / note).unlink(missing_ok=True)
                raise
            (folder / UNFINISHED).unlink(missing_ok=True)
            (folder / RECORD).unlink(missing_ok=True)
            discard_checkpoints(folder)
    finally:
        if made_here:
            with suppress(OSError):  # unless it holds something
                folder.rmdir()
