"""Running cells on a Dask cluster, whose workers need not share a disk with the client.

Each Dask thread hands its cells to a `Worker` process, as a local sweep does. So threads are
limited in the same way, and a cell that crashes takes no other with it.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import invalidate_caches
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from threading import get_ident
from typing import Any, NamedTuple

from dynaloop.core.errors import DynaloopError
from dynaloop.core.extras import import_extra
from dynaloop.runs.inputs.record import RECORD, Inputs
from dynaloop.runs.store import write_files
from dynaloop.runs.studies.cells import Cell
from dynaloop.runs.studies.inputs import Mirror, contents_of, mirrored
from dynaloop.runs.studies.running import Outcomes, files_of
from dynaloop.runs.workers import Failure, Worker, caught
from dynaloop.worlds.naming import adopt_definitions

SECONDS_TO_CONNECT = 10


class _Workspace:
    """One sweep on one Dask thread: a process, and a copy of the client's files."""

    def __init__(self, token: str) -> None:
        self.token, self.worker, self.disk = token, Worker(), TemporaryDirectory(prefix="dynaloop-")

    def close(self) -> None:
        self.worker.close()
        self.disk.cleanup()


_workspaces: dict[int, _Workspace] = {}


class _Payload(NamedTuple):
    """What the cells of one world need from the client, whose paths are only text here."""

    contents: dict[str, bytes]
    definitions: bytes
    roots: list[str]


def _run_in_copy(recipe: Any, client_folder: str, root: Path, sent: _Payload) -> dict[str, bytes]:
    mirror = Mirror(root, client_folder)
    (here := mirrored(client_folder, root)).mkdir(parents=True, exist_ok=True)
    os.chdir(here)
    sys.path[:] = dict.fromkeys([*(str(mirrored(each, root)) for each in sent.roots), *sys.path])
    invalidate_caches()
    adopt_definitions(sent.definitions)
    recipe = mirror.relocated(recipe)
    with TemporaryDirectory(dir=root) as scratch:
        with Inputs(recipe).recorded(Path(scratch)) as watch:
            files = files_of(recipe, Path(scratch))
        # The client has the inputs themselves, and writes the record's first line.
        files[RECORD] = b"".join(watch.record.read_bytes().partition(b"\n")[1:])
    return {name: mirror.restored(name, content) for name, content in files.items()}


def _on_worker(described: str, payload: _Payload) -> dict[str, bytes] | Failure:
    token, recipe, client_folder, seconds = json.loads(described)
    workspace = _workspaces.get(get_ident())
    if (
        workspace is None or workspace.token != token
    ):  # an earlier sweep's code may since have changed
        if workspace:
            workspace.close()
        workspace = _workspaces[get_ident()] = _Workspace(token)
    root = Path(workspace.disk.name).resolve()
    for path, content in payload.contents.items():
        if not (copy := mirrored(path, root)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    job = recipe, client_folder, root, payload._replace(contents={})
    return caught(workspace.worker.call, _run_in_copy, *job, seconds=seconds)


def _leave(token: str) -> None:
    for thread, workspace in list(_workspaces.items()):
        if workspace.token == token:
            _workspaces.pop(thread).close()


def _connect(distributed: Any, address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DynaloopError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from error
    if not client.nthreads():
        print(f"Waiting for a worker. Start one with: dask worker {address}", file=sys.stderr)
    return client


def run_on_cluster(
    cells: Sequence[Cell], sweep: Path, address: str, seconds: float | None
) -> Outcomes:
    """Each cell as it ends. Dask gives the cells of a lost worker to the others."""
    distributed, token = import_extra("distributed", "dask", "A cluster"), token_hex(8)
    with _connect(distributed, address) as client:
        # A task, unlike scattered data, is made again if the worker that held it is lost.
        sent = {}
        for each in {cell.variant.sources for cell in cells}:
            parts = contents_of(each.inputs), each.definitions, each.inputs.roots
            sent[each] = client.submit(partial(_Payload, *parts), pure=False)
        described = [json.dumps([token, cell.recipe, os.getcwd(), seconds]) for cell in cells]
        files = [sent[cell.variant.sources] for cell in cells]
        waiting = dict(zip(client.map(_on_worker, described, files), cells, strict=True))
        try:
            for future in distributed.as_completed(waiting, loop=client.loop):
                cell, outcome = waiting.pop(future), caught(future.result)
                if future.cancelled():
                    raise DynaloopError(
                        f"The scheduler at {address} was lost. Start it again, then repeat this "
                        "command: finished cells are kept."
                    )
                if not isinstance(outcome, Failure):
                    outcome[RECORD] = cell.variant.sources.inputs.first_line() + outcome[RECORD]
                    outcome = caught(write_files, outcome, sweep / cell.folder)
                future.release()
                yield cell, outcome
        finally:
            with suppress(Exception):  # the cluster may be gone
                if client.status == "running":
                    client.cancel(list(waiting))
                    client.run(_leave, token, on_error="ignore")
