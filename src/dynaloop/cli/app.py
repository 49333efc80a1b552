"""The commands. Each imports what it needs when it runs, which keeps `--help` quick."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated, Any

from cyclopts import App, Parameter

from dynaloop.cli import logs, studies
from dynaloop.cli.encoding import print_any_character
from dynaloop.cli.options import Json, Out, Overrides
from dynaloop.core.errors import DynaloopError

app = App(
    name="dynaloop",
    help="Learn a model, improve a policy in it, and measure whether that helped.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)


@app.command
def train(
    env: str,
    /,
    *,
    agent: str = "dyna",
    steps: int | None = None,
    action_repeat: int | None = None,
    wrap: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    seeds: int = 1,
    seed: int = 0,
    baseline: str | None = None,
    tensorboard: bool = False,
    video: bool = False,
    overrides: Overrides = (),
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Train an agent, then measure it against a baseline.

    Args:
        env: A Gymnasium id, a maze in a text file, package.module:Class or file.py:Class.
        agent: dyna (recommended), which is tabular-dyna or neural-dyna; dyna-q, dyna-q-plus,
            q-learning, sweeping, rtdp or mcts.
        steps: Real steps for each seed. The default depends on the agent.
        action_repeat: Hold each action for so many steps of ENV. They count as one real step.
        wrap: A wrapper for ENV, as package.module:Wrapper or file.py:Wrapper. Repeat for more.
        seeds: How many independent runs.
        seed: The first run's seed.
        baseline: Your policy to beat, as file.py:policy. A neural agent also starts from it.
            Default: random or constant actions.
        tensorboard: Log for TensorBoard, in the run's folder.
        video: Put the policy's first measured episode in the report.
    """
    from dynaloop.api.running import name_for_env
    from dynaloop.cli.execute import execute
    from dynaloop.runs.recipe import build_recipe, parse_overrides

    values = {"kind": "train", "env": env, "agent": agent, "seeds": seeds, "seed": seed}
    options: dict[str, Any] = {
        "steps": steps,
        "baseline": baseline,
        "tensorboard": tensorboard or None,
    }
    options |= {"action_repeat": action_repeat, "wrap": wrap, "video": video or None}
    recipe = build_recipe(values | options, parse_overrides(overrides))
    execute(recipe, name_for_env(env), out, as_json)


@app.command
def run(
    recipe: str, /, *, overrides: Overrides = (), out: Out = None, as_json: Json = False
) -> None:
    """Run a preset or a TOML recipe.

    Args:
        recipe: A preset's name (see `dynaloop presets`), a recipe file, or an earlier run's folder.
    """
    from dynaloop.api.running import if_unfinished
    from dynaloop.cli.execute import execute
    from dynaloop.runs.recipe import load_recipe, parse_overrides

    out = out or if_unfinished(recipe)
    execute(load_recipe(recipe, parse_overrides(overrides)), Path(recipe).stem, out, as_json)


@app.command
def presets() -> None:
    """List the presets that `dynaloop run` knows."""
    from dynaloop.runs.recipe import PRESETS, preset_names

    for name in preset_names():
        first_line = (PRESETS / f"{name}.toml").read_text("utf-8").partition("\n")[0]
        print(f"{name:22} {first_line.lstrip('# ')}")


@app.command
def report(folder: Path, /) -> None:
    """Draw the HTML report of a run folder.

    Args:
        folder: The folder that a run wrote.
    """
    from dynaloop.report.drawing import write_report
    from dynaloop.runs.store import read_run

    print(f"Report: {write_report(read_run(folder), folder)}")


@app.command
def lab(*, port: int = 8765, no_browser: bool = False) -> None:
    """Open the browser lab, which shows the real world beside the imagined one.

    Args:
        port: The port on 127.0.0.1, or 0 for any free one.
        no_browser: Only print the address.
    """
    import webbrowser

    from dynaloop.lab.server import LOOPBACK, listen, serve

    with listen(port) as listener, suppress(KeyboardInterrupt):
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        print(f"The lab is at {url} (Ctrl-C stops it)", flush=True)
        if not no_browser:  # some browsers do not return until they are closed
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        serve(listener)


for _command in (studies.sweep, studies.compare, logs.fit, logs.improve, logs.export, logs.verdict):
    app.command(_command)


def main() -> None:
    # Imports make many objects and little garbage, and at exit nothing is worth collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PJRT_NPROC", "1")  # JAX then rounds as it does in a worker
    print_any_character()
    try:
        app(sys.argv[1:])
    except DynaloopError as error:
        sys.exit(f"Error: {error}")
