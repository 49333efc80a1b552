"""The page for a model fitted to continuous logs."""

from functools import partial

from dynaloop.report.log_figures import curve, draw_ensemble, legend_above, stacked, stacked_plot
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


def _draw_simulation(summary: Json, curves: Json, figure: Figure) -> None:
    outputs, times = list(summary["held_out_rmse"]), curves["time"]
    panels = stacked(figure, [*outputs, *summary["effects"]])
    for index, axes in enumerate(panels[: len(outputs)]):
        axes.plot(times, curve(curves["measured"][index]), color=REAL, label="measured")
        axes.plot(times, curve(curves["simulated"][index]), "--", color=IMAGINED, label="simulated")
        if "low" in curves:
            axes.set_ylim(axes.get_ylim())  # a member that strays must not squash the plot
            band = curve(curves["low"][index]), curve(curves["high"][index])
            axes.fill_between(
                times, *band, color=IMAGINED, alpha=0.2, linewidth=0, label="all plausible models"
            )
    for axes, values in zip(panels[len(outputs) :], curves["inputs"], strict=True):
        axes.step(times, values, where="post", color=NEUTRAL, linewidth=1)
    legend_above(figure)


def _draw_responses(summary: Json, curves: Json, figure: Figure) -> None:
    effects, outputs = summary["effects"], list(summary["held_out_rmse"])
    grid = figure.subplots(len(outputs), len(effects), sharex=True, squeeze=False)
    for column, drive in enumerate(effects):
        grid[-1, column].set_xlabel("time (s)")
        for row, output in enumerate(outputs):
            axes = grid[row, column]
            draw_ensemble(axes, curves["time"], curves, (column, row), IMAGINED)
            axes.set_title(f"{output[:25]} per unit of {drive[:25]}")


def _effect(each: Json) -> list[str]:
    gain, dead_time, lag = (f"{each[key]:.3g}" for key in ("gain", "dead_time", "lag"))
    if each["agreement"] < 0.9:
        return ["sign unclear", "", ""]
    if each["settles"]:
        return [gain, dead_time, lag]
    return [f"{each['gain'] / each['lag']:.3g} a second", dead_time, "does not settle"]


def _listed(errors: Json) -> str:
    return ", ".join(f"{error:.3g} in {name}" for name, error in errors.items())


def _headline(summary: Json) -> str:
    errors = f"Its simulation misses by {_listed(summary['held_out_rmse'])} on held-out time"
    if "test_rmse" in summary:
        errors += f", and by {_listed(summary['test_rmse'])} on the test log"
    errors += " (root mean square)."
    if summary["fit_to_plan_on"]:
        return (
            f"The model is fit to plan on, within the logged ranges. {errors} Next, edit goal.toml "
            "in this run's folder, and give the folder and that file to `dynaloop improve`."
        )
    return f"The model is not fit to plan on. {' '.join(summary['problems'])} {errors}"


def page(summary: Json, details: Json) -> Page:
    outputs = list(summary["held_out_rmse"])
    candidates = [
        [
            each["name"],
            "/".join(map(str, each["orders"])),
            *(f"{error:.3g}" for error in each["held_out_rmse"].values()),
            str(each["members"] or "-"),
        ]
        for each in summary["candidates"]
    ]
    candidates.append(
        ["sensor noise alone", "", *(f"{n:.3g}" for n in summary["noise"].values()), ""]
    )
    effects = [
        [f"{drive} on {output}", *_effect(each)]
        for drive, row in summary["effects"].items()
        for output, each in row.items()
    ]

    def simulation(name: str) -> Plot:
        draw = partial(_draw_simulation, summary, details[name])
        return stacked_plot(draw, outputs, summary["effects"])

    sections = [
        Section(
            "The data",
            f"{summary['budget']['real']:,} real steps in {summary['episodes']:,} episode(s). "
            f"The model steps every {summary['dt']:g} s.",
            list_table("what the checks found", summary["notes"]),
        ),
        Section(
            "Models tried",
            "Root mean square error of the free-run simulation, on stretches of time that each "
            "model was not trained on. The last column counts its members in the ensemble.",
            Table(["model", "states", *outputs, "kept"], candidates),
        ),
        Section(
            "Imagined effects",
            "Each step response as one dead time and one lag, near the middle of the data.",
            Table(["", "gain", "dead time (s)", "lag (s)"], effects),
        ),
        Section(
            "Simulation against measurement",
            f"Simulated from the inputs and each episode's first {summary['warmup']} readings. "
            "Each stretch is drawn from the models that were not trained on it.",
            plot=simulation("held_out"),
        ),
    ]
    if "test" in details:
        sections.append(
            Section("The test log", "It influenced no choice.", plot=simulation("test"))
        )
    plot = Plot(
        partial(_draw_responses, summary, details["responses"]), (8, 0.8 + 2 * len(outputs))
    )
    sections.append(Section("Imagined step responses", "The band spans the ensemble.", plot=plot))
    return Page(f"A model of {', '.join(outputs)}", _headline(summary), sections)
