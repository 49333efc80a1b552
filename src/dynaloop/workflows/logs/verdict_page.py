"""The page for real trials of two controllers."""

from functools import partial

from dynaloop.report.log_figures import curve, goal_panels, legend_above, stacked_plot
from dynaloop.report.page import (
    NEUTRAL,
    REAL,
    Figure,
    Json,
    Page,
    Section,
    budget_section,
    estimate_text,
    list_table,
    side_by_side,
)

COLOURS = {"old": NEUTRAL, "new": REAL}


def _draw(summary: Json, details: Json, figure: Figure) -> None:
    for index, axes in enumerate(goal_panels(figure, summary["goal"], details)):
        for role, colour in COLOURS.items():
            for trial in details[role]:
                axes.plot(details["time"], curve(trial[index]), color=colour, label=role, lw=1)
    legend_above(figure)


def _figures(each: Json) -> dict[str, str]:
    rows = {
        "trials": str(len(each["measured_costs"])),
        "measured cost": f"{each['measured_cost']:.4g}",
        "of which put down to conditions": f"{each.get('allowance', 0):.2g}",
        "imagined cost": f"{each['imagined_cost']:.4g}",
    }
    for name in each["measured_travel"]:
        rows |= {
            f"{kind} travel of {name}": f"{each[f'{kind}_travel'][name]:.4g}"
            for kind in ("measured", "imagined")
        }
    return rows


def page(summary: Json, details: Json) -> Page:
    old, new = (_figures(summary[role]) for role in COLOURS)
    basis = f"In equal conditions, the saving is {estimate_text(summary['saving'])}."
    if summary["threshold"] is not None:
        basis = (
            f"In equal conditions, the saving is {summary['saving']['mean']:.4g}. Without repeats "
            f"that differ, only a difference of over {summary['threshold']:.2g} counts. Repeat the "
            "trials to see smaller ones."
        )
    headline = (
        f"The measured cost went from {old['measured cost']} to {new['measured cost']}; "
        f"{old['imagined cost']} to {new['imagined cost']} was imagined. {basis}"
    )
    signals = summary["goal"]["outputs"], summary["goal"]["inputs"]
    sections = [
        budget_section({"Trials": summary["budget"]}),
        Section("Measured beside imagined", table=side_by_side({"old": old, "new": new})),
        Section(
            "Closing the loop",
            "These trials are data too. Give them to `dynaloop fit` beside the first log.",
            list_table("notes", summary["notes"]),
        ),
        Section("The trials", plot=stacked_plot(partial(_draw, summary, details), *signals)),
    ]
    if summary["notes"]:
        headline += f" Note: {summary['notes'][0]}"
    return Page("Real trials", headline, sections, summary["verdict"])
