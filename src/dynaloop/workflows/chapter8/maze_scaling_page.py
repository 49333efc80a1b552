"""The page for updates against maze size."""

from dynaloop.report.figures import draw_band
from dynaloop.report.page import Figure, Json, Page, Plot, Section, Table, budget_section


def page(summary: Json, details: Json) -> Page:
    recipe, agents = summary["recipe"], summary["agents"]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for label, agent in agents.items():
            curve = {
                k: [u[k] or u["mean"] for u in agent["updates"]] for k in ("mean", "low", "high")
            }
            draw_band(axes, curve | {"x": recipe["scales"]}, label, marker="o")
        axes.set(yscale="log", xticks=recipe["scales"], xlabel="scale", ylabel="updates")
        axes.legend(axes.get_lines(), list(agents))

    rows = [[label, *(f"{u['mean']:,.0f}" for u in a["updates"])] for label, a in agents.items()]
    text = (
        f"Updates of Q until the greedy path took at most {recipe['slack']:g} × "
        f"{summary['shortest_path']} × scale steps, checked after each episode. "
        f"Mean of {recipe['seeds']:,} seeds."
    )
    if unfinished := sum(agent["unfinished"] for agent in agents.values()):
        text += f" {unfinished:,} runs never got there, and count only the updates that they made."
    largest = ", ".join(f"{row[0]} {row[-1]}" for row in rows)
    return Page(
        recipe.get("title", "Updates against maze size"),
        f"Updates needed at scale {recipe['scales'][-1]}: {largest}.",
        [
            Section("Updates", text, Table(["scale", *map(str, recipe["scales"])], rows)),
            Section("Updates against scale", "Bands are 95% intervals.", plot=Plot(draw)),
            budget_section(
                {label: a["budget"] for label, a in agents.items()}, "Summed over runs."
            ),
        ],
    )
