"""What a step costs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array
from dynaloop.data.transitions import finite_array
from dynaloop.models.rollout import namespace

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


@dataclass(frozen=True)
class CostObjective:
    """The `Objective` whose reward is minus a cost, and which never terminates."""

    cost: Cost

    def costs(self, states: Array, actions: Array) -> Array:
        each = namespace(states).asarray(self.cost(states, actions))
        if each.shape != (len(states),):
            raise DynaloopError(
                f"The cost returned the shape {each.shape} for {len(states)} rows of state. "
                "Return one number for each row."
            )
        return each

    def __call__(
        self, observation: Array, action: Array, next_observation: Array, time: int
    ) -> Any:
        return -self.costs(next_observation, action), *np.zeros((2, len(action)))
