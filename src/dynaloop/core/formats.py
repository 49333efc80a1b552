"""The version that every stored file carries."""

from dynaloop.core.errors import DynaloopError


def check_format(found: object, known: int, name: object) -> None:
    """Refuse a file whose `format` this dynaloop cannot read."""
    if type(found) is not int or found < 1:
        raise DynaloopError(f"{name} cannot have the format {found!r:.40}. Set format to {known}.")
    if found > known:
        raise DynaloopError(
            f"{name} is from a newer dynaloop: its format is {found}, and this one reads "
            f"up to {known}. Upgrade dynaloop to open it."
        )
