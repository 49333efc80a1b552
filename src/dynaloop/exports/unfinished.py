"""A run that crashed or was stopped leaves an agent too, which is exported only on request."""

import sys
from pathlib import Path

from dynaloop.agents.base import SAVE_NAME
from dynaloop.core.errors import DynaloopError
from dynaloop.runs.store import UNFINISHED


def exportable(source: Path, force: bool) -> Path:
    """What to export, given a run's folder or a file in it."""
    folders = [source] if source.is_dir() else list(source.parents[:2]) * source.exists()
    run = next((folder for folder in folders if (folder / UNFINISHED).is_file()), None)
    if run is None:
        return source
    note = f"The run in {run} is unfinished, so its policy may have learned little."
    if not force:
        raise DynaloopError(
            f"{note} Go on with `dynaloop run {run}`, or give --force (force=True in Python) "
            "to export it as it is."
        )
    print(note, file=sys.stderr)
    if source == run and not (run / SAVE_NAME).is_file():  # it was killed
        return min(run.glob("checkpoint-*/learning-*.safetensors"), default=run)
    return source
