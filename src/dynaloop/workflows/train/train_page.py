"""The page for a training run."""

from functools import partial

import numpy as np

from dynaloop.report.figures import draw_actions, draw_band, draw_values, fit_to_means, has_arrows
from dynaloop.report.imagination import returns_section, rollout_error_sections
from dynaloop.report.page import (
    REAL,
    Figure,
    Json,
    Page,
    Plot,
    Section,
    Table,
    budget_section,
    estimate_cells,
    estimate_text,
)

CURVE_NAMES = {
    "return": "Return per episode",
    "length": "Steps per episode",
    "cumulative_reward": "Cumulative reward",
}


def _rivals(agent: Json) -> dict[str, Json]:
    """Those that were measured, the one that the verdict is against first."""
    named = {agent.get("baseline"): agent.get("baseline_return")}
    named["the untrained policy"] = agent["untrained_return"]
    return {str(name): measured for name, measured in named.items() if measured}


def _source(agents: Json) -> str:
    return "imagined" if any("return_in_model" in each for each in agents.values()) else "measured"


def _final_return(agent: Json) -> Json:
    return agent.get("return_in_model") or agent["measured_return"]


def _measured_section(agents: Json) -> Section:
    rows, cut, title = [], "", f"{_source(agents).capitalize()} return"
    for label, agent in agents.items():
        rivals = [(f"  {name}", measured) for name, measured in _rivals(agent).items()]
        for name, measured in ((label, _final_return(agent)), *rivals):
            if measured:
                episodes = f"{measured['episodes']:,}"
                if measured["cut_episodes"]:
                    episodes += f" ({measured['cut_episodes']:,} cut)"
                    cut = f" Cut means not over after {measured['max_episode_steps']:,} steps."
                verdict = agent["verdict"] if name == label else ""
                length = f"{measured['mean_length']:.1f}"
                rows.append([name, *estimate_cells(measured), episodes, length, verdict])
    if not rows:
        return Section(title, "No policy was evaluated.")
    seeds = max(len(each["per_seed"]) for each in map(_final_return, agents.values()) if each)
    over = f"{seeds} seeds" if seeds > 1 else "episodes of one seed (--seeds adds more)"
    return Section(
        title,
        "The greedy policy and its best rival, run from the same starts. "
        f"Intervals are over {over}.{cut}",
        Table(["", "return", "95% interval", "episodes", "length", "verdict"], rows),
    )


def _training_section(recipe: Json, agents: Json) -> Section:
    title, curves = CURVE_NAMES[recipe["curve"]], {a: agents[a]["curve"] for a in agents}
    unit = "episode" if "training_episodes" in recipe else "step"
    xs = sorted(set.intersection(*(set(curve["x"]) for curve in curves.values())))
    # Episode lengths fall early; cumulative reward tells most at the end.
    shares = (0.04, 0.06, 0.1, 0.2, 0.5, 1) if unit == "episode" else (1 / 3, 1 / 2, 2 / 3, 1)
    shown = sorted({xs[max(round(share * len(xs)) - 1, 0)] for share in shares if xs})
    rows = []
    for label, curve in curves.items():
        places = [list(curve["x"]).index(x) for x in shown]
        spread = [f" ± {sd:.2g}" if unit == "step" and sd else "" for sd in curve["sd"]]
        rows.append([label, *(f"{curve['mean'][i]:.4g}{spread[i]}" for i in places)])
    seeds = max(agent["seeds"] for agent in agents.values())
    text = f"Exploration included. Mean of {seeds:,} seeds" + " ± standard deviation" * (
        unit == "step"
    )
    columns = [unit, *(f"{x:,}" for x in shown)]
    return Section(f"{title} in training", f"{text}.", Table(columns, rows))


def _exact_section(agents: Json) -> Section:
    rows = [
        [label, *(f"{value:.4f}" for value in (e["value"], best, max(best - e["value"], 0)))]
        for label, agent in agents.items()
        if (e := agent.get("exact")) and (best := e["optimal_value"]) is not None
    ]
    return Section(
        "Distance to the optimum",
        "Discounted value from the start, computed from the world's true dynamics, which the "
        "agent never saw.",
        Table(["", "policy", "optimum", "distance"], rows),
    )


def _draw_curves(recipe: Json, details: Json, figure: Figure) -> None:
    names = list(dict.fromkeys([recipe["curve"], "length"]))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for label, agent in details.items():
            colour = {"color": REAL} if len(details) == 1 else {}
            draw_band(axes, agent["curves"][name], label, **colour)
        xlabel = "episode" if "training_episodes" in recipe else "real steps"
        axes.set(title=CURVE_NAMES[name], xlabel=xlabel)
        axes.locator_params(axis="x", nbins=5)
        fit_to_means(axes, [y for agent in details.values() for y in agent["curves"][name]["mean"]])
        if name == "length":
            axes.set_ylim(bottom=0)
    if len(details) > 1:
        figure.axes[0].legend(figure.axes[0].get_lines(), list(details))


def _curves_section(recipe: Json, details: Json) -> Section:
    if not any(len(agent["curves"]["length"]["x"]) for agent in details.values()):
        return Section(
            "Learning curves",
            "No training episode ended, so there is none to draw. If this world never ends them, "
            "wrap it in a TimeLimit.",
        )
    bands = "95% intervals over seeds" if recipe["seeds"] > 1 else "one standard error each way"
    return Section(
        "Learning curves",
        f"Finished training episodes, exploration included. Bands are {bands}.",
        plot=Plot(partial(_draw_curves, recipe, details), (8.0, 3.3)),
    )


def _draw_maps(pictures: Json, figure: Figure) -> None:
    values = np.array([v for p in pictures.values() for r in p["values"] for v in r], float)
    limits = float(np.nanmin(values)), float(np.nanmax(values))
    if all(map(has_arrows, pictures.values())):
        panels = figure.subplots(-(-len(pictures) // 3), min(len(pictures), 3), squeeze=False)
        for axes in panels.flat[len(pictures) :]:
            axes.set_visible(False)
        for axes, (label, picture) in zip(panels.flat, pictures.items(), strict=False):
            image = draw_values(axes, picture, limits)
            axes.set_title(label)
        figure.colorbar(image, ax=panels, shrink=0.75, label="imagined value")
        return
    panels = figure.subplots(len(pictures), 2, squeeze=False)
    for (left, right), (label, picture) in zip(panels, pictures.items(), strict=True):
        figure.colorbar(draw_values(left, picture, limits), shrink=0.8, label="imagined value")
        left.set_title(label)
        draw_actions(figure, right, picture)


def _map_section(pictures: Json) -> Section:
    first, count = next(iter(pictures.values())), len(pictures)
    height, width = np.shape(first["values"])
    if has_arrows(first):
        inches = -(-count // 3) * min(4.0, 0.6 + 7 / min(count, 3) * height / width)
    else:
        inches = 3.4 * count
    return Section(
        "Policy and values",
        "What the first seed believes each state is worth, and what it does there. "
        f"It never acted in the light grey states. {first.get('note', '')}",
        plot=Plot(partial(_draw_maps, pictures), (8.0, inches), "compressed"),
    )


def _video_section(video: Json, suffix: str) -> Section:
    title = f"The policy's first measured episode{suffix}"
    if "webp" in video:
        return Section(title, video=video["webp"])
    remedy = "Without a screen, MuJoCo needs MUJOCO_GL=egl or osmesa."
    return Section(title, f"The environment could not draw it ({video['failure']}). {remedy}")


def _memory_section(histories: Json) -> Section:
    return Section(
        "Memory",
        "The policy uses past observations and actions too. Pass the state that predict() returns "
        "to its next call.",
        Table(
            ["", "steps remembered, by seed"],
            [[a, ", ".join(map(str, n))] for a, n in histories.items()],
        ),
    )


def _headline(recipe: Json, agents: Json) -> str:
    sentences, source = [], _source(agents)
    for label, agent in agents.items():
        steps = f"{agent['budget']['real'] // agent['seeds']:,} real steps"
        measured = _final_return(agent)
        if measured and recipe["curve"] != "return":
            earned = estimate_text(agent["cumulative_reward"])
            sentences.append(
                f"{label}: earned {earned} in {steps}. Its policy then {source} "
                f"{measured['mean']:.4g} in {measured['mean_length']:.1f} steps an episode."
            )
        elif measured:
            against = [
                f", against {r['mean']:.4g} for {name}" for name, r in _rivals(agent).items()
            ]
            sentences.append(
                f"{label}: {source} return {estimate_text(measured)} after {steps}"
                f"{''.join(against[:1])}."
            )
        else:
            sentences.append(f"{label}: not evaluated after {steps}.")
    return "\n".join(sentences)


def page(summary: Json, details: Json) -> Page:
    recipe, agents = summary["recipe"], summary["agents"]
    sections = [_measured_section(agents)]
    if recipe["curve"] != "return":
        sections.insert(0, _training_section(recipe, agents))
    if any("exact" in agent for agent in agents.values()):
        sections.append(_exact_section(agents))
    for label, agent in details.items():
        if video := agent.get("video"):
            sections.append(_video_section(video, f": {label}" * (len(details) > 1)))
    sections.append(_curves_section(recipe, details))
    if pictures := {label: agent["map"] for label, agent in details.items() if agent["map"]}:
        sections.append(_map_section(pictures))
    for label, agent in details.items():
        if seen := agent.get("imagination"):
            suffix = f": {label}" * (len(details) > 1)
            if _source(agents) == "measured":
                sections.append(returns_section(seen, suffix))
            sections += rollout_error_sections(seen["rollout_errors"], suffix)
    budgets = {label: agent["budget"] for label, agent in agents.items()}
    notes = ["Summed over seeds."] * (recipe["seeds"] > 1)
    if (repeat := recipe.get("action_repeat", 1)) > 1:
        notes.append(f"Each step is one decision, held for {repeat} steps of {recipe['env']}.")
    for label, agent in agents.items():
        if "violations" in agent:
            notes.append(
                f"{agent['violations']:,} of {label}'s real steps ended beyond the limits."
            )
    sections.append(budget_section(budgets, " ".join(notes)))
    if remembering := {label: a["history"] for label, a in agents.items() if "history" in a}:
        sections.append(_memory_section(remembering))
    alone = next(iter(agents.values())) if len(agents) == 1 else {}
    title = recipe.get("title") or f"{', '.join(agents)} on {recipe['env']}"
    title += " (stopped early)" * summary["stopped_early"]
    cautions = [
        f"{label}: " * (not alone) + text
        for label, agent in agents.items()
        for text in agent.get("cautions", [])
    ]
    return Page(title, _headline(recipe, agents), sections, alone.get("verdict"), cautions)
