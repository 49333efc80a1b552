"""A reward or termination function that the user hands over."""

import copy
import pickle
import re
import warnings
from typing import Any, Self

import cloudpickle
import gymnasium as gym
import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from dynaloop.core.errors import DynaloopError
from dynaloop.core.internals.xla import enable_x64
from dynaloop.core.protocols import Array
from dynaloop.core.reuse import Fingerprint
from dynaloop.core.spaces import structured
from dynaloop.models.actions import Actions
from dynaloop.models.ensemble.state import KnownFunction
from dynaloop.models.observations import Observations


def _traced_type(own: Array, space: gym.Space) -> Array:
    """Discrete numbers can then index an array, and the rest keep their gradient."""
    is_index = isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
    return jnp.round(own).astype(int) if is_index else own


class _Traced:
    """A function on flat rows, fixed as it is now, with every value that it reads.

    Equal for equal computations, so that seeds share one compiled round and other goals do not.
    """

    def __init__(self, function: KnownFunction, observations: Observations, actions: Actions):
        def on_rows(state: Array, action: Array, next_state: Array) -> Array:
            before, after = (
                structured(observations.space, observations.numbers(row), True, _traced_type)
                for row in (state, next_state)
            )
            taken = structured(actions.space, actions.numbers(action), False, _traced_type)
            value = function(before, taken, after)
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
