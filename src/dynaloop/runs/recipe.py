"""Reading recipes: a preset or a TOML file, changed by `key=value` overrides."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from dynaloop.core.errors import DynaloopError, unknown
from dynaloop.core.formats import check_format
from dynaloop.core.settings import Settings
from dynaloop.core.store import PathLike, read_text

WORKFLOWS = Path(__file__).parents[1] / "workflows"
PRESETS = WORKFLOWS / "presets"
RECIPE_FORMAT = 1
MAX_RECIPE_BYTES = 20_000_000
CODE_KEYS = ("env", "baseline", "wrap")  # those that may name Python code


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


@cache
def modules_by_kind(suffix: str = "") -> dict[str, str]:
    """By kind, the module of its recipe, or with "_page" that of its page."""
    named = {page.stem.removesuffix("_page"): page.parent for page in WORKFLOWS.glob("*/*_page.py")}
    return {
        name.replace("_", "-"): f"dynaloop.workflows.{folder.name}.{name}{suffix}"
        for name, folder in sorted(named.items())
        if (folder / f"{name}{suffix}.py").exists()
    }


def kind_module(kind: object, suffix: str = "") -> ModuleType:
    if not isinstance(kind, str) or kind not in modules_by_kind(suffix):
        raise unknown("kind of recipe", str(kind), modules_by_kind(suffix))
    return import_module(modules_by_kind(suffix)[kind])


def kind_of(recipe: Settings) -> str:
    return type(recipe).__module__.rpartition(".")[2].replace("_", "-")


def parse_value(text: str) -> Any:
    """What a user typed, read as TOML, or else as a bare word."""
    # Left as a word, Python's spelling False would count as true.
    literal = text.lower() if text.lower() in ("true", "false") else text
    try:
        return tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise DynaloopError(f"Cannot read --set {assignment!r}. Write it as key=value.")
        overrides[key] = parse_value(text)
    return overrides


def overridden(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A changed copy of `values`. A dotted key in `overrides` reaches into a table."""
    values = dict(values)
    for dotted, value in overrides.items():
        *tables, key = dotted.split(".")
        table = values
        for name in tables:
            if not isinstance(table.setdefault(name, {}), dict):
                raise DynaloopError(f"Cannot set {dotted}: {name} is not a table. Set {name}.")
            table[name] = dict(table[name])  # copied, to leave the caller's alone
            table = table[name]
        table[key] = value
    return values


def build_recipe(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Validate a recipe."""
    values = overridden(values, overrides)
    check_format(values.pop("format", RECIPE_FORMAT), RECIPE_FORMAT, "The recipe")
    if "grid" in values:
        raise DynaloopError("The recipe has a grid. Run it with `dynaloop sweep`.")
    if "cell_timeout" in values:
        raise DynaloopError("Only a sweep has a cell_timeout. Remove it, or use `dynaloop sweep`.")
    if "kind" not in values:
        raise DynaloopError('The recipe does not say its kind. Add a line such as kind = "train".')
    return kind_module(values.pop("kind")).Recipe.checked(values)


def read_recipe(source: PathLike) -> dict[str, Any]:
    """The unchecked values that a preset's name, a TOML file or a run folder stands for."""
    path = Path(source)
    if str(source) in preset_names():
        path = PRESETS / f"{source}.toml"
    elif path.is_dir():
        path /= "recipe.toml"
    elif not path.suffix and not path.exists():
        raise unknown("preset", str(source), preset_names())
    try:
        values = tomllib.loads(read_text(path, "recipe", MAX_RECIPE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise DynaloopError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    check_format(values.pop("format", RECIPE_FORMAT), RECIPE_FORMAT, path)
    return values


def code_names(values: Mapping[str, Any]) -> dict[str, str]:
    named = {key: values[key] for key in CODE_KEYS if isinstance(values.get(key), str)}
    wrappers = values["wrap"] if isinstance(values.get("wrap"), list) else []
    return named | {f"wrap.{place}": name for place, name in enumerate(wrappers)}


def refuse_code(source: PathLike, key: str, name: object, option: str | None = None) -> None:
    """Reading a file never runs code, so the user must name any Python object themselves."""
    if ":" in str(name):
        raise DynaloopError(
            f"{source} names Python code, {name!r}, and a recipe may not run code. If you "
            f"trust it, give the same name on the command line: {option or f'--set {key}=NAME'}."
        )


def load_recipe(source: PathLike, overrides: Mapping[str, Any]) -> Settings:
    values = read_recipe(source)
    for key in CODE_KEYS:
        if key not in overrides:
            refuse_code(source, key, values.get(key))
    return build_recipe(values, overrides)
