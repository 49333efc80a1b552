"""The error that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class DynaloopError(ValueError):
    """Input that dynaloop cannot use. The message names the cause, then the remedy."""


def unknown(what: str, name: str, known: Iterable[str]) -> DynaloopError:
    """The error for a name that is not among `known`, with the nearest match if there is one."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return DynaloopError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")
