"""A reward or termination function that the user hands over."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces

from dynaloop.control.neural.network import Array
from dynaloop.control.neural.spaces import Actions, Observations
from dynaloop.control.neural.state import KnownFunction
from dynaloop.core.errors import DynaloopError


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


class _OnFlatRows:
    """Equal for equal functions and spaces, so that seeds share one compiled round."""

    def __init__(self, function: KnownFunction, observed: Any, acted: Any) -> None:
        self.function, self.observed, self.acted = function, observed, acted

    def __hash__(self) -> int:
        return hash(repr((self.observed, self.acted)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OnFlatRows) and vars(self) == vars(other)

    def __call__(self, state: Array, action: Array, next_state: Array) -> Array:
        before, after = _unflatten(self.observed, state), _unflatten(self.observed, next_state)
        value = self.function(before, _unflatten(self.acted, action), after)
        return jnp.asarray(value, jnp.float32).reshape(())


def checked_function(
    name: str, function: KnownFunction, observations: Observations, actions: Actions
) -> KnownFunction:
    """The function on flat rows. It is tried now, before any real step is spent."""
    on_rows = _OnFlatRows(function, observations.space, actions.space)
    state, action = (jax.ShapeDtypeStruct((s.size,), jnp.float32) for s in (observations, actions))
    try:
        jax.eval_shape(on_rows, state, action, state)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
        raise DynaloopError(
            f"The {name} function cannot be compiled ({cause}). It must take (observation, "
            "action, next_observation) and return one number. Write it with jax.numpy in place "
            "of numpy and math, and with jnp.where in place of if."
        ) from error
    return on_rows
