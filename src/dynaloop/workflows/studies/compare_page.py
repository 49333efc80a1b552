"""The page for a comparison."""

from dynaloop.report.page import Json, Page, estimate_text
from dynaloop.workflows.studies.rankings import (
    curve_sections,
    metric_text,
    name_of,
    probability_text,
    ranking_section,
    score_sections,
)

FEWEST_SEEDS = 4  # with three a side, even a clean win happens by luck once in twenty


def _headline(summary: Json) -> str:
    best, baseline, fresh = summary["best"], summary["baseline"], summary["fresh"]
    judged = fresh or summary["against_baseline"][best]
    if "gain" not in judged:
        return f"{name_of(best)} leads, but has not been measured again on fresh seeds."
    ranking = (fresh or summary)["ranking"]
    where = f", on {fresh['seeds']} fresh seeds" if fresh else ""
    scaled = len(ranking["tasks"]) > 1
    word = "gain" if ranking["more_is_better"] or scaled else "saving"
    gain = judged["gain"]
    size = f"{gain['mean']:.4g}" if gain["low"] is None else estimate_text(gain)
    lines = [
        f"{name_of(best)} against {name_of(baseline)}{where}: the {word} in "
        f"{'scaled ' * scaled}{metric_text(ranking)} is {size}. "
        f"The probability of improvement is {probability_text(judged['probability'])}."
    ]
    if not fresh and (rivals := len(summary["against_baseline"])) > 1:
        lines.append(
            f"Intervals against the baseline are widened to hold for {rivals} comparisons at once."
        )
    seeds = min(ranking["settings"][name]["iqm"]["samples"] for name in (best, baseline))
    if judged["verdict"] == "cannot tell" and seeds < FEWEST_SEEDS:
        lines.append(f"A verdict needs about {FEWEST_SEEDS} seeds a side or more. Add --seeds 10.")
    return "\n".join(lines)


def page(summary: Json, details: Json) -> Page:
    ranking, baseline, sections = summary["ranking"], summary["baseline"], []
    title = "Side by side"
    if fresh := summary["fresh"]:
        against = {summary["best"]: {"probability": fresh["probability"]}}
        sections.append(ranking_section("On fresh seeds", fresh["ranking"], baseline, against))
        title = "On the sweep's seeds, which flatter the best"
    sections.append(ranking_section(title, ranking, baseline, summary["against_baseline"]))
    sections += score_sections(ranking, baseline) + curve_sections(details["curves"])
    folders = summary["recipe"]["folders"]
    named = ", ".join(folders) if len(folders) <= 3 else f"{len(folders)} runs"
    return Page(
        f"Comparing {named}",
        _headline(summary),
        sections,
        summary["verdict"],
        summary.get("cautions", []),
    )
