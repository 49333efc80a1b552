"""What every command that gives a result does: run, keep, show."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from dynaloop.cli.terminal import print_page, progress_bar
from dynaloop.core.settings import Settings
from dynaloop.core.store import to_json, write_atomically
from dynaloop.experiments.result import Result
from dynaloop.experiments.run import run_recipe
from dynaloop.experiments.store import new_run_folder, run_files
from dynaloop.outputs.page import page_for


def write_report(result: Result, folder: Path) -> Path:
    from dynaloop.outputs.report import report_html  # Matplotlib is slow to import

    write_atomically(folder / "report.html", report_html(result))
    return folder / "report.html"


def execute(recipe: Settings, name: str, out: Path | None, as_json: bool) -> None:
    with new_run_folder(out, name) as folder:
        # A user's environment may print, and stdout is kept for the result.
        with redirect_stdout(sys.stderr), progress_bar() as progress:
            result = run_recipe(recipe, progress)
        for filename, content in run_files(result).items():
            write_atomically(folder / filename, content)
    if as_json:
        print(to_json({**result.summary, "folder": str(folder)}, indent=2), flush=True)
    if result.stopped:
        print(f"Stopped early. What was learned is kept in {folder}", file=sys.stderr)
        raise result.stopped
    if not as_json:
        print_page(page_for(result))
        print(f"\nReport: {write_report(result, folder)}")
    elif out:
        write_report(result, folder)
