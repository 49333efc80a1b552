"""A result laid out for reading. The terminal and the HTML report both show a `Page`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from dynaloop.evaluation.intervals import Estimate
from dynaloop.runs.recipe import kind_module
from dynaloop.runs.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.figure import Figure
else:  # Matplotlib is slow to import, and the terminal needs none
    Axes = Figure = Any

Json = Mapping[str, Any]

# Okabe and Ito's colours, which stay apart under colour blindness.
REAL = "#0072b2"
IMAGINED = "#d55e00"
NEUTRAL = "#6b7280"
SERIES = (NEUTRAL, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#111827")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when a report needs it. The size is in inches."""

    draw: Callable[[Figure], None]
    size: tuple[float, float] = (8.0, 3.8)
    layout: Literal["constrained", "compressed"] = "constrained"  # the second suits images


@dataclass(frozen=True)
class Section:
    """Plain text, then a table, then a picture. The terminal leaves out sections with a picture."""

    title: str
    text: str = ""
    table: Table | None = None
    plot: Plot | None = None
    video: str | None = None  # an animated WebP, in base 64


@dataclass(frozen=True)
class Page:
    """`headline` is the finding in a sentence or two. `cautions` are to be read before it."""

    title: str
    headline: str
    sections: Sequence[Section] = field(default_factory=list)
    verdict: str | None = None
    cautions: Sequence[str] = ()


def page_for(result: Result) -> Page:
    return kind_module(result.summary["kind"], "_page").page(result.summary, result.details)


def _estimate(stored: Json) -> Estimate:
    return Estimate(**{f.name: stored[f.name] for f in fields(Estimate) if f.name in stored})


def estimate_text(stored: Json) -> str:
    """An `Estimate` that went through JSON, in words."""
    return str(_estimate(stored))


def estimate_cells(stored: Json) -> list[str]:
    """The same for a table: the mean, and the interval."""
    return [f"{stored['mean']:.4g}", _estimate(stored).interval_text()]


def reach(curve: Json, point: int) -> float:
    """How far a curve's interval reaches from its mean, on the longer side."""
    return max(abs(curve[end][point] - curve["mean"][point]) for end in ("low", "high"))


def budget_section(budgets: Mapping[str, Mapping[str, int]], text: str = "") -> Section:
    """One row for each named `Budget` that went through JSON."""
    kinds = ("real", "imagined", "evaluation")
    rows = [[name, *(f"{spent[kind]:,}" for kind in kinds)] for name, spent in budgets.items()]
    return Section("Budget", text, Table(["", *(f"{kind} steps" for kind in kinds)], rows))


def list_table(heading: str, lines: Sequence[str]) -> Table | None:
    return Table([heading], [[line] for line in lines]) if lines else None


def side_by_side(columns: Mapping[str, Mapping[str, str]]) -> Table:
    """From each column's cells by row."""
    labels = next(iter(columns.values()))
    return Table(["", *columns], [[k, *(each[k] for each in columns.values())] for k in labels])
