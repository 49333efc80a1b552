"""What the pages about logs share."""

from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np

from dynaloop.report.page import NEUTRAL, Axes, Figure, Json, Plot


def curve(values: Any) -> np.ndarray:
    """Numbers from JSON, with NaN for None."""
    return np.array(values, dtype=float)


def draw_ensemble(
    axes: Axes, times: Any, curves: Json, pick: Any, colour: str, **style: Any
) -> None:
    """The members' consensus, in a band from the lowest to the highest. `pick` indexes a signal."""
    middle, low, high = (curve(curves[key])[pick] for key in ("middle", "low", "high"))
    axes.fill_between(times, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(times, middle, color=colour, **style)


def stacked(figure: Figure, names: Sequence[str]) -> list[Axes]:
    """One panel for each signal, over a shared time axis."""
    panels = list(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0])
    for axes, name in zip(panels, names, strict=True):
        axes.set_ylabel(name[:30])
    panels[-1].set_xlabel("time (s)")
    return panels


def stacked_plot(draw: Callable[[Figure], None], *groups: Sized) -> Plot:
    """Tall enough for a panel for each signal of each group."""
    return Plot(draw, (8.0, 1.0 + 1.7 * sum(map(len, groups))))


def legend_above(figure: Figure) -> None:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=4)


def goal_panels(figure: Figure, goal: Json, details: Json) -> list[Axes]:
    """Panels for a goal's outputs and inputs, with its set points drawn."""
    panels = stacked(figure, [*goal["outputs"], *goal["inputs"]])
    schedules = iter(details["set_points"])
    for axes, wish in zip(panels, goal["outputs"].values(), strict=False):
        if "set_points" in wish:
            axes.step(
                details["time"],
                next(schedules),
                ":",
                where="post",
                color="black",
                label="set point",
            )
        for limit in ("min", "max"):
            if limit in wish:
                axes.axhline(
                    wish[limit], color=NEUTRAL, linestyle="-.", linewidth=0.8, label="limit"
                )
    return panels
