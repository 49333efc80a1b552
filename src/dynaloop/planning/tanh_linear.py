"""The policy that the cart experiment improves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.data.transitions import observation_rows
from dynaloop.models.rollout import Act, namespace


@dataclass(frozen=True, eq=False)
class TanhLinear:
    """`action = limit * tanh(state @ weights)`, which can never exceed its limit.

    Attributes:
        limit: The largest size of each action.
    """

    limit: Array
    weights: np.ndarray

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        actions = self.bind(self.weights[None])(observation_rows(observation, len(self.weights)))
        return actions if np.ndim(observation) > 1 else actions[0], state

    def bind(self, weights: Array) -> Act:
        """Act for several candidates at once, each on its own equal block of the states.

        Args:
            weights: Of the shape (candidates, state size, action size).
        """
        candidates, state_size, action_size = weights.shape
        tanh, limit = namespace(weights).tanh, self.limit

        def act(states: Array) -> Array:
            scores = states.reshape(candidates, -1, state_size) @ weights
            return tanh(scores.reshape(-1, action_size)) * limit

        return act
