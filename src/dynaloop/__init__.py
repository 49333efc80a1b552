"""Dyna-style reinforcement learning: learn a model, improve a policy in it, measure the result."""

from importlib import import_module
from typing import Any

# Public names load on first use, so that importing dynaloop loads neither Numba nor JAX.
_MODULE_OF = {
    "Budget": "core.budget",
    "DynaloopError": "core.errors",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'dynaloop' has no attribute {name!r}")
    return getattr(import_module(f"dynaloop.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
