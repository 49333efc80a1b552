"""The page for on-policy against uniform planning."""

from dynaloop.report.figures import draw_band
from dynaloop.report.page import Figure, Json, Page, Plot, Section, Table, reach


def page(summary: Json, details: Json) -> Page:
    recipe, panels = summary["recipe"], summary["panels"]
    shape = len(recipe["states"]), len(recipe["branching"])

    def draw(figure: Figure) -> None:
        for axes, panel in zip(figure.subplots(*shape, squeeze=False).flat, panels, strict=True):
            for label, curve in reversed(panel["curves"].items()):
                draw_band(axes, curve, label)
            axes.set_title(f"{panel['states']:,} states, b = {panel['branching']}")
            axes.locator_params(axis="x", nbins=3)
        figure.axes[0].legend()
        figure.supxlabel("expected updates", size=10)
        figure.supylabel("value of the start state", size=10)

    rows, early_leads, late_losses = [], 0, 0
    for panel in panels:
        lead, early = panel["lead"], min(1, len(panel["lead"]["x"]) - 1)
        cells = [
            f"{lead['mean'][i]:+.2f} ± {reach(lead, i):.2f} at {lead['x'][i]:,}"
            for i in (early, -1)
        ]
        rows.append([f"{panel['states']:,}", str(panel["branching"]), *cells])
        early_leads += lead["low"][early] > 0
        late_losses += lead["high"][-1] < 0
    return Page(
        "On-policy against uniform planning",
        f"Of {len(panels)} kinds of task, on-policy planning is ahead early in {early_leads}, "
        f"and uniform planning is ahead at the end in {late_losses}.",
        [
            Section(
                "The on-policy lead",
                "The greedy policy's exact value from the start, on-policy minus uniform, with its "
                f"95% interval over {recipe['tasks']:,} tasks, at so many updates. Both plan in "
                "the true model, and take no real step.",
                Table(["states", "b", "early", "late"], rows),
            ),
            Section("Value against updates", plot=Plot(draw, (8.0, 0.6 + 2.3 * shape[0]))),
        ],
    )
