"""How far a policy is from the optimum, where the world's dynamics are known."""

import numpy as np

from dynaloop.core.mdp import MDP
from dynaloop.core.solver import policy_values, solve


class Yardstick:
    """Exact discounted values from the start of one known world."""

    def __init__(self, mdp: MDP, gamma: float) -> None:
        self.mdp, self.gamma = mdp, gamma
        self._tolerance = 1e-10 * np.abs(mdp.reward).max(initial=0)
        self.optimal = mdp.start_value(solve(mdp, gamma, tolerance=self._tolerance).values)

    def value(self, policy: np.ndarray) -> float:
        values = policy_values(self.mdp, policy, self.gamma, tolerance=self._tolerance)
        return self.mdp.start_value(values)

    def random_value(self) -> float:
        """The value of choosing among the available actions at random."""
        available = self.mdp.available
        return self.value(available / np.maximum(available.sum(axis=1, keepdims=True), 1))
