"""What a step costs, and what a policy costs over whole trajectories."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import ArrayLike

from dynaloop.control.policy import TanhLinear
from dynaloop.control.rollout import Array, Dynamics, Trajectories, namespace, rollout
from dynaloop.core.errors import DynaloopError
from dynaloop.data.transitions import finite_array

Cost = Callable[[Array, Array], Array]
"""The states after a step (n, state size) and the actions that drove it, to n costs."""


class QuadraticCost:
    """A weighted sum of the squares of the states and the actions."""

    def __init__(self, state_weights: ArrayLike, action_weights: ArrayLike) -> None:
        self.state_weights = finite_array("state_weights", state_weights, "state size")
        self.action_weights = finite_array("action_weights", action_weights, "action size")

    def __call__(self, states: Array, actions: Array) -> Array:
        sizes = states.shape[1], actions.shape[1]
        if sizes != (len(self.state_weights), len(self.action_weights)):
            raise DynaloopError(
                f"The cost's weights do not match {sizes[0]} states and {sizes[1]} actions. "
                "Give one weight for each."
            )
        return (states**2).dot(self.state_weights) + (actions**2).dot(self.action_weights)


@dataclass(frozen=True, eq=False)
class Objective:
    """A policy's mean cost per step, from given starts, in a model or in a simulator."""

    dynamics: Dynamics
    policy: TanhLinear
    cost: Cost
    starts: Array
    horizon: int

    def trajectories(self, candidates: Array) -> Trajectories:
        """Every candidate's weights from every start, candidate by candidate."""
        starts = namespace(candidates).asarray(self.starts[None]).repeat(len(candidates), axis=0)
        flat = starts.reshape(-1, self.starts.shape[1])
        return rollout(self.dynamics, self.policy.bind(candidates), flat, self.horizon)

    def costs(self, paths: Trajectories) -> Array:
        """The mean cost per step, of the shape (candidates, starts)."""
        states, actions = (part.reshape(-1, part.shape[-1]) for part in paths)
        each = namespace(states).asarray(self.cost(states, actions))
        if each.shape != (len(states),):
            raise DynaloopError(
                f"The cost returned the shape {each.shape} for {len(states)} rows of state. "
                "Return one number for each row."
            )
        return each.reshape(self.horizon, -1, len(self.starts)).sum(axis=0) / self.horizon

    def __call__(self, candidates: Array) -> Array:
        """One number for each candidate's weights."""
        return self.costs(self.trajectories(candidates)).sum(axis=1) / len(self.starts)
