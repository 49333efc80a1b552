"""How far a policy is from the optimum, where the world's dynamics are known."""

import numpy as np

from dynaloop.core.mdp import MDP
from dynaloop.tabular.solving.solver import policy_values, solve


class ExactEvaluator:
    """Exact discounted values from the start of one known world."""

    def __init__(self, mdp: MDP, gamma: float) -> None:
        self.mdp, self.gamma = mdp, gamma
        self._tolerance = 1e-10 * np.abs(mdp.reward).max(initial=0)
        self.optimal = mdp.start_value(solve(mdp, gamma, tolerance=self._tolerance).values)

    def value(self, policy: np.ndarray) -> float:
        """Of an action for each state. A mask replaces one that is not available, at random."""
        chosen = self.mdp.available & (policy[:, None] == np.arange(self.mdp.n_actions))
        return self._value_among(np.where(chosen.any(axis=1)[:, None], chosen, self.mdp.available))

    def random_value(self) -> float:
        """The value of choosing among the available actions at random."""
        return self._value_among(self.mdp.available)

    def _value_among(self, actions: np.ndarray) -> float:
        chances = actions / np.maximum(actions.sum(axis=1, keepdims=True), 1)
        values = policy_values(self.mdp, chances, self.gamma, tolerance=self._tolerance)
        return self.mdp.start_value(values)
