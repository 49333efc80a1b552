"""The page for a count model of a discrete log."""

from functools import partial

import numpy as np

from dynaloop.report.page import (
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


def _draw(summary: Json, details: Json, figure: Figure) -> None:
    axes = figure.subplots()
    rows = np.cumsum(np.multiply(details["visits"], details["pairs"])[::-1])[::-1]
    axes.step(details["visits"], 100 * rows / rows[0], ".-", where="pre", color=REAL, markersize=3)
    axes.axvline(
        summary["min_visits"], color=NEUTRAL, linestyle=":", label="enough to change a decision"
    )
    axes.set(
        xscale="log",
        xlabel="visits to a state and action",
        ylabel="% of rows with at least as many",
    )
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("")
    axes.legend()


def page(summary: Json, details: Json) -> Page:
    counts = {
        "real steps": summary["budget"]["real"],
        "episodes": summary["episodes"],
        "states": summary["states"],
        "actions": summary["actions"],
        "pairs of state and action seen": summary["pairs_seen"],
        f"pairs seen at least {summary['min_visits']} times": summary["pairs_with_evidence"],
        "states with two or more such actions": summary["states_with_a_choice"],
    }
    headline = f"The model is not fit to plan on. {' '.join(summary['problems'])}"
    if summary["fit_to_plan_on"]:
        headline = (
            f"The model is fit to plan on in {summary['states_with_a_choice']:,} of "
            f"{summary['states']:,} states, which hold "
            f"{summary['share_of_rows_with_a_choice']:.0%} of the rows. Elsewhere the logged "
            "behaviour will be kept. Next, edit goal.toml in this run's folder, and give the "
            "folder and that file to `dynaloop improve`."
        )
    sections = [
        Section("The data", table=list_table("how it was read", summary["notes"])),
        Section("Counts", table=Table(["", "count"], [[k, f"{v:,}"] for k, v in counts.items()])),
        Section("How thin the evidence is", plot=Plot(partial(_draw, summary, details), (8, 3.2))),
    ]
    return Page("A count model", headline, sections)
