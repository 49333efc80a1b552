"""From a grid to its cells. A cell is one setting and one seed, named after all that decides it."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from dynaloop.agents.base import spaces_of
from dynaloop.core.errors import DynaloopError
from dynaloop.core.reuse import file_digest
from dynaloop.core.settings import Settings
from dynaloop.data.goal_file import GoalFile
from dynaloop.runs.inputs.code import neighbours
from dynaloop.runs.inputs.files import PATH_SETTINGS, named_paths
from dynaloop.runs.inputs.record import Inputs
from dynaloop.runs.recipe import CODE_KEYS, build_recipe, kind_module, kind_of, overridden
from dynaloop.runs.studies.grid import Grid, refuse_size
from dynaloop.runs.training_recipe import TrainingRecipe
from dynaloop.runs.workers import Crashed, Worker
from dynaloop.worlds.naming import adopt_definitions, make_env, packed_definitions

NO_EFFECT = {"title", "threads", "seed", "seeds", "kept_seeds"}  # on what a cell of one seed gives


class Sources:
    """What the cells of one world need besides their settings.

    Attributes:
        in_name: The digests of the files that cells are named after, by absolute path.
        definitions: For a worker's `adopt_definitions`.
    """

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self.inputs = Inputs(recipe)
        self.definitions = packed_definitions(self.inputs.names)
        paths = [*map(str, neighbours(recipe.get("env", ""))), *named_paths(recipe)]
        self.in_name = {os.path.abspath(p): file_digest(p) for p in paths if os.path.isfile(p)}


@dataclass(frozen=True)
class Variant:
    """One point of the grid, and one agent where the recipe has several.

    Attributes:
        setting: The grid's values, for the table.
        seeds_used: How many consecutive seeds one run takes: 0 if nothing in it is random.
    """

    name: str
    setting: dict[str, Any]
    recipe: dict[str, Any]
    sources: Sources
    seeds_used: int


@dataclass(frozen=True)
class Cell:
    variant: Variant
    seed: int

    @property
    def folder(self) -> str:
        return f"cells/{self.variant.name}-{self.seed}"

    @property
    def recipe(self) -> dict[str, Any]:
        used = self.variant.seeds_used
        return self.variant.recipe | ({"seed": self.seed * used} if used else {})

    def changes(self, folder: Path) -> str:
        """Why the work in this folder is not this cell's. Empty if it is."""
        return self.variant.sources.inputs.changes(folder, self.variant.sources.in_name)


def setting_text(setting: Mapping[str, Any]) -> str:
    """As it would be typed after --set."""
    typed = {k: str(v) if isinstance(v, str | float) else json.dumps(v) for k, v in setting.items()}
    return " ".join(value if key == "label" else f"{key}={value}" for key, value in typed.items())


def _with_goal_inline(recipe: dict[str, Any]) -> dict[str, Any]:
    """As a table, a goal's keys can be swept like any others."""
    if not isinstance(path := recipe.get("goal"), str):
        return recipe
    goal = GoalFile(path).values
    if isinstance(goal.get("baseline"), str):
        goal["baseline"] = os.fspath(Path(path).parent / goal["baseline"])
    return recipe | {"goal": goal}


def _values_at(grid: Grid, point: Mapping[str, Any]) -> dict[str, Any]:
    nested = {key: value for key, value in point.items() if "." in key}
    values = grid.recipe | {key: value for key, value in point.items() if key not in nested}
    values = overridden(_with_goal_inline(values), nested)
    return {
        key: value for key, value in values.items() if key not in ("seed", "seeds", "cell_timeout")
    }


def _one_agent_each(
    recipe: TrainingRecipe, env: Any
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Split up, so that a change to one agent does not run the others again."""
    configs = recipe.agent_configs(env)
    shared = recipe.model_dump(
        mode="json", exclude_defaults=True, exclude={"agent", "agents", "settings", *NO_EFFECT}
    )
    if kind_of(recipe) == "train":  # which gives every agent the first one's usual budget
        first = next(iter(configs.values()))[0]
        shared = {"steps": first.usual_steps, "episodes": first.usual_episodes} | shared
    for label, (chosen, settings) in configs.items():
        own = chosen.Settings.checked(settings).model_dump(mode="json", exclude_defaults=True)
        table = {"agents": {label: {"agent": chosen.name, **own}}}
        yield {"label": label} if recipe.agents else {}, shared | table


def _seeds_used(recipe: Settings) -> int:
    if not hasattr(recipe, "seed") or not getattr(recipe, "fresh_starts", True):
        return 0
    return getattr(recipe, "tasks", 1)


def _spaces(name: str, arguments: dict[str, Any], wrap: list[str] | None) -> Any:
    with make_env(name, arguments, wrap=wrap) as env:
        return spaces_of(env)


class _Planner:
    """Makes each environment and reads each file once, however many points share it."""

    def __init__(self, worker: Worker | None, seconds: float | None) -> None:
        self._worker, self._seconds = worker, seconds
        self._last_space: dict[str, Any] = {}
        self.space: Callable[[str, Sources], Any] = cache(self._space)
        self._sources = cache(lambda described: Sources(json.loads(described)))

    def sources(self, recipe: Mapping[str, Any]) -> Sources:
        keys = [key for key in (*CODE_KEYS, *PATH_SETTINGS) if key in recipe]
        return self._sources(json.dumps({key: recipe[key] for key in keys}))

    def _space(self, described: str, sources: Sources) -> Any:
        name, *_ = world = json.loads(described)
        if self._worker is None:
            with sources.inputs.in_use():
                return _spaces(*world)
        # Making it may hang too. Its cells then say so, and the others go on.
        with suppress(Crashed):
            self._worker.call(adopt_definitions, sources.definitions, seconds=self._seconds)
            self._last_space[name] = self._worker.call(_spaces, *world, seconds=self._seconds)
        return self._last_space.get(name)

    def variants(self, values: dict[str, Any], point: dict[str, Any]) -> Iterator[Variant]:
        recipe = build_recipe(values, {})
        kind, fields = kind_of(recipe), type(recipe).model_fields
        getattr(kind_module(kind), "check", lambda _: None)(recipe)
        if isinstance(recipe, TrainingRecipe):
            sources = self.sources(values := recipe.model_dump(mode="json", exclude_none=True))
            world = json.dumps([values["env"], values["env_args"], values.get("wrap")])
            parts = list(_one_agent_each(recipe, self.space(world, sources)))
        else:
            own = recipe.model_dump(mode="json", exclude_defaults=True, exclude=NO_EFFECT)
            parts = [({}, own | {key: values[key] for key in own.keys() & {"goal"}})]
            sources = self.sources(parts[0][1])
        alone: dict[str, Any] = {key: 1 for key in ("seeds", "threads") if key in fields}
        for label, part in parts:
            decisive = json.dumps([kind, part, [*sources.in_name.values()]], sort_keys=True)
            name = hashlib.sha256(decisive.encode()).hexdigest()[:16]
            whole = dict(kind=kind, **part, **alone)
            yield Variant(name, label | point, whole, sources, _seeds_used(recipe))


def _merged(same: Sequence[Variant], grid: Grid) -> Variant:
    """Points that come to the same run. A key that made no difference to it is left out."""
    idle = [
        key
        for key, values in grid.axes.items()
        if len(same) >= len(values) > 1
        and len({repr(each.setting.get(key)) for each in same}) == len(values)
    ]
    return replace(same[0], setting={k: v for k, v in same[0].setting.items() if k not in idle})


def variants_of(grid: Grid) -> list[Variant]:
    """Every distinct run of the grid, each checked as far as it can be without running."""
    found = dict[str, list[Variant]]()
    with closing(Worker()) if grid.cell_timeout else nullcontext() as worker:
        planner = _Planner(worker, grid.cell_timeout)
        for point in grid.points():
            try:
                for variant in planner.variants(_values_at(grid, point), point):
                    found.setdefault(variant.name, []).append(variant)
            except DynaloopError as error:
                if not point:
                    raise
                where = setting_text(point)
                raise DynaloopError(f"Nothing was run. At {where}: {error}") from error
            refuse_size(len(found) * len(grid.seeds))
    variants = [_merged(same, grid) for same in found.values()]
    if len(grid.seeds) > 1 and not any(variant.seeds_used for variant in variants):
        remedy = "Set fresh_starts, or give" if variants[0].recipe["kind"] == "cart" else "Give"
        raise DynaloopError(f"Every seed of this recipe gives the same result. {remedy} one seed.")
    if (max(grid.seeds) + 1) * max(variant.seeds_used for variant in variants) >= 2**62:
        raise DynaloopError("The last seed would pass 2**62. Give a smaller seed.")
    return variants


def cells_of(variants: Sequence[Variant], seeds: Sequence[int]) -> list[Cell]:
    return [
        Cell(variant, seed)
        for variant in variants
        for seed in (seeds if variant.seeds_used else [0])
    ]
