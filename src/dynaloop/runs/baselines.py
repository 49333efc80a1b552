"""The user's own policy to beat: named in a recipe, or handed over from Python."""

import inspect
from typing import Annotated, Any

from pydantic import AfterValidator

from dynaloop.agents.adapter import PolicyAdapter
from dynaloop.core.errors import DynaloopError
from dynaloop.core.reuse import Fingerprint
from dynaloop.worlds.naming import importable_name, imported


class GivenPolicy(str):
    """Stands in a recipe for an object of this process. Its text changes when the object does."""

    policy: Any


def _named(baseline: Any) -> str | None:
    if baseline is None or isinstance(baseline, str):
        return baseline
    is_definition = inspect.isfunction(baseline) or inspect.isclass(baseline)
    if is_definition and (importable := importable_name(baseline)):
        return importable
    name = (baseline if is_definition else type(baseline)).__name__.replace("<lambda>", "function")
    given = GivenPolicy(f"your {name} #{Fingerprint(baseline).digest[:12]}")
    given.policy = baseline
    return given


Baseline = Annotated[Any, AfterValidator(_named)]


def baseline_policy(baseline: str) -> dict[str, Any]:
    """The policy, under the name that the verdict gives it. A class is made with no arguments."""
    if " #" in baseline and ":" not in baseline and not isinstance(baseline, GivenPolicy):
        raise DynaloopError(
            f"The baseline was {baseline.partition(' #')[0]}, which a recipe cannot hold. "
            "Give it again as baseline=..."
        )
    found = baseline.policy if isinstance(baseline, GivenPolicy) else imported(baseline)
    try:
        policy = found() if inspect.isclass(found) else found
    except TypeError as error:
        raise DynaloopError(
            f"Cannot make {baseline} with no arguments: {error}. Make one, and name that."
        ) from error
    PolicyAdapter(policy)  # refuses what is no policy
    return {baseline.partition(" #")[0]: policy}
