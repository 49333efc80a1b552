"""The page for a controller that was improved in imagination."""

from functools import partial

from dynaloop.report.log_figures import draw_ensemble, goal_panels, legend_above, stacked_plot
from dynaloop.report.page import (
    IMAGINED,
    NEUTRAL,
    Figure,
    Json,
    Page,
    Section,
    Table,
    budget_section,
    list_table,
    side_by_side,
)

COLOURS = {"baseline": NEUTRAL, "improved": IMAGINED}


def _draw(summary: Json, details: Json, figure: Figure) -> None:
    for index, axes in enumerate(goal_panels(figure, summary["goal"], details)):
        for name, colour in COLOURS.items():
            draw_ensemble(axes, details["time"], details[name], index, colour, label=name)
    legend_above(figure)


def _figures(each: Json) -> dict[str, str]:
    margins = each["margins"]
    rows = {
        "imagined cost": f"{each['imagined_cost']:.4g}",
        "  over the ensemble": "{:.4g} to {:.4g}".format(*each["imagined_cost_range"]),
        "phase margin": f"{margins['phase']:.0f}°" if margins["stable"] else "unstable",
        "gain margin": f"{margins['gain']:.3g}" if margins["stable"] else "unstable",
    }
    if "sensitivity" in margins:
        peak = f"{margins['sensitivity']:.3g}"
        rows["peak sensitivity"] = peak if margins["stable"] else "unstable"
    rows |= {f"travel of {name}": f"{value:.4g}" for name, value in each["travel"].items()}
    rows |= {
        f"offset of {name} after a load": f"{value:.2g}" for name, value in each["offset"].items()
    }
    return rows | {
        f"time with {name} outside the data": f"{v:.0%}"
        for name, v in each["time_outside_data"].items()
    }


def _gains(summary: Json) -> Table:
    kinds = ["kp", "ki", "kd"] + ["ahead"] * (summary["goal"]["policy"] == "linear")
    rows = [
        [
            f"{name}: {actuator['name']} from {reading['name']}",
            *(f"{actuator[kind][index]:g}" for kind in kinds),
            f"{reading['filter']:g}",
            f"{actuator['bias']:g}",
        ]
        for name in COLOURS
        for actuator in summary[name]["controller"]["actuators"]
        for index, reading in enumerate(summary[name]["controller"]["readings"])
        if any(actuator[kind][index] for kind in kinds)
    ]
    return Table(["", *("kp", "ki", "kd", "feedforward")[: len(kinds)], "filter (s)", "bias"], rows)


def _faults(controller: Json) -> str:
    ranges = [
        "{} is outside {:g} to {:g}".format(reading["name"], *reading["valid"])
        for reading in controller["readings"]
        if "valid" in reading
    ]
    safe = ", ".join(f"{each['name']} goes to {each['safe']:g}" for each in controller["actuators"])
    return f"While {' or '.join(['a reading is NaN', *ranges])}, {safe}. Confirm that this is safe."


def page(summary: Json, details: Json) -> Page:
    old, new = (_figures(summary[name]) for name in COLOURS)
    signals = summary["goal"]["outputs"], summary["goal"]["inputs"]
    faults = _faults(summary["improved"]["controller"])
    delays = "".join(
        f" Margins allow for {name} acting up to {seconds:g} s later than in the model."
        for name, seconds in summary.get("extra_delay", {}).items()
    )
    sections = [
        budget_section({"Log and search": summary["budget"]}),
        Section(
            "The controllers",
            "input = bias + kp e + ki (integral of e) − kd (rate of the filtered reading), where e "
            "is the set point less the filtered reading. They run every "
            f"{summary['improved']['controller']['dt']:g} s, with limits and anti-windup. "
            + faults,
            _gains(summary),
        ),
        Section(
            "In imagination",
            f"On {summary['members']} plausible models, with sensor noise. Margins and offsets are "
            f"the worst of them.{delays}",
            side_by_side({"baseline": old, "improved": new}),
        ),
        Section(
            "An imagined trial",
            "The bands span the ensemble.",
            plot=stacked_plot(partial(_draw, summary, details), *signals),
        ),
    ]
    warnings = summary["warnings"]
    if warnings:
        sections.insert(0, Section("Warnings", table=list_table("before you try it", warnings)))
    sentences = [
        f"In imagination the cost goes from {old['imagined cost']} to {new['imagined cost']}, "
        f"with a phase margin of {new['phase margin']}.",
        *warnings,
        faults,
        "Nothing has been measured. Next, `dynaloop export` the controller, log a trial of it and "
        "of the baseline, and give both to `dynaloop verdict`.",
    ]
    return Page("An improved controller", " ".join(sentences), sections, summary["verdict"])
