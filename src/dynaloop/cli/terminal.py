"""Pages and progress in a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

import rich.box
import rich.progress
import rich.table
from rich.console import Console

from dynaloop.core.contracts import Progress
from dynaloop.outputs.page import Page


def _console(stderr: bool = False) -> Console:
    # Users' names may hold brackets and colons, which must stay text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on stderr, shown only in a terminal."""
    console = _console(stderr=True)
    hidden = not console.is_terminal
    with rich.progress.Progress(
        console=console, transient=True, redirect_stdout=False, disable=hidden
    ) as bar:
        task = bar.add_task("Running", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_page(page: Page) -> None:
    console = _console()
    console.print(page.title, style="bold")
    for section in page.sections:
        if section.plot:
            continue
        console.print(f"\n{section.title}", style="bold")
        if section.text:
            console.print(section.text)
        if section.table:
            table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for index, column in enumerate(section.table.columns):
                table.add_column(column, justify="right" if index else "left", overflow="fold")
            for row in section.table.rows:
                table.add_row(*row)
            console.print(table)
    console.print()
    if page.verdict:
        console.print(f"Verdict: {page.verdict}", style="bold")
    console.print(page.headline, soft_wrap=True)
