"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Out = Annotated[
    Path | None, Parameter(help="The run's folder, new or unfinished. Default: under runs/.")
]
Json = Annotated[
    bool,
    Parameter(name="--json", help="Print one JSON document. The report is drawn only with --out."),
]
Overrides = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set", help="Change a setting: key=value. May be repeated.", show_default=False
    ),
]
