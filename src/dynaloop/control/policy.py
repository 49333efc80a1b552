"""Policies, apart from their weights."""

from collections.abc import Callable
from dataclasses import dataclass

from dynaloop.control.rollout import Array, namespace


@dataclass(frozen=True, eq=False)
class TanhLinear:
    """`action = limit * tanh(state @ weights)`, which can never exceed its limit.

    Attributes:
        limit: The largest size of each action.
    """

    limit: Array

    def bind(self, weights: Array) -> Callable[[Array], Array]:
        """Act for several candidates at once, each on its own equal block of the states.

        Args:
            weights: Of the shape (candidates, state size, action size).
        """
        candidates, state_size, action_size = weights.shape
        tanh, limit = namespace(weights).tanh, self.limit

        def act(states: Array) -> Array:
            pushes = states.reshape(candidates, -1, state_size) @ weights
            return tanh(pushes.reshape(-1, action_size)) * limit

        return act
