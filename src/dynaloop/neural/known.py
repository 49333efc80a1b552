"""A reward or termination function that the user hands over."""

import copy
import pickle
import re
import warnings
from typing import Any, Self

import cloudpickle
import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from dynaloop.core.errors import DynaloopError
from dynaloop.core.internals.xla import enable_x64
from dynaloop.core.protocols import Array
from dynaloop.core.reuse import Fingerprint
from dynaloop.models.ensemble.state import KnownFunction
from dynaloop.models.spaces import Actions, Observations


def _unflatten(space: Any, flat: Array) -> Any:
    """`gymnasium.spaces.unflatten`, for arrays that JAX is tracing."""
    if isinstance(space, spaces.Discrete):
        return jnp.argmax(flat) + space.start
    if isinstance(space, spaces.MultiDiscrete):
        digits = _unflatten(spaces.Tuple([spaces.Discrete(n) for n in space.nvec.flat]), flat)
        return jnp.stack(digits).reshape(space.shape) + space.start
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return flat.reshape(space.shape)
    values = []
    for part in space.values() if isinstance(space, spaces.Dict) else space:
        own, flat = jnp.split(flat, [spaces.flatdim(part)])
        values.append(_unflatten(part, own))
    return (
        dict(zip(space, values, strict=True)) if isinstance(space, spaces.Dict) else tuple(values)
    )


class _Traced:
    """A function on flat rows, fixed as it is now, with every value that it reads.

    Equal for equal computations, so that seeds share one compiled round and other goals do not.
    """

    def __init__(self, function: KnownFunction, observations: Observations, actions: Actions):
        def on_rows(state: Array, action: Array, next_state: Array) -> Array:
            before, after = (_unflatten(observations.space, row) for row in (state, next_state))
            value = function(before, _unflatten(actions.space, action), after)
            return jnp.asarray(value, jnp.float32).reshape(())

        state, action = (
            jax.ShapeDtypeStruct((each.size,), jnp.float32) for each in (observations, actions)
        )
        with enable_x64(False):
            traced = jax.make_jaxpr(on_rows)(state, action, state)
            # Copies, or a later change to the user's array would reach a round compiled later.
            constants = copy.deepcopy(traced.consts)
            self._program = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))
            lowered = jax.jit(lambda *rows: self(*rows)).lower(state, action, state)
        # Neither a call back into Python nor a gradient of the user's own shows in the program.
        opaque = re.search(r"callback|custom_[jv]", str(traced))
        digest = Fingerprint(lowered.as_text(), constants).digest
        self._key = digest, function if opaque else None
        self._arguments = function, observations, actions

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes

    def __reduce__(self) -> tuple[Any, ...]:
        return _traced_again, (cloudpickle.dumps(self._arguments), self._key[0])

    def __hash__(self) -> int:
        return hash(self._key[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Traced) and self._key == other._key

    def __call__(self, state: Array, action: Array, next_state: Array) -> Array:
        return self._program(state, action, next_state)[0]


def _traced_again(arguments: bytes, digest: str) -> _Traced:
    """A trace cannot be pickled, so the function travels in its place, even if it is a lambda."""
    traced = _Traced(*pickle.loads(arguments))
    if traced._key[0] != digest:
        warnings.warn(
            "A value that the agent's reward or termination function reads has changed since the "
            "agent was made, and this unpickled copy plans with the new one. To keep the old one, "
            "restore the value, or use copy.deepcopy.",
            stacklevel=2,
        )
    return traced


def checked_function(
    name: str, function: KnownFunction, observations: Observations, actions: Actions
) -> KnownFunction:
    """The function on flat rows. It is tried now, before any real step is spent."""
    if isinstance(function, _Traced):
        return function
    try:
        return _Traced(function, observations, actions)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
        raise DynaloopError(
            f"The {name} function cannot be compiled ({cause}). It must take (observation, "
            "action, next_observation) and return one number. Write it with jax.numpy in place "
            "of numpy and math, and with jnp.where in place of if."
        ) from error
