"""Exact dynamic programming on a sparse MDP: optimal values, and the values of a given policy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core import bellman
from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.settings import whole_number

PATIENCE = 2000


class Solution(NamedTuple):
    """Values within the tolerance of the optimum, and the actions that attain them."""

    values: np.ndarray
    policy: np.ndarray
    iterations: int


def _check_gamma(gamma: float) -> float:
    if not 0 <= gamma <= 1:
        raise DynaloopError(f"gamma cannot be {gamma!r}. Give a discount from 0 to 1.")
    return float(gamma)


def solve(
    mdp: MDP, gamma: float, *, tolerance: float = 1e-9, horizon: int | None = None
) -> Solution:
    """Modified policy iteration, until no value can be further than `tolerance` from the optimum.

    With gamma 1 there is no such bound, and it stops when no value moves by `tolerance`.
    With a `horizon`, the values are those of an episode cut after that many steps, and the policy
    is the one for its first step.
    """
    gamma, (pairs, greedy) = _check_gamma(gamma), bellman.prepare(mdp)
    values, spare = np.zeros(mdp.n_states), np.empty(mdp.n_states)
    if horizon is not None:
        for _ in range(whole_number("horizon", horizon, least=1)):
            bellman.improve(pairs, greedy, gamma, np.inf, values, spare)
            values, spare = spare, values
        return Solution(values, greedy.policy, horizon)

    # Where nothing ever ends, the spread of the changes bounds the error (MacQueen, 1966) and
    # falls far faster than their size. Otherwise sweeping in place is quicker.
    firsts = mdp.offsets[:: mdp.n_actions]
    endless = bool(gamma < 1 and not mdp.terminated.any() and (firsts[1:] > firsts[:-1]).all())
    reach, drift = gamma / (1 - gamma) if gamma < 1 else 1.0, 0.0
    if not endless:
        spare, drift = values, np.inf
        if gamma < 1:  # starting below the optimum guarantees convergence
            values += mdp.reward.min(initial=0) / (1 - gamma)

    rounds = int(np.clip(1e7 // (len(mdp.next_state) + 1), 15, 300))  # short enough for Ctrl-C
    # News crosses any MDP within one sweep for each state, so a longer stall means no limit.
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
            to_beat, progressed_at = 0.999 * residual, iteration
        if gamma < 1:
            # A policy is worth following closely only once few of its actions still change.
            closeness = min((switches / mdp.n_states) ** 0.3, 0.5)
            enough = max(residual * closeness, tolerance / reach, rounding)
            before = spare.copy() if endless else spare
            bellman.follow(greedy.rows, gamma, values, spare, endless, rounds, enough)
            drift += gamma * float(np.ptp(values - before)) if endless else 0
    raise DynaloopError(
        f"The values did not settle with gamma {gamma}: some episodes seem never to end. "
        "Use a smaller gamma, or give a horizon."
    )


def action_values(mdp: MDP, values: np.ndarray, gamma: float) -> np.ndarray:
    """Q from V, as states by actions. It is minus infinity where an action is not available."""
    returns = mdp.probability * (mdp.reward + gamma * values[mdp.next_state] * ~mdp.terminated)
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
    chances = np.asarray(policy)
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
    return solve(followed, gamma, tolerance=tolerance, horizon=horizon).values
