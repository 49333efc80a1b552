"""Running a recipe."""

from functools import cache
from importlib.metadata import version

from dynaloop.core.protocols import Progress, no_progress
from dynaloop.core.settings import Settings
from dynaloop.runs.recipe import kind_module, kind_of
from dynaloop.runs.result import Result

RESULT_FORMAT = 1

library_version = cache(version)


def run_recipe(recipe: Settings, progress: Progress = no_progress) -> Result:
    """Run a validated recipe."""
    return with_recipe(kind_module(kind_of(recipe)).run(recipe, progress), recipe)


def with_recipe(result: Result, recipe: Settings) -> Result:
    """The result, whose summary gains its format, kind and recipe."""
    result.summary = {
        "format": RESULT_FORMAT,
        "kind": kind_of(recipe),
        "recipe": recipe.model_dump(mode="json", exclude_none=True),
        **result.summary,
    }
    return result
