"""`dynaloop export`, for Python."""

import os
from pathlib import Path

from dynaloop.agents.base import SAVE_NAME, BaseAgent
from dynaloop.api.agents import load
from dynaloop.core.errors import DynaloopError
from dynaloop.core.store import PathLike, write_atomically
from dynaloop.exports.onnx_model import onnx_bytes
from dynaloop.exports.portable import Portable, of_improved
from dynaloop.exports.source_code import LANGUAGES, source_code
from dynaloop.exports.unfinished import exportable
from dynaloop.runs.result import Result
from dynaloop.workflows.logs.sources import opened


def _portable(source: object, baseline: bool) -> Portable:
    if isinstance(source, Path) and (
        (source / SAVE_NAME).is_file() or (source.is_file() and source.suffix != ".json")
    ):
        source = load(source)
    if isinstance(source, Path | Result):
        with opened(source, "policy.json", "improve` or `dynaloop train") as stored:
            return of_improved(stored, baseline)
    if baseline or not isinstance(source, BaseAgent):
        raise DynaloopError(
            "This cannot be exported. Give a dynaloop agent or the result of improve; "
            "only a continuous controller has a baseline."
        )
    from dynaloop.exports.agents import of_agent  # only now is an engine needed

    return of_agent(source)


def export(
    policy: BaseAgent | Result | PathLike,
    file: PathLike,
    *,
    baseline: bool = False,
    force: bool = False,
) -> None:
    """Write a policy as one Python or C99 file, with clamps and test vectors, or as ONNX.

    Args:
        policy: An agent, what `improve` returned, or the folder or file of either.
        file: Ends in .py, .c or .onnx.
        baseline: Export the goal's baseline in place of the improved controller.
        force: Replace the file if it exists, and accept a run that is unfinished.
    """
    path = Path(file)
    if (suffix := path.suffix.lower()) not in (*LANGUAGES, ".onnx"):
        raise DynaloopError(f"{path} does not say its language. End its name in .py, .c or .onnx.")
    if path.exists() and not force:
        raise DynaloopError(f"{path} already exists. Choose another name, or give --force.")
    if isinstance(policy, str | os.PathLike):
        policy = exportable(Path(policy), force)
    portable = _portable(policy, baseline)
    if suffix in LANGUAGES:
        write_atomically(path, source_code(portable, LANGUAGES[suffix], path.stem).encode())
    else:
        write_atomically(path, onnx_bytes(portable))
