"""Libraries that only some features need."""

from importlib import import_module
from types import ModuleType

from dynaloop.core.errors import DynaloopError


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    """A module that one of dynaloop's extras installs. `feature` is what needs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise DynaloopError(
            f"{feature} needs {error.name or module}, which is not installed. "
            f'Install it with: pip install "dynaloop[{extra}]"'
        ) from error
