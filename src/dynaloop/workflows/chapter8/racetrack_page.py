"""The page for RTDP against value iteration."""

import numpy as np

from dynaloop.report.page import Figure, Json, Page, Plot, Section, Table


def page(summary: Json, details: Json) -> Page:
    recipe, rtdp, swept = summary["recipe"], summary["rtdp"], summary["value_iteration"]
    near = f"within {recipe['within']:.0%}"

    def draw(figure: Figure) -> None:
        axes, marks = figure.subplots(), np.array([list(row) for row in details["track"]])
        updates = np.ma.masked_equal(details["updates_by_cell"], 0)
        figure.colorbar(axes.imshow(updates, "Oranges", norm="log"), label="updates", shrink=0.8)
        axes.imshow(np.where(marks == "#", 0.22, np.nan), "gray", vmin=0, vmax=1)
        for row, column in np.argwhere((marks == "S") | (marks == "G")):
            axes.text(column, row, marks[row, column], ha="center", va="center", size=7)
        axes.set(xticks=[], yticks=[])

    rows = [
        [name, f"{swept[key]['updates']:,}", f"{swept[key]['sweeps']} sweeps", swept[key]["steps"]]
        for name, key in (
            ("value iteration, converged", "converged"),
            (f"... {near}", "near_optimal"),
        )
    ]
    updates = rtdp["updates"]["mean"]
    rows.append(
        [f"RTDP, {near}", f"{updates:,.0f}", f"{rtdp['episodes']:,.0f} episodes", rtdp["steps"]]
    )
    shares = {int(most): share for most, share in rtdp["share_updated_at_most"].items()}
    return Page(
        "RTDP against value iteration on a racetrack",
        f"RTDP needed {updates / swept['converged']['updates']:.0%} of the updates that value "
        f"iteration took to converge. It updated {shares[10]:.0%} of the states at most 10 times, "
        f"and {shares[0]:.0%} never.",
        [
            Section(
                "Updates",
                f"{summary['reachable_states']:,} states can be reached, and the best policy takes "
                f"{summary['optimal_steps']:.2f} steps. Both methods are handed the true model. "
                f"RTDP's figures are means of {recipe['seeds']} seeds.",
                Table(
                    ["", "state updates", "in", "steps to finish"],
                    [[*row[:3], f"{row[3]:.2f}"] for row in rows],
                ),
            ),
            Section(
                "Where RTDP spent its updates",
                "Summed over the velocities in each cell.",
                plot=Plot(draw, (5.0, 5.0), "compressed"),
            ),
        ],
    )
