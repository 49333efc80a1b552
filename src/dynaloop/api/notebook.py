"""Results that draw their report in a notebook."""

from html import escape
from pathlib import Path
from typing import Any

from dynaloop.report.drawing import REPORT


def framed(report: bytes) -> str:
    """In a frame of its own, which keeps its styles from the notebook's page."""
    style = "width: 100%; height: 42em; border: 0; background: white"
    page = escape(report.decode())
    return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'


class Summary(dict[str, Any]):
    """What `--json` prints."""

    def _repr_html_(self) -> str | None:
        report = Path(self.get("folder", ""), REPORT)
        return framed(report.read_bytes()) if report.is_file() else None
