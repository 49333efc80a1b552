"""Independent random streams from one seed, and the state of an environment's own stream."""

from hashlib import blake2b
from typing import Any


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed for one purpose, unrelated to the seeds for all other purposes."""
    digest = blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def reset_seed(seed: int, *purpose: str | int) -> int:
    """A seed for an environment's `reset`. It has 31 bits, so it fits RandomState and a C int."""
    return derive_seed(seed, *purpose) >> 32


def generator_state(generator: Any) -> dict[str, Any] | None:
    """The state of a NumPy Generator or RandomState, as JSON. None for any other generator."""
    if hasattr(generator, "bit_generator"):
        return _listed(generator.bit_generator.state)
    return _listed(generator.get_state(legacy=False)) if hasattr(generator, "get_state") else None


def restore_generator(generator: Any, state: dict[str, Any]) -> None:
    if hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _listed(part) for name, part in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state
