"""The page for a policy improved on a discrete log."""

from dynaloop.report.page import Json, Page, Section, Table, estimate_text

MAX_CHANGES_SHOWN = 10


def _changes(summary: Json) -> Section:
    shown = summary["changes"][:MAX_CHANGES_SHOWN]
    rows = [
        [
            "" if place else change["state"],
            each["action"],
            f"{each['visits']:,}",
            f"{each['logged_share']:.0%}",
            f"{each['share']:.0%}",
            f"{each['imagined_value']:.4g}",
        ]
        for change in shown
        for place, each in enumerate(change["actions"])
    ]
    text = (
        f"The {len(shown)} most consequential of {summary['changed_states']:,}; result.json "
        "has all. Actions that are not listed keep their logged share."
    )
    columns = ["state", "action", "visits", "logged share", "new share", "imagined value"]
    return Section("Changed decisions", text, Table(columns, rows))


def page(summary: Json, details: Json) -> Page:
    values = [
        [
            label,
            estimate_text(summary[name]["held_out_value"]),
            f"{summary[name]['planned_value']:.4g}",
        ]
        for name, label in (("baseline", "logged"), ("improved", "improved"))
    ]
    sections = [
        Section(
            "Imagined value",
            f"From {summary['budget']['real']:,} real steps. Trust the held-out figure: the other "
            "comes from the episodes that were planned on, and includes their luck.",
            Table(["policy", "on held-out episodes", "as planned"], values),
        ),
        *([_changes(summary)] if summary["changes"] else []),
        Section("Confounding", summary["confounding"]),
    ]
    headline = (
        f"The policy changes {summary['changed_states']:,} of {summary['states']:,} states. Its "
        "imagined gain, on episodes that it was not planned on, is "
        f"{estimate_text(summary['gain'])}. Nothing has been measured."
    )
    if not summary["changes"]:
        headline = (
            "The logged behaviour is kept everywhere: in no state is one action with "
            f"{summary['goal']['min_visits']} visits better than another that has as many."
        )
    return Page("An improved policy", headline, sections, summary["verdict"])
