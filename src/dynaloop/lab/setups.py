"""What a page may ask for. These bounds keep every request small and quick."""

from functools import cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from dynaloop.agents.registry import RECOMMENDED, agent_class
from dynaloop.core.errors import unknown
from dynaloop.core.settings import Settings
from dynaloop.runs.recipe import load_recipe
from dynaloop.worlds.maze_text import DECOY, maze_text, parse_maze
from dynaloop.worlds.naming import make_env

MAZE = "dynaloop/Maze-v0"
MAX_SIDE = 20
MAX_RUN_STEPS = 100_000
MAX_STEPS_PER_FRAME = 500

AGENTS = {
    "q-learning": "Q-learning",
    "dyna-q": "Dyna-Q",
    "dyna-q-plus": "Dyna-Q+",
    "sweeping": "Prioritized sweeping",
    RECOMMENDED: "Dyna (recommended)",
    "rtdp": "RTDP",
    "mcts": "MCTS",
}
STORIES = {
    "dyna-maze": ("dyna-q", "q-learning", 55),
    "blocking-maze": ("dyna-q-plus", "dyna-q", 4),
    "shortcut-maze": ("dyna-q-plus", "dyna-q", 42),
}
"""Presets of `dynaloop run`, each with its two agents and a seed that goes like the median one."""

Layout = Annotated[str, Field(max_length=2 * MAX_SIDE**2)]


class CartSetup(Settings):
    horizon: int = Field(5, ge=1, le=30)
    updates: int = Field(40, ge=0, le=40)
    quadratic_drag: float = Field(0.0, ge=0, le=2)
    collection: Literal["broad", "gentle"] = "broad"
    resolution: float = Field(0.0, ge=0, le=0.5)
    fresh_starts: int = Field(0, ge=0, le=100)


class AgentSetup(Settings):
    """An agent, and the settings that the two need not share."""

    agent: str
    planning_steps: int = Field(50, ge=0, le=200)
    kappa: float = Field(1e-3, ge=0, le=0.1)
    simulations: int = Field(50, ge=1, le=200)
    rollout_depth: int = Field(20, ge=0, le=50)

    @field_validator("agent")
    @classmethod
    def _offered(cls, name: str) -> str:
        if name not in AGENTS:
            raise unknown("agent", name, AGENTS)
        return name


class MazeSetup(Settings):
    """All that a race starts from, and all that its URL holds."""

    layout: Layout
    later_layout: Layout | None = None
    change_after: int = Field(0, ge=0, le=MAX_RUN_STEPS)
    slip: float = Field(0.0, ge=0, le=0.4)  # from 0.5 on, a move's likeliest outcome can be a slip
    seed: int = Field(0, ge=0, le=999_999)
    alpha: float = Field(0.1, gt=0, le=1)
    gamma: float = Field(0.95, ge=0, le=0.99)
    epsilon: float = Field(0.1, ge=0, le=1)
    model: Literal["last", "counts"] = "last"
    a: AgentSetup
    b: AgentSetup

    @field_validator("layout", "later_layout")
    @classmethod
    def _drawable(cls, layout: str | None) -> str | None:
        if layout is None:
            return None
        grid = parse_maze(layout)
        if max(grid.shape) > MAX_SIDE or np.any(grid == DECOY):
            raise ValueError(
                f"The lab shows mazes of at most {MAX_SIDE} cells a side, with no decoy exit. "
                "Use dynaloop train for others."
            )
        return maze_text(grid)

    @model_validator(mode="after")
    def _world_exists(self) -> Self:
        make_env(MAZE, self.env_args)
        return self

    @property
    def sides(self) -> dict[str, AgentSetup]:
        return {"a": self.a, "b": self.b}

    @property
    def env_args(self) -> dict[str, Any]:
        names = {"layout", "slip", "later_layout", "change_after"}
        return self.model_dump(include=names, exclude_defaults=True)

    def settings_of(self, side: str) -> dict[str, Any]:
        """The shared settings and its own, as far as that side's agent has them."""
        offered = dict(self) | dict(self.sides[side])
        return {name: offered[name] for name in controls_of(self.sides[side].agent)}


class Advance(Settings):
    steps: int = Field(ge=0, le=MAX_STEPS_PER_FRAME)
    explain: bool = False


class Stroke(Settings):
    """Cells to turn into wall or floor; or, for the goal or the start, where to move it."""

    cells: list[Annotated[int, Field(ge=0)]] = Field(min_length=1, max_length=MAX_SIDE**2)
    mark: Literal["#", ".", "G", "S"]


def class_of(agent: str) -> Any:
    return agent_class(agent, make_env("dynaloop/DynaMaze-v0", {}))


@cache
def controls_of(agent: str) -> list[str]:
    offered = [*MazeSetup.model_fields, *AgentSetup.model_fields]
    return [name for name in offered if name in class_of(agent).Settings.model_fields]


def story(preset: str) -> dict[str, Any]:
    """A preset as a race: its set-up, and the step at which it is over, if there is one."""
    recipe: Any = load_recipe(preset, {})
    world: Any = make_env(recipe.env, recipe.env_args).unwrapped
    values = dict(world.settings) | recipe.settings
    shared = {name: value for name, value in values.items() if name in MazeSetup.model_fields}
    own = {name: value for name, value in values.items() if name in AgentSetup.model_fields}
    *agents, seed = STORIES[preset]
    a, b = (own | {"agent": agent} for agent in agents)
    return {
        "setup": MazeSetup.checked(shared | {"a": a, "b": b, "seed": seed}).model_dump(),
        "ends_at": None if recipe.training_episodes else recipe.steps,
    }


@cache
def catalogue() -> dict[str, Any]:
    """What the maze page builds its controls from."""
    return {
        "agents": {name: {"title": AGENTS[name], "controls": controls_of(name)} for name in AGENTS},
        "stories": {preset: story(preset) for preset in STORIES},
        "max_run_steps": MAX_RUN_STEPS,
        "max_steps_per_frame": MAX_STEPS_PER_FRAME,
    }
