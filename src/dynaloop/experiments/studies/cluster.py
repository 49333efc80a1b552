"""Running cells on a Dask cluster, whose workers need not share a disk with the client.

Each Dask thread hands its cells to a `Worker` process, as a local sweep does. So threads are
limited in the same way, and a cell that crashes takes no other with it.
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from threading import get_ident
from typing import Any

from dynaloop.core.errors import DynaloopError
from dynaloop.core.extras import import_extra
from dynaloop.experiments.studies.cells import Cell
from dynaloop.experiments.studies.inputs import Input, mirrored, relocated
from dynaloop.experiments.studies.running import Failure, Outcomes, caught, files_of, store
from dynaloop.experiments.workers import Crashed, Worker

SECONDS_TO_CONNECT = 10


class _Visit:
    """One sweep on one Dask thread: a process, and a copy of the client's files."""

    def __init__(self, token: str) -> None:
        self.token, self.worker, self.disk = token, Worker(), TemporaryDirectory(prefix="dynaloop-")

    def close(self) -> None:
        self.worker.close()
        self.disk.cleanup()


_visits: dict[int, _Visit] = {}


def _run_in_copy(job: tuple[dict[str, Any], str, Path]) -> dict[str, bytes] | Failure:
    recipe, client_folder, root = job

    def run() -> dict[str, bytes]:
        (here := mirrored(client_folder, root)).mkdir(parents=True, exist_ok=True)
        os.chdir(here)
        with TemporaryDirectory(dir=root) as scratch:
            files = files_of(relocated(recipe, root), Path(scratch))
        # Results name the client's paths, wherever they were computed.
        texts = (name for name in files if name.endswith((".json", ".toml")))
        return files | {name: files[name].replace(os.fsencode(root), b"") for name in texts}

    return caught(run)


def _on_worker(described: str, contents: Mapping[str, bytes]) -> dict[str, bytes] | Failure:
    token, recipe, client_folder = json.loads(described)
    visit = _visits.get(get_ident())
    if visit is None or visit.token != token:  # an earlier sweep's code may since have changed
        if visit:
            visit.close()
        visit = _visits[get_ident()] = _Visit(token)
    root = Path(visit.disk.name).resolve()
    for path, content in contents.items():
        if not (copy := mirrored(path, root)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    try:
        return visit.worker.call(_run_in_copy, (recipe, client_folder, root))
    except Crashed as crash:
        return Failure(str(crash))


def _leave(token: str) -> None:
    for thread, visit in list(_visits.items()):
        if visit.token == token:
            _visits.pop(thread).close()


def _contents(inputs: Sequence[Input]) -> dict[str, bytes]:
    contents = {each.path: Path(each.path).read_bytes() for each in inputs}
    for each in inputs:
        each.require_unchanged()
    return contents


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


def run_on_cluster(cells: Sequence[Cell], sweep: Path, address: str) -> Outcomes:
    """Each cell as it ends. Dask gives the cells of a lost worker to the others."""
    distributed, token = import_extra("distributed", "dask", "A cluster"), token_hex(8)
    with _connect(distributed, address) as client:
        # A task, unlike scattered data, is made again if the worker that held it is lost.
        sent = {
            inputs: client.submit(partial(dict, _contents(inputs)), pure=False)
            for inputs in {cell.variant.inputs for cell in cells}
        }
        described = [json.dumps([token, cell.recipe, os.getcwd()]) for cell in cells]
        files = [sent[cell.variant.inputs] for cell in cells]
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
                    outcome = caught(partial(store, outcome, sweep / cell.folder))
                future.release()
                yield cell, outcome
        finally:
            with suppress(Exception):  # the cluster may be gone
                if client.status == "running":
                    client.cancel(list(waiting))
                    client.run(_leave, token, on_error="ignore")
