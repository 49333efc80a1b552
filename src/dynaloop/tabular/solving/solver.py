"""Exact dynamic programming on a sparse MDP: optimal values, and the values of a given policy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP, checked_mdp
from dynaloop.core.settings import whole_number
from dynaloop.tabular.solving import bellman

PATIENCE = 2000
GUESSING_SWEEPS = 64
SLOWEST_CONTRACTION = 0.99  # the chance of going on, past which sweeps are too slow with gamma 1


class Solution(NamedTuple):
    """Values within the tolerance of the optimum, and the actions that attain them."""

    values: np.ndarray
    policy: np.ndarray
    iterations: int


def solve(
    mdp: MDP, gamma: float, *, tolerance: float = 1e-9, horizon: int | None = None
) -> Solution:
    """The best policy, and values that are within `tolerance` of the optimum.

    With gamma 1 a value is the limit of the discounted ones, so a free loop is worth 0, and a state
    that cannot avoid losing for ever has minus infinity. It is an error if that is a start state,
    or if any state can earn for ever.

    With a `horizon`, the values are those of an episode cut after that many steps, and the policy
    is the one for its first step.
    """
    return _solve(checked_mdp(mdp), gamma, tolerance, horizon)


def _solve(mdp: MDP, gamma: float, tolerance: float, horizon: int | None) -> Solution:
    if not 0 <= gamma <= 1:
        raise DynaloopError(f"gamma cannot be {gamma!r}. Give a discount from 0 to 1.")
    gamma = float(gamma)
    pairs, greedy = bellman.prepare(mdp)
    values, spare = np.zeros(mdp.n_states), np.empty(mdp.n_states)
    if horizon is not None:
        for _ in range(whole_number("horizon", horizon, least=1)):
            bellman.improve(pairs, greedy, gamma, np.inf, values, spare)
            values, spare = spare, values
        return Solution(values, greedy.policy, horizon)

    # A chance of termination at every step does what a discount does.
    shrink = gamma if gamma < 1 else np.bincount(mdp.pairs(), pairs.chance).max(initial=0)
    if gamma < 1 or shrink <= SLOWEST_CONTRACTION:
        solution = _modified_policy_iteration(mdp, pairs, greedy, gamma, shrink, tolerance)
    else:
        solution = _value_iteration(mdp, pairs, greedy, tolerance)
    if solution is not None:
        return solution
    from dynaloop.tabular.solving.undiscounted import policy_iteration  # SciPy is slow to import

    return Solution(*policy_iteration(mdp, gamma, greedy.policy))


def _value_iteration(
    mdp: MDP, pairs: bellman.Rows, greedy: bellman.Greedy, tolerance: float
) -> Solution | None:
    """With gamma 1. None once the policy rests, if the values are not yet provably right.

    Where every step but the last costs something, values bound the steps left, and so the error.
    Elsewhere this only guesses a policy, for far less than rounds of policy iteration would cost.
    """
    cost = -pairs.reward[mdp.pairs()[~mdp.terminated]].max()
    prize, gamma = pairs.reward.max(initial=0), 1.0 if cost > 0 else 1 - 1e-6
    values, states, earlier = np.zeros(mdp.n_states), np.arange(mdp.n_states), None
    for sweeps in range(1, mdp.n_states + 2 * GUESSING_SWEEPS):
        fall, rise, _ = bellman.improve(pairs, greedy, gamma, np.inf, values, values)
        if (residual := max(fall, rise)) < min(cost / 2, tolerance):
            steps = 2 * (prize - values.min()) / cost + 4
            if (residual + 1e-15 * abs(values).max()) * steps <= tolerance:
                return Solution(values, greedy.policy, sweeps)
        if sweeps % GUESSING_SWEEPS == 1:
            q = action_values(mdp, values, gamma)
            chosen = q[states, greedy.policy]
            if earlier is not None and np.allclose(q[states, earlier], chosen, 1e-12, 0):
                break
            earlier = greedy.policy.copy()
    return None


def _modified_policy_iteration(
    mdp: MDP,
    pairs: bellman.Rows,
    greedy: bellman.Greedy,
    gamma: float,
    shrink: float,
    tolerance: float,
) -> Solution | None:
    """Each sweep multiplies the error by at most `shrink`. None if that proves too slow."""
    values, spare = np.zeros(mdp.n_states), np.empty(mdp.n_states)
    # Where nothing ever ends, the spread of the changes bounds the error (MacQueen, 1966) and
    # falls far faster than their size. Otherwise sweeping in place is quicker.
    firsts = mdp.offsets[:: mdp.n_actions]
    endless = bool(gamma < 1 and not mdp.terminated.any() and (firsts[1:] > firsts[:-1]).all())
    reach, drift = shrink / (1 - shrink), 0.0
    if not endless:
        spare, drift = values, np.inf
        values += mdp.reward.min(initial=0) / (1 - shrink)  # from below, it is sure to converge

    rounds = int(np.clip(1e7 // (len(mdp.next_state) + 1), 15, 300))  # short enough for Ctrl-C
    # News crosses any MDP within one sweep for each state, so waiting longer cannot help.
    iteration, to_beat, progressed_at = 0, np.inf, 0
    while iteration - progressed_at < mdp.n_states + PATIENCE:
        iteration += 1
        fall, rise, switches = bellman.improve(pairs, greedy, gamma, drift, values, spare)
        values, spare = spare, values
        residual = bellman.size_of_change(fall, rise, endless)
        rounding = 3e-14 * max(values.max(), -values.min())
        if residual * reach <= tolerance or residual <= rounding:
            values += reach * (rise - fall) / 2 if endless else 0
            return Solution(values, greedy.policy, iteration)
        if residual < to_beat:
            to_beat, progressed_at = residual / 2, iteration
        # A policy is worth following closely only once few of its actions still change.
        closeness = min((switches / mdp.n_states) ** 0.3, 0.5)
        enough = max(residual * closeness, tolerance / reach, rounding)
        before = spare.copy() if endless else spare
        bellman.follow(greedy.rows, gamma, values, spare, endless, rounds, enough)
        drift += gamma * float(np.ptp(values - before)) if endless else 0
    return None


def action_values(mdp: MDP, values: np.ndarray, gamma: float) -> np.ndarray:
    """Q from V, as states by actions. It is minus infinity where an action is not available."""
    beyond = np.where(mdp.terminated, 0, values[mdp.next_state])
    returns = mdp.probability * (mdp.reward + gamma * beyond)
    q = np.bincount(mdp.pairs(), returns, mdp.n_states * mdp.n_actions)
    return np.where(mdp.available, q.reshape(mdp.n_states, mdp.n_actions), -np.inf)


def policy_values(
    mdp: MDP,
    policy: ArrayLike,
    gamma: float,
    *,
    tolerance: float = 1e-9,
    horizon: int | None = None,
) -> np.ndarray:
    """Each state's value under `policy`: an action for each state, or states by probabilities."""
    mdp, chances = checked_mdp(mdp), np.asarray(policy)
    if chances.ndim == 1:
        chances = chances[:, None] == np.arange(mdp.n_actions)
    available = mdp.available
    if not (
        chances.shape == available.shape
        and (chances >= 0).all()
        and np.allclose((chances * available).sum(axis=1), available.any(axis=1))
    ):
        raise DynaloopError(
            f"The policy does not fit the MDP. Give an available action for each of its "
            f"{mdp.n_states} states, or for each a row of {mdp.n_actions} probabilities."
        )
    share = np.repeat(chances.ravel(), np.diff(mdp.offsets))
    taken = share > 0
    offsets = np.append(0, taken.cumsum())[mdp.offsets[:: mdp.n_actions]]
    followed = mdp._replace(
        n_actions=1,
        offsets=offsets.astype(np.uint32),
        next_state=mdp.next_state[taken],
        probability=mdp.probability[taken] * share[taken],
        reward=mdp.reward[taken],
        terminated=mdp.terminated[taken],
    )
    return _solve(followed, gamma, tolerance, horizon).values
