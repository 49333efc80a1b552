"""Two agents, each in its own copy of one maze, stepped together and edited together."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.lab import frames
from dynaloop.lab.setups import MAX_RUN_STEPS, MAZE, MazeSetup, Stroke, class_of
from dynaloop.runs.result import Result
from dynaloop.runs.run import with_recipe
from dynaloop.tabular.watching import watch
from dynaloop.workflows.train import train
from dynaloop.worlds.maze_text import FLOOR, GOAL, START, WALL, maze_text, parse_maze
from dynaloop.worlds.naming import make_env

EVALUATION_EPISODES = 20  # few, since MCTS searches before every step of each
TITLE = "A race in the lab"
EDITED_TITLE = "A race in the lab, edited while it ran: its recipe does not reproduce it"


def painted(layout: str, stroke: Stroke) -> str:
    """The start and the goal can be moved, but never painted over."""
    grid = parse_maze(layout).copy()
    cells, mark = grid.reshape(-1), ord(stroke.mark)
    if max(stroke.cells) >= len(cells):
        raise DynaloopError(
            f"The maze has no cell {max(stroke.cells)}. Give 0 to {len(cells) - 1}."
        )
    free = [cell for cell in stroke.cells if cells[cell] in (WALL, FLOOR)]
    if free and mark in (START, GOAL):
        cells[cells == mark], free = FLOOR, free[-1:]
    cells[free] = mark
    return maze_text(grid)


def _painted_layouts(holder: Any, stroke: Stroke) -> dict[str, str]:
    """An edit reaches the layout that a story has yet to switch to, so that it survives."""
    layouts = {name: getattr(holder, name) for name in ("layout", "later_layout")}
    return {name: painted(text, stroke) for name, text in layouts.items() if text is not None}


def _fixed_parts(setup: MazeSetup) -> list[Any]:
    world = setup.layout, setup.later_layout, setup.change_after
    return [*world, setup.seed, setup.model, setup.a.agent, setup.b.agent]


class Race:
    """`setup` follows every edit, and `first_setup` is what the first step was taken in."""

    def __init__(self, setup: MazeSetup) -> None:
        self.steps = 0
        self.edited_at: list[int] = []
        self._line_up(setup)

    def _line_up(self, setup: MazeSetup) -> None:
        self.agents = {
            side: class_of(chosen.agent)(
                make_env(MAZE, setup.env_args), seed=setup.seed, **setup.settings_of(side)
            )
            for side, chosen in setup.sides.items()
        }
        for agent in self.agents.values():
            watch(agent)
        self._imagined_before = dict.fromkeys(self.agents, 0)
        self.setup = self.first_setup = setup

    def advance(self, steps: int) -> None:
        steps = min(steps, MAX_RUN_STEPS - self.steps)
        for side, agent in self.agents.items():
            self._imagined_before[side] = agent.budget.imagined
            agent.learn(steps)
        self.steps += steps

    def tune(self, changes: Mapping[str, Any]) -> None:
        """Move sliders. `changes` is part of a set-up, with a table for `a` or `b`."""
        values = self.setup.model_dump()
        for name, value in changes.items():
            both_tables = isinstance(value, dict) and isinstance(values.get(name), dict)
            values[name] = values[name] | value if both_tables else value
        setup = MazeSetup.checked(values)
        if _fixed_parts(setup) != _fixed_parts(self.setup):
            raise DynaloopError("Only sliders can change in a race. Start a new race for the rest.")
        self._change(setup, {side: {"slip": setup.slip} for side in self.agents})

    def paint(self, stroke: Stroke) -> None:
        setup = MazeSetup.checked(self.setup.model_dump() | _painted_layouts(self.setup, stroke))
        worlds = {side: agent.env.unwrapped.settings for side, agent in self.agents.items()}
        self._change(setup, {side: _painted_layouts(worlds[side], stroke) for side in worlds})

    def _change(self, setup: MazeSetup, world_changes: Mapping[str, Mapping[str, Any]]) -> None:
        if not self.steps:
            self._line_up(setup)
            return
        before = self._conditions()
        for side, agent in self.agents.items():
            agent.env.unwrapped.edit(**world_changes[side])
            agent.configure(**setup.settings_of(side))
        self.setup = setup
        if self._conditions() != before and self.edited_at[-1:] != [self.steps]:
            self.edited_at.append(self.steps)

    def _conditions(self) -> list[Any]:
        return [(agent.settings, agent.env.unwrapped.settings) for agent in self.agents.values()]

    def frame(self, explain: bool = False) -> dict[str, Any]:
        """All that the page draws. No frame depends on an earlier one, so any may be lost."""
        marks = np.unique(np.linspace(0, self.steps, frames.CURVE_POINTS).round().astype(int))
        sides = {
            side: frames.view(agent, marks, explain)
            | {"imagined_before": self._imagined_before[side]}
            for side, agent in self.agents.items()
        }
        return {
            "setup": self.setup.model_dump(),
            "steps": self.steps,
            "edited_at": self.edited_at[:: len(self.edited_at) // frames.CURVE_POINTS + 1],
            "curve_steps": marks,
            "sides": sides,
        }

    def result(self) -> Result:
        """The watched agents, measured as `dynaloop run` measures. The race is left as it is."""
        if not self.steps:
            raise DynaloopError(
                "The race has not begun, so there is nothing to export. Press Play."
            )
        first, tables, agents = self.first_setup, {}, {}
        for side, chosen in first.sides.items():
            label = f"{side.upper()} {chosen.agent}"
            tables[label] = {"agent": chosen.agent, **first.settings_of(side)}
            agents[label] = deepcopy(self.agents[side])
            watch(agents[label], 0)
        recipe = train.Recipe.checked(
            {
                "title": EDITED_TITLE if self.edited_at else TITLE,
                "env": MAZE,
                "env_args": first.env_args,
                "seed": first.seed,
                "steps": self.steps,
                "episodes": EVALUATION_EPISODES,
                "curve": "cumulative_reward",
                "agents": tables,
            }
        )
        result = with_recipe(train.result_of(recipe, agents), recipe)
        if self.edited_at:
            result.summary["edited"] = {
                "recipe_reproduces": False,
                "after_steps": self.edited_at.copy(),
                "last_env_args": self.setup.env_args,
            }
        return result
