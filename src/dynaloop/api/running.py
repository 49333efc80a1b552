"""Running a recipe into a folder: what `dynaloop train` and `dynaloop run` do, for Python."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dynaloop.agents.learning import CUT_EPISODE
from dynaloop.api.notebook import Summary
from dynaloop.core.errors import DynaloopError
from dynaloop.core.progress import progress_bar
from dynaloop.core.settings import Settings
from dynaloop.core.store import PathLike, from_json, write_atomically
from dynaloop.report.drawing import REPORT, write_report
from dynaloop.runs.checkpoints import checkpoint_folders, identity_of, run_resumably
from dynaloop.runs.folders import new_run_folder
from dynaloop.runs.inputs.record import Inputs
from dynaloop.runs.recipe import build_recipe, code_names, load_recipe
from dynaloop.runs.result import Result
from dynaloop.runs.run import with_recipe
from dynaloop.runs.store import UNFINISHED, recipe_text, run_files, summary_text, write_files
from dynaloop.worlds.naming import name_of, restoring_sys_path


def name_for_env(env: str) -> str:
    return re.sub(r"[^\w.-]+", "-", Path(env).name).strip(".-") or "train"


def if_unfinished(source: PathLike) -> Path | None:
    """A recipe's source, if that is the folder of an unfinished run, which then goes on there."""
    return Path(source) if Path(source, UNFINISHED).is_file() else None


@contextmanager
def run_in_folder(
    recipe: Settings, name: str, out: PathLike | None, announce: bool = False
) -> Iterator[tuple[Result, Path]]:
    """Run, or go on running, and store the result. Its checkpoints stay until the block ends."""
    inputs = Inputs(recipe.model_dump(mode="json") | code_names(dict(recipe)))
    world = Inputs(
        recipe.model_dump(mode="json", include={"env", "env_args", "wrap"}, exclude_none=True)
    )
    with new_run_folder(out, name, identity_of(recipe), inputs) as folder:
        if checkpoint_folders(folder):
            print(f"Going on from the checkpoint in {folder}", file=sys.stderr)
        elif announce and out is None:  # where to look meanwhile, or after a kill
            print(f"Running in {folder}", file=sys.stderr)
        with suppress(OSError):  # on Windows, while it is being read
            (folder / REPORT).unlink()
        text = recipe_text(with_recipe(Result({}), recipe))
        write_atomically(folder / "recipe.toml", text.encode())
        try:
            with inputs.recorded(folder) as watch, progress_bar() as progress:
                result = run_resumably(recipe, folder, progress)
            if version := world.version(watch.outputs):
                result.summary["env_version"] = version
            write_files(run_files(result), folder)
            if result.summary.get("episodes_cut_by_resuming"):
                print(CUT_EPISODE, file=sys.stderr)
            yield result, folder
            if result.stopped:
                print(f"Stopped early. What was learned is kept in {folder}", file=sys.stderr)
                raise result.stopped
        except BaseException:
            if checkpoint_folders(folder):
                print(f"Run the same again to go on from {folder}", file=sys.stderr)
            raise


def summary_json(result: Result, folder: Path) -> str:
    """What `--json` prints."""
    return summary_text({**result.summary, "folder": str(folder)})


def reported(result: Result, folder: Path) -> dict[str, Any]:
    """Draws the report, and gives what the Python functions return."""
    if not result.stopped:
        write_report(result, folder)
    return Summary(from_json(summary_json(result, folder)))


def _summary(recipe: Settings, name: str, out: PathLike | None) -> dict[str, Any]:
    with run_in_folder(recipe, name, out) as (result, folder):
        return reported(result, folder)


@restoring_sys_path()
def run(
    recipe: PathLike | Mapping[str, Any], out: PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """`dynaloop run`, for a preset, a file, a folder or a dict. Gives what `--json` prints."""
    if isinstance(recipe, Mapping):
        return _summary(build_recipe(recipe, settings), "run", out)
    return _summary(load_recipe(recipe, settings), Path(recipe).stem, out or if_unfinished(recipe))


@restoring_sys_path()
def train(
    env: str | Callable[..., Any], out: PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """`dynaloop train`, with its options and settings as keywords. Gives what `--json` prints."""
    if not isinstance(env := name_of(env), str):
        raise DynaloopError(
            f"train() makes an environment for each seed, so it needs a name, a class or a "
            f"function, not {env!r:.80}. "
            "For an environment that you have made, use Dyna(env).learn(steps, checkpoint=path)."
        )
    return _summary(build_recipe({"kind": "train", "env": env}, settings), name_for_env(env), out)
