"""The sections that a sweep's page and a comparison's share."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dynaloop.report.figures import draw_band, fit_to_means
from dynaloop.report.page import REAL, Figure, Json, Plot, Section, Table, estimate_cells

MAX_SHOWN = 20
MAX_TASKS_SHOWN = 6


def name_of(setting: str) -> str:
    return setting or "the recipe"


def brief(text: str, width: int = 60) -> str:
    """For a label or a cell, since a value may be as long as the drawing of a maze."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def metric_text(ranking: Json) -> str:
    """Such as "measured return after 2,000 real steps"."""
    steps = set(ranking["real_steps"])
    budget = f" after {min(steps):,} real steps" if len(steps) == 1 else " at equal real steps"
    return ranking["metric"].replace("_", " ") + budget * bool(steps)


def _leaders(ranking: Json, also: str | None = None) -> dict[str, Any]:
    settings = ranking["settings"].items()
    return {
        name: each for at, (name, each) in enumerate(settings) if at < MAX_SHOWN or name == also
    }


def _explanation(ranking: Json) -> str:
    text = f"IQM is the mean of the middle half of the seeds: here of the {metric_text(ranking)}"
    if len(tasks := ranking["tasks"]) > 1:
        text += (
            f", over {len(tasks)} tasks, each scaled from 0 for its worst seed to 1 for its best."
        )
    else:
        text += "." if ranking["more_is_better"] else ", where less is better."
    if (count := len(ranking["settings"])) > MAX_SHOWN:
        text += f" These are the best {MAX_SHOWN} of {count:,}."
    return " ".join([text, *ranking["notes"][:5]])


def probability_text(stored: Json) -> str:
    return f"{stored['mean']:.2f} ({stored['low']:.2f}–{stored['high']:.2f})"


def ranking_section(
    title: str, ranking: Json, baseline: str | None = None, against: Json | None = None
) -> Section:
    """`against` holds, for each setting but the baseline, its probability of improvement."""
    columns, rows = (
        ["", "runs" if len(ranking["tasks"]) > 1 else "seeds", "IQM", "95% interval"],
        [],
    )
    judged = any("verdict" in each for each in (against or {}).values())
    for name, each in _leaders(ranking, baseline).items():
        row = [
            brief(name_of(name), 100),
            f"{each['iqm']['samples']:,}",
            *estimate_cells(each["iqm"]),
        ]
        if against and name == baseline:
            row += ["baseline", *[""] * judged]
        elif against:
            row.append(probability_text(against[name]["probability"]))
            row += [against[name]["verdict"]] if judged else []
        rows.append(row)
    columns += ["P(improvement)"] * bool(against) + ["verdict"] * judged
    return Section(title, _explanation(ranking), Table(columns, rows))


def _draw_intervals(ranking: Json, leaders: Json, figure: Figure) -> None:
    axes = figure.subplots()
    for place, each in enumerate(leaders.values()):
        iqm = each["iqm"]
        if iqm["low"] is not None:
            axes.hlines(place, iqm["low"], iqm["high"], REAL, linewidth=11, alpha=0.3)
        axes.plot(iqm["mean"], place, "o", color=REAL, markersize=5)
    axes.set_yticks(range(len(leaders)), [brief(name_of(name)) for name in leaders])
    label = "scaled " * (len(ranking["tasks"]) > 1) + metric_text(ranking)
    axes.set(xlabel=label, ylim=(len(leaders) - 0.5, -0.5))


def _draw_curves(curves: Json, figure: Figure) -> None:
    tasks = curves["tasks"]
    panels = figure.subplots(-(-len(tasks) // 2), min(len(tasks), 2), squeeze=False)
    for axes in panels.flat[len(tasks) :]:
        axes.set_visible(False)
    for axes, (task, settings) in zip(panels.flat, tasks.items(), strict=False):
        for name, curve in settings.items():
            draw_band(axes, curve, name)
        axes.set(title=brief(task, 45), xlabel="real steps")
        axes.set_ylabel(curves["metric"].replace("_", " "))
        axes.locator_params(axis="x", nbins=5)
        fit_to_means(axes, [y for curve in settings.values() for y in curve["mean"]])
    names = [brief(name_of(name), 50) for name in settings]
    if any(settings):
        columns = 2 if max(map(len, names)) > 22 else 3
        figure.legend(axes.get_lines(), names, loc="outside lower center", ncols=columns)


def _task_section(ranking: Json, leaders: Json) -> Section:
    tasks: Sequence[str] = ranking["tasks"][:MAX_TASKS_SHOWN]
    rows = [
        [brief(name_of(name), 100), *(f"{each['by_task'][task]['mean']:.4g}" for task in tasks)]
        for name, each in leaders.items()
    ]
    text = f"The IQM of the {metric_text(ranking)}, unscaled."
    text += " Less is better." * (not ranking["more_is_better"])
    text += f" The first {len(tasks)} tasks are shown." * (len(tasks) < len(ranking["tasks"]))
    return Section("Task by task", text, Table(["", *map(brief, tasks)], rows))


def score_sections(ranking: Json, baseline: str | None = None) -> list[Section]:
    leaders = _leaders(ranking, baseline)
    plot = Plot(partial(_draw_intervals, ranking, leaders), (8.0, 0.8 + 0.3 * len(leaders)))
    sections = [Section("Intervals", "Each IQM, with its 95% bootstrap interval.", plot=plot)]
    return sections + ([_task_section(ranking, leaders)] if len(ranking["tasks"]) > 1 else [])


def curve_sections(curves: Json) -> list[Section]:
    if not (tasks := curves["tasks"]):
        return []
    text = "Training episodes, exploration included: the IQM over seeds, with its 95% interval."
    plot = Plot(partial(_draw_curves, curves), (8.0, 0.8 + 2.9 * -(-len(tasks) // 2)))
    return [Section("Learning curves", text, plot=plot)]
