"""One command serves continuous and discrete logs. These choose the kind of recipe."""

from typing import Any

from dynaloop.core.errors import DynaloopError
from dynaloop.core.settings import Settings
from dynaloop.runs.recipe import kind_module
from dynaloop.workflows.logs.sources import opened


def _recipe(command: str, discrete: bool, values: dict[str, Any]) -> Settings:
    given = {
        key: value for key, value in values.items() if value is not None and value is not False
    }
    return kind_module(command + "-discrete" * discrete).Recipe.checked(given)


def fit_recipe(**values: Any) -> Settings:
    continuous, discrete = (
        any(values.get(key) is not None for key in keys)
        for keys in (("inputs", "outputs"), ("state", "action"))
    )
    if continuous == discrete:
        raise DynaloopError(
            "Name the columns: either --inputs and --outputs for a continuous plant, "
            "or --state and --action for discrete decisions."
        )
    return _recipe("fit", discrete, values)


def improve_recipe(**values: Any) -> Settings:
    with opened(values["model"], "model.json", "fit") as stored:
        discrete = stored["kind"] == "discrete"
    return _recipe("improve", discrete, values | ({"anyway": None} if discrete else {}))


def verdict_recipe(**values: Any) -> Settings:
    with opened(values["policy"], "policy.json", "improve") as stored:
        discrete = stored["kind"] == "discrete"
    return _recipe("verdict", discrete, values)
