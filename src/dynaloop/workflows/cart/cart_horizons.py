"""The cart experiment at several horizons, drags and collections, at matched update counts."""

from dataclasses import asdict
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Settings
from dynaloop.runs.result import Result
from dynaloop.workflows.cart import cart

Some = Field(min_length=1, max_length=20)
SWEPT = {"quadratic_drags": "quadratic_drag", "collections": "collection", "horizons": "horizon"}


class Recipe(Settings):
    """Every combination of the three lists. The table `cart` holds settings common to all."""

    horizons: Annotated[tuple[int, ...], Some] = (5, 15)
    quadratic_drags: Annotated[tuple[float, ...], Some] = (0.0, 0.6)
    collections: Annotated[tuple[Literal["broad", "gentle"], ...], Some] = ("broad", "gentle")
    updates: int = 40
    resolution: float = 0.0
    cart: dict[str, Any] = Field(default_factory=dict)


def check(recipe: Recipe) -> tuple[list[dict[str, Any]], list[cart.Recipe]]:
    """The cases, and a valid recipe for each."""
    common = {"updates": recipe.updates, "resolution": recipe.resolution}
    for own, name in (SWEPT | {name: name for name in common}).items():
        if name in recipe.cart:
            raise DynaloopError(f"cart.{name} would be overridden. Set {own} instead.")
    cases = [
        dict(zip(SWEPT.values(), values, strict=True))
        for values in product(*(getattr(recipe, name) for name in SWEPT))
    ]
    return cases, [cart.Recipe.checked(recipe.cart | common | case) for case in cases]


def run(recipe: Recipe, progress: Progress) -> Result:
    cases, recipes = check(recipe)
    rows: list[dict[str, Any]] = []
    totals: dict[str, Budget] = {}
    for case, each in zip(cases, recipes, strict=True):
        _, rehearsal = cart.rehearse_on_cart(each, lambda *_: progress(len(rows), len(cases)))
        rows.append(case | cart.summarise(rehearsal))
        for name, spent in rehearsal.budget.items():
            totals[name] = totals.get(name, Budget()) + spent
    return Result({"cases": rows, "budget": {name: asdict(each) for name, each in totals.items()}})
