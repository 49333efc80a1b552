"""What an experiment hands back."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Result:
    """The outcome of one recipe. The report is drawn from `summary` and `details` alone.

    Attributes:
        summary: The figures that `--json` prints.
        details: Curves and other bulky JSON.
        files: Further files for the run folder, by name.
        stopped: The Ctrl-C or error that ended the run early, if what it had is worth keeping.
    """

    summary: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    stopped: BaseException | None = None
