"""A progress bar on stderr, shown only in a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dynaloop.core.protocols import Progress, no_progress

_relabel: list[Callable[[str], None]] = []  # of the bars now shown


def note_compiling() -> None:
    """Say why the bar stands still, until the next progress."""
    for relabel in _relabel:
        relabel("Compiling (first run only)")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    import rich.console

    console = rich.console.Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield no_progress
        return
    import rich.progress

    with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Running", total=None)
        _relabel.append(relabel := lambda text: bar.update(task, description=text))
        try:
            yield lambda done, total: bar.update(
                task, completed=done, total=total, description="Running"
            )
        finally:
            _relabel.remove(relabel)
