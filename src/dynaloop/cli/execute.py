"""What every command that gives a result does: run, keep, show."""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from dynaloop.api.running import run_in_folder, summary_json
from dynaloop.cli.terminal import print_page
from dynaloop.core.settings import Settings
from dynaloop.report.drawing import drawing_ahead, write_report
from dynaloop.report.page import page_for
from dynaloop.runs.result import Result


def show(result: Result, folder: Path, as_json: bool, out: Path | None) -> None:
    if as_json:
        print(summary_json(result, folder), flush=True)
    if result.stopped:
        return
    if not as_json:
        try:
            print_page(page_for(result))
        finally:  # also if the output is a pipe that has been closed
            report = write_report(result, folder)
        print(f"\nReport: {report}")
    elif out:
        write_report(result, folder)


def execute(recipe: Settings, name: str, out: Path | None, as_json: bool) -> None:
    stdout = sys.stdout  # is kept for the result, since a user's environment may print
    with (
        drawing_ahead() if out or not as_json else nullcontext(),
        redirect_stdout(sys.stderr),
        run_in_folder(recipe, name, out, announce=not as_json) as (result, folder),
        redirect_stdout(stdout),
    ):
        show(result, folder, as_json, out)
