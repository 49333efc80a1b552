"""The one rollout. It takes any `Model`, and NumPy or JAX arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array, Model, Objective
from dynaloop.data.transitions import Transitions, finite_array

Dynamics = Callable[[Array, Array], Array]
"""States (n, state size) and actions (n, action size) to next states: a simulator."""

Act = Callable[[Array], Array]
"""From rows of observations to rows of actions."""


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return np if type(array) is np.ndarray else array.__array_namespace__()


class Trajectories(NamedTuple):
    """`states[t]` is where `actions[t]` led. Both have the axes (time, start, size)."""

    states: Array
    actions: Array


@dataclass
class Metered:
    """A simulator as a `Model`, which counts the transitions that it computes."""

    dynamics: Dynamics
    steps: int = 0

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        return observation

    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]:
        following = self(state, action)
        return following, following

    def __call__(self, states: Array, actions: Array) -> Array:
        if type(states) is np.ndarray:
            self._charge(states)
        else:
            import jax

            # Compiled code runs many times for one Python call, so it reports back each time.
            jax.debug.callback(self._charge, states)
        return self.dynamics(states, actions)

    def _charge(self, states: Array) -> None:
        self.steps += len(states)


def following_plan(actions: np.ndarray) -> Act:
    """Takes `actions[t]` at step t, whatever is observed."""
    schedule: Iterator[np.ndarray] = iter(actions)
    return lambda observations: next(schedule)


def rollout(
    model: Model, act: Act, starts: Array, horizon: int, state: Array | None = None
) -> Trajectories:
    """Follow `act` from the observations `starts`, which begin episodes unless `state` is given."""

    def step(carry: tuple[Array, Array], _: None = None) -> tuple[Any, tuple[Array, Array]]:
        actions = act(carry[1])
        carry = model.step(carry[0], actions, 0.0)
        return carry, (carry[1], actions)

    carry = model.observe(None, None, starts) if state is None else state, starts
    if type(starts) is not np.ndarray:
        import jax

        return Trajectories(*jax.lax.scan(step, carry, length=horizon)[1])
    history = []
    for _ in range(horizon):
        carry, record = step(carry)
        history.append(record)
    return Trajectories(*map(np.array, zip(*history, strict=True)))


def imagined_return(
    model: Model, objective: Objective, act: Act, starts: np.ndarray, horizon: int
) -> float:
    """The mean return from `starts`, with each reward weighted by the chance of lasting so long."""
    before, going, total = starts, np.ones(len(starts)), 0.0
    for time, (after, action) in enumerate(zip(*rollout(model, act, starts, horizon), strict=True)):
        reward, ends, _ = objective(before, action, after, time)
        before, going, total = after, going * (1 - ends), total + going @ reward
        if going.max() < 1e-3:
            break
    return float(total / len(starts))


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
    act = following_plan(planned.swapaxes(0, 1))
    with np.errstate(all="ignore"):
        reached = rollout(Metered(guarded(plant)), act, first, steps).states
    if not np.isfinite(reached).all():
        raise diverged("The collection")
    path = np.concatenate([first[None], reached]).swapaxes(0, 1)
    columns = (path[:, :-1], planned, path[:, 1:])
    before, applied, after = (column.reshape(episodes * steps, -1) for column in columns)
    return Transitions(before, applied, after, np.repeat(np.arange(episodes), steps))
