"""The count model of a log, and safe improvement on it."""

from dataclasses import dataclass

import numpy as np

from dynaloop.core.mdp import MDP
from dynaloop.data.decisions import ENDED, UNKNOWN, Steps
from dynaloop.tabular.solving.solver import action_values, policy_values

MAX_ROUNDS = 100


def usable(steps: Steps, states: int) -> np.ndarray:
    """The rows whose outcome is known, and leads on to more such rows or to an end.

    A state with no way on would be worth zero, which looks like a prize where rewards are costs.
    """
    kept = steps.next_state != UNKNOWN
    while True:
        acted_in = np.bincount(steps.state[kept], minlength=states) > 0
        dead_ends = kept & (steps.next_state >= 0) & ~acted_in[steps.next_state.clip(0)]
        if not dead_ends.any():
            return kept
        kept &= ~dead_ends


@dataclass(frozen=True, eq=False)
class CountModel:
    """Outcomes in proportion to their counts. `visits` is states by actions."""

    mdp: MDP
    visits: np.ndarray

    @classmethod
    def fit(cls, steps: Steps, states: int, actions: int) -> "CountModel":
        starts = np.bincount(steps.state[steps.firsts], minlength=states)
        steps = steps.where(usable(steps, states))
        pairs = steps.state * actions + steps.action
        visits = np.bincount(pairs, minlength=states * actions)
        outcomes, which, counts = np.unique(
            pairs * (states + 1) + steps.next_state - ENDED, return_inverse=True, return_counts=True
        )
        pairs, following = np.divmod(outcomes, states + 1)
        mdp = MDP.from_outcomes(
            states,
            actions,
            state=pairs // actions,
            action=pairs % actions,
            next_state=(following + ENDED).clip(0),
            probability=counts / visits[pairs],
            reward=np.bincount(which, steps.reward) / counts,
            terminated=following == 0,
            start=starts / starts.sum(),
        )
        return cls(mdp, visits.reshape(states, actions))

    @property
    def logged(self) -> np.ndarray:
        """The share of each action in each state."""
        return self.visits / self.visits.sum(axis=1, keepdims=True).clip(1)

    def values(self, policy: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """V and Q. An action that was never logged in a state gets the state's value."""
        tolerance = 1e-7 * (np.abs(self.mdp.reward).max(initial=0) or 1)
        values = policy_values(self.mdp, policy, gamma, tolerance=tolerance)
        return values, np.where(
            self.visits > 0, action_values(self.mdp, values, gamma), values[:, None]
        )

    def occupancy(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """The discounted number of visits to each state in an episode."""
        from scipy import sparse
        from scipy.sparse.linalg import lgmres

        mdp, pairs = self.mdp, self.mdp.pairs()
        flows = gamma * policy.ravel()[pairs] * mdp.probability * ~mdp.terminated
        onward = sparse.csr_array(
            (flows, (mdp.next_state, pairs // mdp.n_actions)), (mdp.n_states,) * 2
        )
        starts = np.bincount(mdp.start_states, mdp.start_probability, mdp.n_states)
        return lgmres(sparse.eye_array(mdp.n_states) - onward, starts, rtol=1e-5, maxiter=200)[0]

    def improve(self, gamma: float, min_visits: int) -> tuple[np.ndarray, int]:
        """The best policy that keeps the logged share of every action with too few visits.

        This is safe policy improvement with baseline bootstrapping (Laroche, Trichelair and Tachet
        des Combes, 2019). Also gives the number of rounds of policy iteration.
        """
        known, policy = self.visits >= min_visits, self.logged
        kept, movable = np.where(known, 0, policy), (policy * known).sum(axis=1)
        rounds = 0
        while (rounds := rounds + 1) < MAX_ROUNDS:
            _, q = self.values(policy, gamma)
            proposed = kept.copy()
            proposed[np.arange(len(q)), np.where(known, q, -np.inf).argmax(axis=1)] += movable
            better = ((proposed - policy) * q).sum(axis=1) > 1e-5 * np.abs(q).max()
            if not better.any():
                break
            policy[better] = proposed[better]
        return policy, rounds
