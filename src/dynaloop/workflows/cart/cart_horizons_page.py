"""The page that compares the cart's horizons."""

from functools import partial
from typing import Any

from dynaloop.report.page import (
    IMAGINED,
    NEUTRAL,
    REAL,
    Figure,
    Json,
    Page,
    Plot,
    Section,
    Table,
    list_table,
)
from dynaloop.workflows.cart.cart_page import cart_budget


def _name(case: Json) -> str:
    return f"drag {case['quadratic_drag']:g}, {case['collection']}"


def _costs(case: Json) -> tuple[Any, ...]:
    policies = case["policies"]
    measured = (policies[name]["measured_cost"] for name in ("imagined", "simulator", "initial"))
    return policies["imagined"]["imagined_cost"], *measured


def _draw(cases: list[Json], figure: Figure) -> None:
    axes = figure.subplots()
    labels = [f"{_name(case)}, horizon {case['horizon']}" for case in cases]
    imagined, measured, simulator, _ = zip(*map(_costs, cases), strict=True)
    axes.plot(simulator, labels, "|", color=NEUTRAL, markersize=16, label="simulator-trained")
    axes.plot(measured, labels, "o", color=REAL, label="measured")
    axes.plot(imagined, labels, "o", color=IMAGINED, fillstyle="none", ms=10, label="imagined")
    axes.set(xlabel="cost at the development starts", yinverted=True)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3)


def page(summary: Json, details: Json) -> Page:
    cases = summary["cases"]
    rows = [
        [_name(case), str(case["horizon"]), *(f"{c:.4g}" for c in _costs(case)), case["verdict"]]
        for case in cases
    ]
    columns = ["", "horizon", "imagined", "measured", "simulator", "initial", "verdict"]
    text = (
        "The imagined policy's cost in the model and on the cart, then the measured cost of the "
        "simulator-trained and the initial policy."
    )
    flagged = [case for case in cases if case["diagnostics"]["warnings"]]
    warnings = [
        f"With {_name(case)}, horizon {case['horizon']}: {text}"
        for case in flagged
        for text in case["diagnostics"]["warnings"]
    ]
    sections = [
        cart_budget(summary["budget"]),
        Section(f"Costs after {summary['recipe']['updates']} updates", text, Table(columns, rows)),
        Section(
            "Before any real trial",
            f"The model's diagnostics warned in {len(flagged)} of {len(cases)} cases.",
            list_table("warning", warnings),
        ),
        Section(
            "Imagined against measured",
            plot=Plot(partial(_draw, cases), (8, min(1.2 + 0.35 * len(cases), 40))),
        ),
    ]
    better = sum(case["verdict"] == "better" for case in cases)
    basis = (
        "Each verdict rests on a paired interval at fresh random starts."
        if cases[0]["held_out"]
        else cases[0]["basis"]
    )
    headline = f"Imagined practice measured better in {better} of {len(cases)} cases. {basis}"
    return Page("The cart at several horizons", headline, sections)
