"""Fit a count model to logs of discrete decisions."""

from dataclasses import asdict, fields
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Settings
from dynaloop.data.decisions import ENDED, DecisionLayout, Decisions, read_decisions
from dynaloop.runs.result import Result
from dynaloop.tabular.offline.counts import CountModel, usable
from dynaloop.workflows.logs.choices import MAX_PAIRS, MIN_VISITS, goal_template
from dynaloop.workflows.logs.sources import Logs, Name, Names, document

MIN_ROWS = 50


class Recipe(Settings):
    """docs/discrete-logs.md explains each setting."""

    logs: Logs
    state: Annotated[Names, Field(min_length=1)]
    action: Name
    reward: Name | None = None
    episode: Name | None = None
    time: Name | None = None
    next_state: Names = ()
    terminated: Name | None = None
    endings: Literal["final", "cut"] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.next_state and len(self.next_state) != len(self.state):
            raise ValueError("next_state and state differ in length. Give a column for each part.")
        return self


def check(recipe: Recipe) -> tuple[Decisions, DecisionLayout]:
    """The log, if it has the columns."""
    layout = DecisionLayout(
        **{each.name: getattr(recipe, each.name) for each in fields(DecisionLayout)}
    )
    return read_decisions(recipe.logs, layout), layout


def run(recipe: Recipe, progress: Progress) -> Result:
    log, layout = check(recipe)
    steps, states, actions = log.steps, len(log.states), len(log.actions)
    rows = int(usable(steps, states).sum())
    if states * actions > MAX_PAIRS or states > max(0.9 * len(steps.state), MIN_ROWS):
        raise DynaloopError(
            f"{log.source}, column {recipe.state[0]!r}: {states:,} states and {actions:,} actions "
            "are too many to count. Bin them, or for continuous signals use --inputs and --outputs."
        )
    if rows < MIN_ROWS:
        raise DynaloopError(
            f"{log.source} has too few rows: {rows} with a known outcome, and at least {MIN_ROWS} "
            "are needed. Log more."
        )
    visits = CountModel.fit(steps, states, actions).visits
    choices = (visits >= MIN_VISITS).sum(axis=1) >= 2
    ended, episodes = int(np.sum(steps.next_state == ENDED)), len(steps.firsts)
    notes = [
        *log.notes,
        f"Episodes that end at their last row: {ended:,}. Cut there: {episodes - ended:,}.",
    ]
    if rows < len(steps.state):
        notes.append(f"{len(steps.state) - rows:,} rows lead to no known state, and are left out.")
    if not recipe.reward:
        notes.append("No reward column was named. State the rewards or costs in goal.toml.")
    thin = (
        f"No state has two actions with {MIN_VISITS} visits each, so improvement would keep "
        "every decision. Log more, or use coarser states."
    )
    summary = {
        "fit_to_plan_on": bool(choices.any()),
        "problems": [] if choices.any() else [thin],
        "notes": notes,
        "episodes": episodes,
        "states": states,
        "actions": actions,
        "pairs_seen": int(np.count_nonzero(visits)),
        "min_visits": MIN_VISITS,
        "pairs_with_evidence": int(np.sum(visits >= MIN_VISITS)),
        "states_with_a_choice": int(choices.sum()),
        "share_of_rows_with_a_choice": float(visits[choices].sum() / rows),
        "budget": asdict(Budget(real=len(steps.state))),
    }
    counts, pairs = np.unique(visits[visits > 0], return_counts=True)
    stored = document(
        "discrete",
        layout=asdict(layout),
        source=log.source,
        states=log.states,
        actions=log.actions,
        steps=steps._asdict(),
    )
    files = {"model.json": stored, "goal.toml": goal_template(log, layout).encode()}
    return Result(summary, {"visits": counts.tolist(), "pairs": pairs.tolist()}, files)
