"""The one rollout. It takes a model or a simulator, and NumPy or JAX arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError
from dynaloop.data.transitions import Transitions, finite_array

Array = Any
"""A NumPy or a JAX array."""

Dynamics = Callable[[Array, Array], Array]
"""States (n, state size) and actions (n, action size) to next states: a model, or a simulator."""


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return np if type(array) is np.ndarray else array.__array_namespace__()


class Trajectories(NamedTuple):
    """`states[t]` is where `actions[t]` led. Both have the axes (time, start, size)."""

    states: Array
    actions: Array


@dataclass
class Metered:
    """Dynamics that count the transitions they compute."""

    dynamics: Dynamics
    steps: int = 0

    def __call__(self, states: Array, actions: Array) -> Array:
        if type(states) is np.ndarray:
            self.steps += len(states)
        else:
            import jax

            # Compiled code runs many times for one Python call, so it reports back each time.
            jax.debug.callback(self._charge, states)
        return self.dynamics(states, actions)

    def _charge(self, states: Array) -> None:
        self.steps += len(states)


def rollout(
    dynamics: Dynamics, act: Callable[[Array], Array], starts: Array, horizon: int
) -> Trajectories:
    """Follow `act` from each start. Every state after the first comes from `dynamics`."""

    def step(states: Array, _: None = None) -> tuple[Array, tuple[Array, Array]]:
        actions = act(states)
        states = dynamics(states, actions)
        return states, (states, actions)

    if type(starts) is not np.ndarray:
        import jax

        return Trajectories(*jax.lax.scan(step, starts, length=horizon)[1])
    states, history = starts, []
    for _ in range(horizon):
        states, record = step(states)
        history.append(record)
    return Trajectories(*map(np.array, zip(*history, strict=True)))


def guarded(plant: Dynamics) -> Dynamics:
    """A user's plant, with its answers checked and the rollout's arrays kept out of its reach."""

    def step(states: Array, actions: Array) -> Array:
        following = namespace(states).array(plant(states.copy(), actions.copy()), dtype=float)
        if following.shape != states.shape:
            raise DynaloopError(
                f"The plant returned the shape {following.shape} for states of the shape "
                f"{states.shape}. Return one row of next state for each row of state."
            )
        return following

    return step


def diverged(what: str) -> DynaloopError:
    return DynaloopError(
        f"{what} diverged: its numbers overflowed or became NaN. "
        "Use fewer steps, a shorter time step or smaller actions, and check the dynamics."
    )


def collect(plant: Dynamics, starts: ArrayLike, actions: ArrayLike) -> Transitions:
    """Run one episode from each start, applying the planned actions.

    Args:
        starts: Of the shape (episodes, state size).
        actions: Of the shape (episodes, steps, action size).
    """
    first = finite_array("starts", starts, "episodes", "state size")
    planned = finite_array("actions", actions, "episodes", "steps", "action size")
    episodes, steps, _ = planned.shape
    if episodes != len(first):
        raise DynaloopError(
            f"There are {len(first)} starts, but actions for {episodes} episodes. Give one of each."
        )
    schedule = iter(planned.swapaxes(0, 1))
    with np.errstate(all="ignore"):
        reached = rollout(guarded(plant), lambda _: next(schedule), first, steps).states
    if not np.isfinite(reached).all():
        raise diverged("The collection")
    path = np.concatenate([first[None], reached]).swapaxes(0, 1)
    columns = (path[:, :-1], planned, path[:, 1:])
    before, applied, after = (column.reshape(episodes * steps, -1) for column in columns)
    return Transitions(before, applied, after, np.repeat(np.arange(episodes), steps))
