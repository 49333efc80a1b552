"""Writing a run's report. Matplotlib is slow to start, so a spare core may start it meanwhile."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import Any

from dynaloop.core.store import write_atomically
from dynaloop.runs.parallel import usable_cores
from dynaloop.runs.result import Result
from dynaloop.runs.workers import Failure, Worker

REPORT = "report.html"

_ready: list[tuple[Worker, Thread]] = []


def html_of(result: Result) -> bytes:
    from dynaloop.report.html import report_html

    return report_html(result)


def _warm_up(_: None) -> None:
    from dynaloop.report.html import plot_image
    from dynaloop.report.page import Plot

    def draw(figure: Any) -> None:
        figure.subplots().plot([0, 1])

    plot_image(Plot(draw))


@contextmanager
def drawing_ahead() -> Iterator[None]:
    """Prepares for a `write_report` inside the block."""
    if usable_cores() < 2 or "matplotlib.figure" in sys.modules:
        yield
        return

    def start() -> None:
        with suppress(Failure):
            worker.call(_warm_up, None)

    with closing(Worker()) as worker:
        (starting := Thread(target=start, daemon=True)).start()
        _ready.append((worker, starting))
        try:
            yield
        finally:
            _ready.clear()


def write_report(result: Result, folder: Path) -> Path:
    html = None
    for worker, starting in _ready:
        starting.join()
        with suppress(Failure):  # then it is drawn here, where an error can show
            html = worker.call(html_of, replace(result, files={}))
    write_atomically(folder / REPORT, html or html_of(result))
    return folder / REPORT
