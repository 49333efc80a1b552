"""What a user asks a sweep to run: a recipe, the values to try, and the seeds."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from threading import TIMEOUT_MAX
from typing import Any

import numpy as np
import tomli_w

from dynaloop.core.errors import DynaloopError
from dynaloop.core.settings import whole_number
from dynaloop.runs.recipe import (
    CODE_KEYS,
    overridden,
    parse_value,
    preset_names,
    read_recipe,
    refuse_code,
)

MAX_CELLS = 200_000


@dataclass(frozen=True)
class Grid:
    """`recipe` holds what all cells share. `axes` maps dotted keys to the values to try."""

    recipe: dict[str, Any]
    axes: dict[str, list[Any]]

    @property
    def seeds(self) -> Sequence[int]:
        if "seed" in self.axes:
            return list(dict.fromkeys(whole_number("seed", seed) for seed in self.axes["seed"]))
        first = whole_number("seed", self.recipe.get("seed", 0))
        return range(first, first + whole_number("seeds", self.recipe.get("seeds", 1), least=1))

    @property
    def cell_timeout(self) -> float | None:
        seconds = self.recipe.get("cell_timeout", math.inf)
        if type(seconds) not in (int, float) or not seconds > 0:
            raise DynaloopError(f"cell_timeout cannot be {seconds!r}. Give seconds above 0.")
        return seconds if seconds < TIMEOUT_MAX else None

    def points(self) -> Iterator[dict[str, Any]]:
        axes = {key: values for key, values in self.axes.items() if key != "seed"}
        return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def refuse_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise DynaloopError(
            f"The sweep has {cells:,} cells, and the limit is {MAX_CELLS:,}. "
            "Give fewer values or fewer seeds."
        )


def parse_axes(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """`key=a,b,c` or `key=[a,b,c]`."""
    axes: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not (key and text):
            raise DynaloopError(f"Cannot read --grid {assignment!r}. Write it as key=a,b,c.")
        values = parse_value(text)
        if not isinstance(values, list):
            values = parse_value(f"[{text}]")
        if not isinstance(values, list):
            words = text.removeprefix("[").removesuffix("]").split(",")
            values = [parse_value(word.strip()) for word in words if word.strip()]
        axes[key] = axes.get(key, []) + values
    return axes


def _flattened(axes: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(axes, Mapping):
        raise DynaloopError("The grid must be a table of lists, such as alpha = [0.1, 0.5].")
    for key, values in axes.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{prefix}{key}.")
        elif isinstance(values, list | tuple | range | np.ndarray) and len(values):
            yield f"{prefix}{key}", values
        else:
            raise DynaloopError(
                f"The grid's {prefix}{key} cannot be {values!r:.60}. Give a list of values to try."
            )


def _storable(name: str, value: Any) -> Any:
    """The value as a recipe file would give it back."""

    def plain(part: Any) -> Any:
        if isinstance(part, np.ndarray | np.generic):
            return part.tolist()
        return list(part) if isinstance(part, range) else os.fspath(part)

    try:
        value = json.loads(json.dumps(value, default=plain))
        tomli_w.dumps({name: value})
    except (TypeError, ValueError) as error:
        raise DynaloopError(
            f"A sweep cannot store {name} = {value!r:.60}. Give numbers, text, lists or "
            "tables, a log as the path of its file, and an environment by name."
        ) from error
    return value


def _is_environment(source: Any) -> bool:
    name = os.fspath(source)
    suffix = Path(name).suffix.lower()
    if suffix == ".toml" or os.path.isdir(name) or (os.path.isfile(name) and not suffix):
        return False
    # Ids end in a version, classes have a colon and mazes a suffix.
    return bool(re.search(r"-v\d+$|[:.]", name)) or not get_close_matches(name, preset_names())


def read_grid(
    source: Any,
    axes: Mapping[str, Any],
    overrides: Mapping[str, Any],
    trusted: Sequence[str] | None = None,
) -> Grid:
    """From a preset, a recipe file, a folder, a dict or an environment to train in.

    A file's Python classes must be named again: in `overrides`, in `axes` or else in `trusted`.
    """
    if not isinstance(source, Mapping | str | os.PathLike):
        raise DynaloopError(
            f"Cannot sweep a {type(source).__name__}. Give a preset, a recipe or an environment "
            "by name, such as 'Taxi-v4' or 'my_env.py:MyEnv'."
        )
    from_file = not isinstance(source, Mapping) and not _is_environment(source)
    if from_file:
        recipe = read_recipe(str(source))
    else:
        recipe = dict(source) if isinstance(source, Mapping) else {"kind": "train", "env": source}
    own, given = dict(_flattened(recipe.pop("grid", {}))), dict(_flattened(axes))
    if both := given.keys() & overrides.keys():
        raise DynaloopError(f"{both.pop()} is both set and in the grid. Give it only once.")
    fixed = {*overrides, *(["seed"] if "seeds" in overrides else [])}
    merged = {key: values for key, values in own.items() if key not in fixed} | given
    for key in CODE_KEYS:
        if from_file and key not in {*overrides, *given}:
            values = merged.get(key, [recipe.get(key)])
            for name in (n for own in values for n in (own if isinstance(own, list) else [own])):
                if name not in (trusted or ()):
                    refuse_code(str(source), key, name, None if trusted is None else "--env NAME")
    if "cell_timeout" in merged:
        raise DynaloopError("All cells share one cell_timeout. Take it out of the grid.")
    if "kind" in merged:
        raise DynaloopError("A sweep is of one kind of recipe. Run a sweep for each kind.")
    if "seeds" in merged or ("seed" in given and "seeds" in overrides):
        raise DynaloopError("Give seeds as one count, or list them in the grid as seed = [3, 7].")
    points = math.prod(len(values) for key, values in merged.items() if key != "seed")
    refuse_size(points * len(merged.get("seed", [0])))
    shared = overridden(recipe, overrides)
    if shared.get("cell_timeout") is None:
        shared.pop("cell_timeout", None)
    grid = Grid(
        {key: _storable(key, value) for key, value in shared.items()},
        {key: _storable(key, values) for key, values in merged.items()},
    )
    refuse_size(points * len(grid.seeds))
    return grid
