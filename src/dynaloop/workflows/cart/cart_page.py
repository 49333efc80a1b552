"""The cart experiment's page."""

from functools import partial

import numpy as np

from dynaloop.report.imagination import rollout_error_sections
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
    budget_section,
    list_table,
)

MAX_STARTS_DRAWN = 4
BUDGET_LINES = {
    "imagined": "Imagined learner",
    "simulator": "Simulator-trained learner",
    "evaluation": "Evaluation",
    "display": "Display and diagnostics only",
}


def cart_budget(budget: Json) -> Section:
    text = "Calls are counted as they happen, and are not time. Display calls decide nothing."
    return budget_section({label: budget[name] for name, label in BUDGET_LINES.items()}, text)


def _labels(summary: Json) -> dict[str, str]:
    initial = "Initial" if any(summary["recipe"]["initial_weights"]) else "Zero"
    return {"initial": initial, "imagined": "Imagined", "simulator": "Simulator-trained"}


def _policies(summary: Json) -> Section:
    costs = {"imagined_cost": "imagined cost", "measured_cost": "measured cost"}
    if summary["held_out"]:
        costs["fresh_cost"] = "measured, fresh starts"
    rows = [
        [
            _labels(summary)[name],
            *(f"{weight:.6f}" for weight in policy["weights"]),
            *(f"{policy[key]:.6{'f' if policy[key] < 1e6 else 'g'}}" for key in costs),
        ]
        for name, policy in summary["policies"].items()
    ]
    text = (
        f"Mean cost per step over {summary['recipe']['evaluation_steps']} steps from the "
        "development starts: as the model imagines it, and as measured on the cart."
    )
    return Section("Policies", text, Table(["policy", "w1", "w2", *costs.values()], rows))


def _diagnostics(found: Json) -> list[Section]:
    effects = [
        [f"{e['action']} on {e['state']}", f"{e['size']:.4g}", f"± {2 * e['standard_error']:.2g}"]
        for e in found["effects"]
    ]
    ranges = [
        [
            each["name"],
            *("{:.3g} to {:.3g}".format(*each[key]) for key in ("data", "imagined")),
            f"{each['share_outside']:.0%}",
        ]
        for each in found["coverage"]
    ]
    return [
        Section(
            "Before any real trial",
            "" if found["warnings"] else "The model's diagnostics raise no warning.",
            list_table("warning", found["warnings"]),
        ),
        Section(
            "How well the data pins down the force",
            table=Table(["effect per step", "fitted", "two standard errors"], effects),
        ),
        Section(
            "Imagination against the data",
            "Where the imagined policy goes from the training starts.",
            Table(["", "data", "imagined", "steps outside the data"], ranges),
        ),
    ]


def _draw_trajectories(summary: Json, trajectories: Json, figure: Figure) -> None:
    quantities = {"position": "position (m)", "velocity": "velocity (m/s)", "force": "force (N)"}
    grid = figure.subplots(3, 3, sharex=True, sharey="row")
    for column, (name, label) in zip(grid.T, _labels(summary).items(), strict=True):
        column[0].set_title(f"{label} policy")
        column[-1].set_xlabel("time (s)")
        for axes, quantity in zip(column, quantities, strict=True):
            axes.axhline(0, color=NEUTRAL, linewidth=0.5)
            for source, colour, dashes in (("measured", REAL, "-"), ("imagined", IMAGINED, "--")):
                for index, path in enumerate(trajectories[name][source][:MAX_STARTS_DRAWN]):
                    times = summary["recipe"]["dt"] * np.arange(len(path[quantity]))
                    legend = None if index else source
                    axes.plot(times, path[quantity], dashes, color=colour, label=legend)
    for axes, label in zip(grid[:, 0], quantities.values(), strict=True):
        axes.set_ylabel(label)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)


def _draw_curves(curves: Json, figure: Figure) -> None:
    axes = figure.subplots()
    for learner, world, colour, dashes, label in (
        ("imagined", "true", REAL, "-", "imagined learner, on the cart"),
        ("imagined", "imagined", IMAGINED, "--", "imagined learner, in its model"),
        ("simulator", "true", NEUTRAL, ":", "simulator-trained, on the cart"),
    ):
        costs = np.array(curves[learner][world], dtype=float)
        axes.plot(
            costs, dashes, color=colour, label=label, marker="o", markersize=3, markevery=[-1]
        )
    axes.set(xlabel="update", ylabel="training cost")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    figure.legend(loc="outside upper center", ncols=3)


def _draw_surfaces(details: Json, figure: Figure) -> None:
    axis = details["surfaces"]["axis"]
    titles = {"imagined": "Imagined cost", "true": "True cost"}
    for axes, world in zip(figure.subplots(1, 2, sharey=True), titles, strict=True):
        costs = np.array(details["surfaces"][world], dtype=float)
        filled = axes.contourf(axis, axis, costs, levels=14, cmap="Greys", alpha=0.6)
        figure.colorbar(filled, ax=axes)
        for learner, colour, width in (("simulator", REAL, 3.5), ("imagined", IMAGINED, 1.6)):
            path = np.array(details["curves"][learner]["weights"]).T
            label = f"{learner} learner" if world == "true" else None
            style = {"marker": "o", "markevery": [-1], "markersize": 3 + 1.5 * width}
            axes.plot(*path, color=colour, linewidth=width, label=label, **style)
        axes.set(title=titles[world], xlabel="w1 (position)")
    figure.axes[0].set_ylabel("w2 (velocity)")
    figure.legend(loc="outside upper center", ncols=2)


def _headline(summary: Json) -> str:
    initial, imagined = (summary["policies"][name] for name in ("initial", "imagined"))
    baseline = f"the {_labels(summary)['initial'].lower()} policy"
    if imagined["weights"] == initial["weights"]:
        return f"The weights did not change, so the imagined policy is {baseline}."
    finding = (
        f"The model promised a cost of {imagined['imagined_cost']:.3g}, and the cart delivered "
        f"{imagined['measured_cost']:.3g}, against {initial['measured_cost']:.3g} for {baseline}"
    )
    if summary["held_out"]:
        return f"{summary['basis']} At the development starts: t{finding[1:]}."
    return f"{finding}. {summary['basis']} For one, set fresh_starts=100."


def page(summary: Json, details: Json) -> Page:
    sections = [
        cart_budget(summary["budget"]),
        *_diagnostics(summary["diagnostics"]),
        _policies(summary),
        Section(
            "Trajectories",
            "Each policy from the development starts, on the cart and in the model.",
            plot=Plot(partial(_draw_trajectories, summary, details["trajectories"]), (8, 6)),
        ),
        Section(
            "Cost per update",
            "The training objective: the training starts, over the horizon.",
            plot=Plot(partial(_draw_curves, details["curves"]), (8, 3.2)),
        ),
        Section(
            "The path of the weights",
            "The same objective over all weights. Lighter is cheaper; a dot ends each path.",
            plot=Plot(partial(_draw_surfaces, details)),
        ),
        *rollout_error_sections(summary["diagnostics"]["rollout_errors"]),
    ]
    return Page("The cart experiment", _headline(summary), sections, summary["verdict"])
