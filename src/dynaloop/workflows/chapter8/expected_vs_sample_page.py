"""The page for expected against sample updates."""

import numpy as np

from dynaloop.report.page import Figure, Json, Page, Plot, Section, Table


def page(summary: Json, details: Json) -> Page:
    curves = summary["curves"]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for curve in curves:
            cost = np.append(0, curve["samples"]) / curve["branching"]
            axes.plot(cost, [1, *curve["rms_error"]], label=f"sample, b = {curve['branching']:,}")
        axes.plot([0, 1, 1, 2], [1, 1, 0, 0], "--", color="#111827", label="expected")
        axes.set(xlabel="computation, in expected updates", ylabel="RMS error")
        axes.locator_params(axis="x", nbins=5)
        axes.legend()

    rows = []
    for curve in curves:
        b = curve["branching"]
        at = [curve["samples"].index(t) for t in (max(b // 10, 1), b, 2 * b)]
        rows.append(
            [f"{b:,}", *(f"{curve['rms_error'][i]:.3f} ({curve['theory'][i]:.3f})" for i in at)]
        )
    return Page(
        "Expected against sample updates",
        f"With {rows[-1][0]} successors, a tenth of the cost of one expected update leaves an "
        f"error of {rows[-1][1].split()[0]}, from 1.",
        [
            Section(
                "RMS error after t sample updates",
                f"Over {summary['recipe']['runs']:,} runs. In brackets is the theory, "
                "sqrt((b - 1) / (b t)). An expected update costs as much as b of them.",
                Table(["b", "t = b / 10, at least 1", "t = b", "t = 2b"], rows),
            ),
            Section("Error against computation", plot=Plot(draw)),
        ],
    )
