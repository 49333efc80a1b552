"""Report sections that set what any model imagined beside the world."""

from functools import partial

import numpy as np

from dynaloop.report.page import IMAGINED, NEUTRAL, REAL, Figure, Json, Plot, Section


def _draw_returns(seen: Json, figure: Figure) -> None:
    axes, episodes = figure.subplots(), seen["episodes"]
    steps, imagined = ([one[key] for one in seen["rounds"]] for key in ("step", "imagined_return"))
    axes.plot(steps, imagined, ".--", color=IMAGINED, label="imagined")
    label = "measured in training, with exploration"
    axes.plot(episodes["end_steps"], episodes["returns"], "o", color=REAL, ms=4, label=label)
    label = "measured, final policy"
    axes.plot(seen["steps"], seen["measured"], "*", color=REAL, ms=14, label=label)
    axes.set(xlabel="real steps", ylabel="return per episode")
    axes.set_xlim(left=0)
    axes.legend()


def _draw_errors(errors: list[Json], figure: Figure) -> None:
    axes, lengths = figure.subplots(), [error["length"] for error in errors]
    model, still = (np.array([e[key] for e in errors]) for key in ("model", "standing_still"))
    moves = (still > 0).all(axis=0)
    shares = np.maximum(model[:, moves] / still[:, moves], 1e-7)
    axes.plot(lengths, shares, color=IMAGINED, alpha=0.3, linewidth=0.8)
    if moves.any():
        axes.plot(lengths, np.median(shares, axis=1), ".-", color=IMAGINED, label="model (median)")
    axes.axhline(1, color=NEUTRAL, linestyle=":", label="predicting that nothing moves")
    axes.set(xlabel="rollout length in steps", ylabel="relative error", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", which="minor", labelleft=False)
    axes.locator_params(axis="x", integer=True)
    axes.legend()


def returns_section(seen: Json, suffix: str) -> Section:
    return Section(
        f"Imagined against measured return{suffix}",
        "For the first seed. After each learning round the policy played whole episodes in the "
        "model, from the starts of real ones. Only measured returns show that it is good.",
        plot=Plot(partial(_draw_returns, seen), (8.0, 3.3)),
    )


def rollout_error_sections(errors: list[Json], suffix: str = "") -> list[Section]:
    text = (
        "The model replays the actions of episodes that it never learned from. Each thin line is "
        "one number of the observation: the model's root mean square error, as a share of the "
        "error of predicting that nothing moves."
    )
    plot = Plot(partial(_draw_errors, errors), (8.0, 3.3))
    return [Section(f"Model error against rollout length{suffix}", text, plot=plot)] * bool(errors)
