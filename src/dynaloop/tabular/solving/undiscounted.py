"""Policy iteration for total reward, where episodes need not end (Puterman, 1994, chapter 10).

Bellman's equation is not enough here: an action that goes nowhere for free always satisfies it.
Actions are compared by gain, then by bias, then by the next term of the discounted value's series.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.tabular.solving.chain import Chain

ROUNDING = 3e-14
IDLE_ROUNDS = 30  # of changes to the policy that raise no value


class _Evaluation(NamedTuple):
    policy: np.ndarray
    chain: Chain
    reward: np.ndarray
    gain: np.ndarray  # the reward for each step in the long run
    bias: np.ndarray  # the total reward, where the gain is 0

    def above(self, other: "_Evaluation") -> np.ndarray:
        """The states in which it is better by more than rounding."""
        gains = self.gain - other.gain
        margin = -30 * ROUNDING * (self.gain + other.gain)
        size = abs(self.bias) + abs(other.bias) + abs(self.reward).max()
        higher = self.bias - other.bias > 30 * ROUNDING * size
        return np.where(abs(gains) > margin, gains > 0, higher)


def _unbounded(state: int, how: str) -> DynaloopError:
    return DynaloopError(
        f"With gamma 1 the value of state {state} has no bound: an episode is {how}. "
        "Use a smaller gamma, or give a horizon."
    )


class _Problem:
    """An MDP as sums over each pair's outcomes. A discount is one more chance to terminate."""

    def __init__(self, mdp: MDP, gamma: float) -> None:
        self.mdp, self.available, self._pair = mdp, mdp.available, mdp.pairs()
        self._state, self._goes_on = self._pair // mdp.n_actions, gamma * ~mdp.terminated
        self.reward, self.stakes = self._mean(mdp.reward), self._mean(abs(mdp.reward))
        self.reward[abs(self.reward) <= 1e-15 * self.stakes] = 0  # a fair bet, but for rounding
        self.termination = np.where(self.available, self._mean(1 - self._goes_on), 1)
        self._leaves = mdp.next_state != self._state
        self._moves = sparse.csr_array(
            (mdp.probability * self._goes_on * self._leaves, (self._pair, mdp.next_state)),
            (self.reward.size, mdp.n_states),
        )
        self._moves.eliminate_zeros()

    def _mean(self, terms: np.ndarray) -> np.ndarray:
        sums = np.bincount(self._pair, self.mdp.probability * terms, self.available.size)
        return sums.astype(float, copy=False).reshape(self.available.shape)

    def _lead(self, values: np.ndarray, reward: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Q minus V for each pair, and the size of the terms whose rounding it holds."""
        beyond = np.where(self._goes_on > 0, values[self.mdp.next_state], 0)
        target = reward + beyond
        part = target - reward
        lost = (reward - (target - part)) + (beyond - part)  # by that sum (Knuth's two-sum)
        errors = target - values[self._state] + lost - (1 - self._goes_on) * beyond
        return self._mean(errors), self._mean(abs(errors))

    def _size(self, values: np.ndarray) -> np.ndarray:
        """The size of the values whose own errors reach a pair's lead."""
        size = abs(values)
        onward = self._mean(self._leaves * (size[self.mdp.next_state] + size[self._state]))
        return onward + self.termination * size[:, None]

    def _taken(self, policy: np.ndarray) -> np.ndarray:
        return np.arange(len(policy)) * self.mdp.n_actions + policy

    def evaluate(self, policy: np.ndarray) -> _Evaluation:
        taken = self._taken(policy)
        chain = Chain(self._moves[taken], self.termination.take(taken))
        reward = self.reward.take(taken)
        means = chain.loop_means(reward)
        if means.any():
            means[abs(means) <= ROUNDING * chain.loop_means(self.stakes.take(taken))] = 0
        if (means > 0).any():
            state = chain.anchors[means.argmax()]
            raise _unbounded(state, "able never to end, and to go on earning")
        gain = chain.on_arrival(means)
        bias = chain.bias(reward - gain)
        if reward.min() < 0 < reward.max():  # where they cancel, what is left has fewer digits
            lead, size = (each.take(taken) for each in self._lead(bias, self.mdp.reward))
            helps = chain.total(size - gain) < chain.total(abs(reward))
            bias = chain.centred(bias + np.where(helps, chain.total(lead - gain), 0))
        return _Evaluation(policy, chain, reward, gain, bias)

    def proposals(self, now: _Evaluation) -> Iterator[np.ndarray]:
        """Policies that should be better, the surest first."""
        allowed = self.available

        def switch(lead: np.ndarray, noise: np.ndarray) -> Iterator[np.ndarray]:
            better = allowed & (lead > noise)
            best = np.where(better, lead, -np.inf).argmax(axis=1)
            policy = np.where(better.any(axis=1), best, now.policy)
            if (policy != now.policy).any():
                yield policy

        if now.gain.any():
            lead, noise = self._lead(now.gain)[0], ROUNDING * self._size(now.gain)
            yield from switch(lead, noise)
            allowed = allowed & (lead >= -noise)

        lead, size = self._lead(now.bias, self.mdp.reward)
        lead, size = lead - now.gain[:, None], size - now.gain[:, None]
        noise, taken = ROUNDING * (size + self._size(now.bias)), self._taken(now.policy)
        yield from switch(lead, noise)

        # A lead under the values' last digit still counts, if it is collected 1e12 times.
        digits = now.chain.total(lead.take(taken))
        digits[~(abs(digits) <= ROUNDING * abs(now.bias).max())] = 0
        fine_lead, fine_noise = lead + self._lead(digits)[0], ROUNDING * (size + noise)
        yield from switch(fine_lead, fine_noise)

        # Staying in a free loop may beat every way out, though no single step shows it.
        goes_on = allowed & (self.termination == 0) & (lead >= -noise)
        goes_on.put(taken, False)
        if goes_on.any() and now.bias.min() < 0:
            delay = now.chain.bias(-now.bias)
            lead = self._lead(delay)[0] - now.bias[:, None]
            noise = ROUNDING * (self._size(delay) + abs(now.bias[:, None]))
            for ties in (goes_on & (fine_lead >= -fine_noise), goes_on):
                yield from switch(np.where(ties, lead, 0), noise)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def policy_iteration(
    mdp: MDP, gamma: float, policy: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """From any policy to the best one. Returns its values, itself and the number of rounds."""
    problem, rounds, idle = _Problem(mdp, gamma), 1, 0
    now = problem.evaluate(policy)
    while mdp.n_actions > 1 and idle < IDLE_ROUNDS:
        for proposal in problem.proposals(now):
            tried = problem.evaluate(proposal)
            rose = tried.above(now)
            if not now.above(tried).any():
                break
            if rose.any():  # rounding misled some of the changes: keep the others
                tried = problem.evaluate(np.where(rose, proposal, now.policy))
                break
        else:
            break
        now, rounds, idle = tried, rounds + 1, 0 if tried.above(now).any() else idle + 1
    values = np.where(now.gain < 0, -np.inf, now.bias)
    starts = mdp.start_states[mdp.start_probability > 0]
    if len(lost := starts[~np.isfinite(values[starts])]):
        raise _unbounded(lost[0], "liable never to end, and to go on losing")
    return values, now.policy, rounds
