"""Drawings that several pages share."""

from typing import Any

import numpy as np

from dynaloop.report.page import Axes, Figure, Json

ARROWS_UP_TO = 40  # cells on a side; on a larger grid the policy is shown in colour


def draw_band(axes: Axes, curve: Json, label: str, **style: Any) -> None:
    """A mean with its interval."""
    style = {"marker": "o" if len(curve["x"]) == 1 else "", **style}  # one point makes no line
    (line,) = axes.plot(curve["x"], curve["mean"], label=label, linewidth=1.6, **style)
    axes.fill_between(
        curve["x"], curve["low"], curve["high"], color=line.get_color(), alpha=0.2, linewidth=0
    )


def fit_to_means(axes: Axes, means: list[float]) -> None:
    """Keep a few wide intervals from flattening the curves."""
    if means and (span := max(means) - min(means)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, min(means) - span / 5), min(high, max(means) + span / 5))


def has_arrows(picture: Json) -> bool:
    return "moves" in picture and max(np.shape(picture["values"])) <= ARROWS_UP_TO


def draw_values(axes: Axes, picture: Json, limits: tuple[float, float]) -> Any:
    """State values in colour, with walls, marks and greedy arrows where there is room."""
    values = np.array(picture["values"], float)
    image = axes.imshow(values, "Oranges", vmin=limits[0], vmax=limits[1], interpolation="none")
    axes.set_facecolor("#e9ecf0")
    if "marks" not in picture:
        axes.locator_params(integer=True)
        return image
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#9aa3af")
    marks = np.array([list(row) for row in picture["marks"]])
    walls = np.where(marks == "#", 0.22, np.nan)
    axes.imshow(walls, "gray", vmin=0, vmax=1, interpolation="none")
    if has_arrows(picture):
        actions = np.array(picture["actions"], float)
        rows, columns = np.nonzero(np.isfinite(actions) & (marks != "#"))
        down, right = np.array(picture["moves"])[actions[rows, columns].astype(int)].T
        dark = values[rows, columns] > limits[0] + 0.6 * (limits[1] - limits[0])
        arrows: dict[str, Any] = {
            "pivot": "middle",
            "angles": "xy",
            "units": "xy",
            "scale": 2,
            "width": 0.07,
        }
        colours = list(np.where(dark, "white", "#1b2430"))
        axes.quiver(columns, rows, right, down, color=colours or "k", headwidth=4, **arrows)
        for row, column in np.argwhere((marks != "#") & (marks != ".")):
            inset = 0.3 if marks[row, column] == "S" else 0  # clear of the arrow
            place = (column - inset, row - inset, marks[row, column])
            axes.text(*place, ha="center", va="center", weight="bold", size=8)
    return image


def draw_actions(figure: Figure, axes: Axes, picture: Json) -> None:
    from matplotlib import colormaps

    count = picture["n_actions"]
    image = axes.imshow(
        np.array(picture["actions"], float),
        colormaps["viridis"].resampled(count),
        vmin=-0.5,
        vmax=count - 0.5,
        interpolation="none",
    )
    axes.set(facecolor="#e9ecf0", title="Greedy action")
    axes.locator_params(integer=True)
    figure.colorbar(image, shrink=0.8, ticks=range(0, count, -(-count // 10)), label="action")
