"""A run folder as a download."""

from io import BytesIO
from threading import Lock
from zipfile import ZIP_DEFLATED, ZipFile

from dynaloop.runs.result import Result
from dynaloop.runs.store import run_files

_drawing = Lock()  # Matplotlib's style is global


def zipped(result: Result) -> bytes:
    from dynaloop.report.html import report_html  # Matplotlib is slow to import

    with _drawing:
        files = run_files(result) | {"report.html": report_html(result)}
    content = BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()
