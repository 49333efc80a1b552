"""The page for planners side by side."""

from dynaloop.report.figures import draw_band
from dynaloop.report.page import Figure, Json, Page, Plot, Section, Table, budget_section, reach

AXES = {"steps": "real steps", "computation": "real and imagined steps"}


def page(summary: Json, details: Json) -> Page:
    recipe, agents = summary["recipe"], summary["agents"]

    def draw(figure: Figure) -> None:
        for axes, axis in zip(figure.subplots(1, 2, sharey=True), AXES, strict=True):
            for label, agent in agents.items():
                draw_band(axes, agent[axis], label)
            axes.axhline(summary["optimal_value"], color="#111827", linestyle=":", linewidth=1)
            axes.set(xscale="log", xlabel=AXES[axis], title=f"At equal {axis}")
        figure.axes[0].set_ylabel("value of the policy")
        lines = figure.axes[0].get_lines()
        figure.legend(lines, [*agents, "optimum"], loc="outside right center")

    sections, leaders = [], []
    for axis, unit in AXES.items():
        x = next(iter(agents.values()))[axis]["x"]
        shown = sorted({len(x) // 4, len(x) // 2, 3 * len(x) // 4, len(x) - 1})
        curves = {label: agent[axis] for label, agent in agents.items()}
        rows = [
            [label, *(f"{c['mean'][i]:.3f} ± {reach(c, i):.3f}" for i in shown)]
            for label, c in curves.items()
        ]
        sections.append(
            Section(f"At equal {axis}", "", Table([unit, *(f"{x[i]:,}" for i in shown)], rows))
        )
        middle = len(x) // 2
        best = max((curve["mean"][middle], label) for label, curve in curves.items())[1]
        leaders.append(f"after {x[middle]:,} {unit}, {best}")
    method = (
        "Each policy's exact discounted value from the start, from the world's true dynamics, "
        f"with its 95% interval over {recipe['seeds']:,} seeds. The optimum is "
        f"{summary['optimal_value']:.3f}, and chance is worth {summary['random_value']:.3f}."
    )
    return Page(
        recipe.get("title", f"Planners on {recipe['env']}"),
        f"The highest mean value: {'; '.join(leaders)}.",
        [
            Section("What is compared", method),
            *sections,
            Section("Value against cost", plot=Plot(draw)),
            budget_section(
                {label: a["budget"] for label, a in agents.items()}, "Summed over runs."
            ),
        ],
    )
