"""Exact dynamic programming on a sparse MDP: optimal values, and the values of a given policy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.compiled import inlined, kernel
from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.settings import whole_number

PATIENCE = 2000


class Solution(NamedTuple):
    """Values within the tolerance of the optimum, and the actions that attain them."""

    values: np.ndarray
    policy: np.ndarray
    iterations: int


class _Chain(NamedTuple):
    """The greedy policy's outcomes, packed so that following it reads little memory."""

    policy: np.ndarray
    reward: np.ndarray
    ends: np.ndarray
    next_state: np.ndarray
    weight: np.ndarray  # gamma times the probability


@kernel
def _improve(
    mdp: MDP, gamma: float, values: np.ndarray, out: np.ndarray, chain: _Chain
) -> tuple[float, float]:
    """One Bellman sweep into `out`, which may be `values`. Returns the least and most change."""
    least, most, packed, one = np.inf, -np.inf, np.uint64(0), np.uint64(1)
    for state in range(mdp.n_states):
        best, best_pair, first_pair = -np.inf, np.uint64(0), np.uint64(state * mdp.n_actions)
        for pair in range(first_pair, first_pair + np.uint64(mdp.n_actions)):
            first, end = mdp.offsets[pair], mdp.offsets[pair + one]
            total = 0.0 if end > first else -np.inf
            while first < end:
                future = values[mdp.next_state[first]] * (0.0 if mdp.terminated[first] else gamma)
                total += mdp.probability[first] * (mdp.reward[first] + future)
                first += one
            best_pair = np.uint64(pair) if total > best else best_pair
            best = total if total > best else best
        reward = 0.0
        if best == -np.inf:
            best, best_pair = 0.0, first_pair
        first, end = mdp.offsets[best_pair], mdp.offsets[best_pair + one]
        while first < end:
            reward += mdp.probability[first] * mdp.reward[first]
            chain.next_state[packed] = mdp.next_state[first]
            chain.weight[packed] = 0.0 if mdp.terminated[first] else gamma * mdp.probability[first]
            first += one
            packed += one
        chain.policy[state] = best_pair - first_pair
        chain.reward[state], chain.ends[state] = reward, packed
        least, most = min(least, best - values[state]), max(most, best - values[state])
        out[state] = best
    return least, most


@inlined
def _follow_once(
    chain: _Chain, values: np.ndarray, out: np.ndarray, backwards: bool
) -> tuple[float, float]:
    least, most = np.inf, -np.inf
    for step in range(len(values)):
        state = np.uint64(len(values) - 1 - step if backwards else step)
        index = np.uint64(chain.ends[state - np.uint64(1)] if state else 0)
        end, total = chain.ends[state], chain.reward[state]
        while index < end:
            total += chain.weight[index] * values[chain.next_state[index]]
            index += np.uint64(1)
        change = total - values[state]
        least, most = (change if change < least else least), (change if change > most else most)
        out[state] = total
    return least, most


@inlined
def _size_of_change(least: float, most: float, endless: bool) -> float:
    return (most - least) / 2 if endless else max(most, -least)


@kernel
def _follow(
    chain: _Chain, values: np.ndarray, spare: np.ndarray, endless: bool, rounds: int, enough: float
) -> None:
    """Policy evaluation, two sweeps a round: into `spare` and back, or there and back in place."""
    for _ in range(rounds):
        _follow_once(chain, values, spare, not endless)
        least, most = _follow_once(chain, spare, values, False)
        if _size_of_change(least, most, endless) <= enough:
            return


def _empty_chain(mdp: MDP) -> _Chain:
    states, outcomes = mdp.n_states, len(mdp.next_state)
    return _Chain(
        np.empty(states, np.int64),
        np.empty(states),
        np.empty(states, np.uint32),
        np.empty(outcomes, np.uint32),
        np.empty(outcomes),
    )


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
    gamma, chain = _check_gamma(gamma), _empty_chain(mdp)
    values, spare = np.zeros(mdp.n_states), np.empty(mdp.n_states)
    if horizon is not None:
        for _ in range(whole_number("horizon", horizon, least=1)):
            _improve(mdp, gamma, values, spare, chain)
            values, spare = spare, values
        return Solution(values, chain.policy, horizon)

    # Where nothing ever ends, the spread of the changes bounds the error (MacQueen, 1966) and
    # falls far faster than their size. Otherwise sweeping in place is quicker.
    firsts = mdp.offsets[:: mdp.n_actions]
    endless = bool(gamma < 1 and not mdp.terminated.any() and (firsts[1:] > firsts[:-1]).all())
    reach = gamma / (1 - gamma) if gamma < 1 else 1.0
    if not endless:
        spare = values
        if gamma < 1:  # starting below the optimum guarantees convergence
            values += mdp.reward.min(initial=0) / (1 - gamma)

    rounds = 0 if gamma == 1 else int(np.clip(1e7 // (len(mdp.next_state) + 1), 15, 300))
    # News crosses any MDP within one sweep for each state, so a longer stall means no limit.
    iteration, to_beat, deadline = 0, np.inf, 1
    while iteration < deadline:
        iteration += 1
        least, most = _improve(mdp, gamma, values, spare, chain)
        values, spare = spare, values
        residual = _size_of_change(least, most, endless)
        rounding = 3e-14 * max(values.max(), -values.min())
        if residual * reach <= tolerance or residual <= rounding:
            values += reach * (least + most) / 2 if endless else 0
            return Solution(values, chain.policy, iteration)
        if residual < to_beat:
            to_beat, deadline = 0.999 * residual, iteration + mdp.n_states + PATIENCE
        # Early policies are soon replaced, so only later ones are worth following closely.
        enough = max(residual * 0.3**iteration, tolerance / reach / 2, rounding)
        _follow(chain, values, spare, endless, rounds, enough)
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
