"""The page for real episodes of two discrete policies."""

from dynaloop.report.page import Json, Page, Section, Table, budget_section, estimate_text


def page(summary: Json, details: Json) -> Page:
    rows = [
        [
            role,
            f"{summary[role]['measured_value']['samples']:,}",
            *(estimate_text(summary[role][key]) for key in ("measured_value", "imagined_value")),
        ]
        for role in ("old", "new")
    ]
    sections = [
        budget_section({"Trials": summary["budget"]}),
        Section(
            "Measured beside imagined",
            "The comparison is fair if chance decided which episodes got which policy. "
            "These episodes are data too: give them to `dynaloop fit` beside the first log.",
            Table(["policy", "episodes", "measured value", "imagined value"], rows),
        ),
    ]
    headline = " ".join(
        [f"The measured gain is {estimate_text(summary['gain'])}.", *summary["notes"]]
    )
    return Page("Real trials", headline, sections, summary["verdict"])
