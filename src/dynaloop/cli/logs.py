"""The commands for logs. Each imports what it needs when it runs."""

import csv
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from dynaloop.cli.options import Json, Out

Files = Annotated[list[Path], Parameter(consume_multiple=True)]
PLANT, DECISIONS = Parameter(group="A continuous plant"), Parameter(group="Discrete decisions")
Plant = Annotated[str | None, PLANT]
Decided = Annotated[str | None, DECISIONS]
ROLES = ("inputs", "outputs", "disturbances", "test_inputs", "test_outputs", "state", "next_state")


def _names(text: str) -> list[str]:
    """Separated by commas. A name that holds a comma goes in double quotes."""
    return [*filter(None, map(str.strip, next(csv.reader([text], skipinitialspace=True))))]


def fit(
    *logs: Path,
    inputs: Plant = None,
    outputs: Plant = None,
    disturbances: Plant = None,
    test: Annotated[list[Path] | None, PLANT, Parameter(consume_multiple=True)] = None,
    test_inputs: Plant = None,
    test_outputs: Plant = None,
    warmup: Annotated[int | None, PLANT] = None,
    dt: Annotated[float | None, PLANT] = None,
    sample_time: Annotated[float | None, PLANT] = None,
    open_loop: Annotated[bool, PLANT] = False,
    seed: Annotated[int | None, PLANT] = None,
    state: Decided = None,
    action: Decided = None,
    reward: Decided = None,
    next_state: Decided = None,
    terminated: Decided = None,
    endings: Annotated[Literal["final", "cut"] | None, DECISIONS] = None,
    time: str | None = None,
    episode: str | None = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Check logs, fit a model to them, and write a goal file to start from.

    Args:
        logs: CSV, TSV or Excel files.
        inputs: The columns that a controller may set, separated by commas.
        outputs: The columns that respond to them.
        disturbances: Measured columns that act on the plant but cannot be set.
        test: Logs that score the model and never influence it.
        test_inputs: The inputs' names in the test logs, if they differ.
        test_outputs: The outputs' names in the test logs, if they differ.
        warmup: Steps of each episode whose readings start the simulation. Default: 20.
        dt: Seconds between rows, in place of a time column.
        sample_time: Seconds per step of the model and the controller. Default: the log's.
        open_loop: No controller set the inputs, whatever the data suggests.
        seed: For the nonlinear models. Default: 0.
        state: The columns that make up the state, separated by commas.
        action: The column of decisions.
        reward: The column of rewards. Without one, state them in the goal.
        next_state: Default: the state on the episode's next row.
        terminated: A column that is 1 or true where an episode really ended.
        endings: Whether each episode's last row was its end, or logging was cut there.
        time: The time column, if its name does not give it away.
        episode: The column that tells runs apart.
    """
    values = dict(locals())
    from dynaloop.cli.execute import execute
    from dynaloop.workflows.logs.recipes import fit_recipe

    del values["out"], values["as_json"]
    values |= {role: _names(values[role]) for role in ROLES if values[role] is not None}
    execute(fit_recipe(**values), "fit", out, as_json)


def improve(
    model: Path,
    goal: Path,
    /,
    *,
    anyway: bool = False,
    seed: int = 0,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Improve a controller or policy in a fitted model.

    Args:
        model: The folder that `fit` wrote.
        goal: A goal file. Start from goal.toml in that folder.
        anyway: Go on with a model that is not fit to plan on.
        seed: For the imagined noise and the search.
    """
    from dynaloop.cli.execute import execute
    from dynaloop.workflows.logs.recipes import improve_recipe

    execute(
        improve_recipe(model=model, goal=goal, anyway=anyway, seed=seed), "improve", out, as_json
    )


def verdict(
    policy: Path, /, *, old: Files, new: Files, out: Out = None, as_json: Json = False
) -> None:
    """Judge logs of real trials of the old and the new controller.

    Args:
        policy: The folder that `improve` wrote.
        old: Logs of the baseline. Each file or episode is one trial.
        new: Logs of the improved controller.
    """
    from dynaloop.cli.execute import execute
    from dynaloop.workflows.logs.recipes import verdict_recipe

    execute(verdict_recipe(policy=policy, old=old, new=new), "verdict", out, as_json)


def export(policy: Path, file: Path, /, *, baseline: bool = False, force: bool = False) -> None:
    """Write a controller or a trained policy as one Python or C99 file with no dependencies.

    An agent can also be written as ONNX.

    Args:
        policy: The folder that `improve` or `train` wrote, or a saved agent.
        file: Where to write. It ends in .py, .c or .onnx.
        baseline: Export the goal's baseline controller, to run its trials the same way.
        force: Replace the file if it exists, and accept a run that is unfinished.
    """
    from dynaloop.api.export import export as write

    write(policy, file, baseline=baseline, force=force)
    usage = "Its first lines say how to call it, and how to run its test vectors."
    if file.suffix.lower() == ".onnx":
        usage = 'It takes a batch as "observation", and gives one as "action".'
    print(f"Wrote {file}. {usage}")
