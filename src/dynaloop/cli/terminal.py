"""Pages in a terminal."""

import rich.box
import rich.table
from rich.console import Console

from dynaloop.report.page import Page


def print_page(page: Page) -> None:
    # Users' names may hold brackets and colons, which must stay text.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(page.title, style="bold")
    for caution in page.cautions:
        console.print(f"\n{caution}", style="bold yellow", soft_wrap=True)
    for section in page.sections:
        if section.plot or section.video:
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
