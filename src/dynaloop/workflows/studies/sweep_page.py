"""The page for a sweep."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from dynaloop.report.page import Json, Page, Section, Table, estimate_text
from dynaloop.runs.studies.rows import TIDY
from dynaloop.workflows.studies.rankings import (
    brief,
    curve_sections,
    metric_text,
    name_of,
    ranking_section,
    score_sections,
)

MAX_ROWS = 50
MAX_FIGURES = 5


def _setting_columns(row: Json) -> list[str]:
    return list(row)[: list(row).index("seed")]


def _shown(values: Sequence[Any]) -> str:
    """The mean of numbers, or the words that occur."""
    known = [value for value in values if value is not None]
    if known and all(type(value) in (int, float) for value in known):
        mean = fmean(known)
        return f"{mean:,.0f}" if abs(mean) >= 1000 else f"{mean:.4g}"
    return brief(", ".join(dict.fromkeys(map(str, known))))


def _means_section(kind: str, rows: Sequence[Json]) -> Section:
    keys = [*_setting_columns(rows[0]), *TIDY[kind].keys]
    found = [column for column in list(rows[0])[:-3] if column not in (*keys, "seed")]
    figures = [column for column in found if any(row[column] is not None for row in rows)]
    groups: dict[tuple[str, ...], list[Json]] = {}
    for row in rows:
        named = ("" if row[key] is None else brief(str(row[key])) for key in keys)
        groups.setdefault(tuple(named), []).append(row)
    lines = [
        [*named, *(_shown([row[column] for row in group]) for column in figures[:MAX_FIGURES])]
        for named, group in list(groups.items())[:MAX_ROWS]
    ]
    text = "Means over seeds. " * (len(groups) < len(rows))
    text += f"These are the first {MAX_ROWS} of {len(groups):,}. " * (len(groups) > MAX_ROWS)
    columns = [*keys, *(column.replace("_", " ") for column in figures[:MAX_FIGURES])]
    return Section("Results", f"{text}results.csv has every row and column.", Table(columns, lines))


def _failures_section(failed: Sequence[Json]) -> Section:
    by_error: dict[str, list[Json]] = {}
    for row in failed:
        by_error.setdefault(row["error"], []).append(row)
    lines = []
    for error, rows in list(by_error.items())[:10]:
        keys = [key for key in (*_setting_columns(rows[0]), "seed") if rows[0][key] is not None]
        first = brief(" ".join(f"{key}={rows[0][key]}" for key in keys), 100)
        lines.append([brief(error, 400), f"{len(rows):,}", first])
    text = "The same command tries them again. Each cell's folder has its error.txt."
    return Section("Failed cells", text, Table(["error", "cells", "the first of them"], lines))


def _leader(ranking: Json) -> str:
    (best, figures), (second, other), *_ = ranking["settings"].items()
    metric = "scaled " * (len(ranking["tasks"]) > 1) + metric_text(ranking)
    if figures["iqm"]["mean"] == other["iqm"]["mean"]:
        return f"{name_of(best)} and {name_of(second)} tie for the lead in {metric}."
    return (
        f"{name_of(best)} leads in {metric}, with {estimate_text(figures['iqm'])}. That may be "
        "luck: `dynaloop compare` on this sweep's folder measures it again on fresh seeds."
    )


def _headline(summary: Json) -> str:
    cells, ranking = summary["cells"], summary["ranking"]
    text = f"{cells['finished']:,} of {cells['total']:,} cells finished."
    lines = [text + f" {cells['failed']:,} failed." * bool(cells["failed"])]
    if ranking and len(ranking["settings"]) > 1:
        lines.append(_leader(ranking))
    return "\n".join([*lines, *summary["notes"]])


def page(summary: Json, details: Json) -> Page:
    recipe, ranking, sections = summary["recipe"], summary["ranking"], []
    if failed := [row for row in summary["rows"] if row["status"] == "failed"]:
        sections.append(_failures_section(failed))
    if ranking and len(ranking["settings"]) > 1:
        sections += [ranking_section("Ranking", ranking), *score_sections(ranking)]
    elif finished := [row for row in summary["rows"] if row["status"] == "finished"]:
        sections.append(_means_section(recipe["kind"], finished))
    sections += curve_sections(details["curves"]) if ranking else []
    env = None if "env" in recipe["grid"] else recipe.get("env")
    over = f" over {', '.join(recipe['grid'])}" * bool(recipe["grid"])
    title = f"{recipe.get('title') or env or recipe['kind']}: a sweep{over}"
    return Page(title, _headline(summary), sections)
