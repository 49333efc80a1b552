"""Sums of rewards along a Markov chain, right even where episodes last 1e30 steps."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import lu_solve, solve_triangular
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import bicgstab

from dynaloop.core.threads import one_blas_thread

FEW_STATES = 64
ITERATE_FROM = 1000  # states
LEAST_CHANCE = 1e-300


def _factorise(system: np.ndarray, termination: np.ndarray) -> None:
    """LU in place, by halves. The diagonal is not read: each row is to sum to its `termination`."""
    if len(termination) <= FEW_STATES:
        termination = termination.copy()
        for k, row in enumerate(system):
            later = slice(k + 1, None)
            row[k] = max(termination[k] - row[later].sum(), LEAST_CHANCE)
            system[later, k] /= row[k]
            system[later, later] -= np.outer(system[later, k], row[later])
            termination[later] -= system[later, k] * termination[k]
        return
    a, b = slice(len(termination) // 2), slice(len(termination) // 2, None)
    _factorise(system[a, a], termination[a] - system[a, b].sum(axis=1))
    divide = partial(solve_triangular, system[a, a], check_finite=False)
    right = divide(np.column_stack([system[a, b], termination[a]]), lower=True, unit_diagonal=True)
    system[a, b], system[b, a] = right[:, :-1], divide(system[b, a].T, trans="T").T
    system[b, b] -= system[b, a] @ system[a, b]
    _factorise(system[b, b], termination[b] - system[b, a] @ right[:, -1])


class _Elimination:
    """State reduction (Grassmann, Taksar and Heyman, 1985), many states at a time.

    The chance of leaving a state is a sum, never one minus the chance of staying, so no digit is
    lost however small it is. A library's LU factorisation loses them all.
    """

    def __init__(self, moves: sparse.csr_array, termination: np.ndarray) -> None:
        self._rounds, rng = [], np.random.default_rng(0)
        while (size := len(termination)) > FEW_STATES and moves.nnz < size**2 / 10:
            source, target = moves.tocoo().coords
            fill = np.bincount(source, minlength=size) * np.bincount(target, minlength=size)
            rank = (fill + 1) * rng.uniform(1, 2, size)
            stays = np.zeros(size, bool)  # of two neighbours, only the cheaper may go
            stays[np.where(rank[source] < rank[target], target, source)] = True
            gone, kept = np.flatnonzero(~stays), np.flatnonzero(stays)
            out, others = moves[gone][:, kept], moves[kept]
            dwell = 1 / np.maximum(termination[gone] + out.sum(axis=1), LEAST_CHANCE)
            into = others[:, gone] @ sparse.diags_array(dwell)
            self._rounds.append((gone, kept, dwell, into, out))
            termination = termination[kept] + into @ termination[gone]
            moves = others[:, kept] + into @ out
            moves = moves - sparse.diags_array(moves.diagonal())
        self._factors = -moves.toarray(), np.arange(size)
        _factorise(self._factors[0], termination)

    def total(self, reward: np.ndarray) -> np.ndarray:
        own = []
        for gone, kept, _, into, _ in self._rounds:
            own.append(reward[gone])
            reward = reward[kept] + into @ own[-1]
        values = lu_solve(self._factors, reward, check_finite=False)
        for gone, kept, dwell, _, out in reversed(self._rounds):
            known, values = values, np.empty(len(gone) + len(kept))
            values[kept], values[gone] = known, dwell * (own.pop() + out @ known)
        return values


class Chain:
    """`moves` are the chances of going to *another* state, and `termination` those of terminating.

    A *loop* is a set of states that is never left: a recurrent class. One state anchors each.
    """

    @one_blas_thread()
    def __init__(self, moves: sparse.csr_array, termination: np.ndarray) -> None:
        _, component = connected_components(moves, connection="strong")
        self._source, self._target = moves.tocoo().coords
        leaks = termination > 0
        leaks[self._source[component[self._source] != component[self._target]]] = True
        _, firsts = np.unique(component, return_index=True)
        self.anchors = firsts[np.bincount(component, leaks) == 0]
        self._from_anchors, self._chance = moves[self.anchors], moves.data
        self._free = np.ones(len(termination))
        self._free[self.anchors] = 0
        # Reaching an anchor counts as an end, so that every sum is finite.
        self._moves = sparse.diags_array(self._free) @ moves if len(self.anchors) else moves
        self._termination = termination + (1 - self._free)
        # Elimination fills in where a chain mixes quickly, which is just where iterating works.
        # That it can count the steps shows that small residuals mean small errors.
        self._iterates = len(termination) >= ITERATE_FROM and moves.nnz > len(termination)
        if self._iterates:
            steps = self._iterated(self._free)
            self._iterates = (
                steps is not None and abs(self._residual(self._free, steps)).max() < 0.1
            )

    @cached_property
    def _elimination(self) -> _Elimination:
        return _Elimination(self._moves, self._termination)

    def _residual(self, reward: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Bellman's error away from the anchors, from differences so that it keeps its digits."""
        changes = self._chance * (values[self._target] - values[self._source])
        onward = np.bincount(self._source, changes, len(values))
        return self._free * (reward + onward - self._termination * values)

    def _iterated(self, reward: np.ndarray) -> np.ndarray | None:
        leaving = self._termination + self._moves.sum(axis=1)
        system = sparse.eye_array(len(reward)) - sparse.diags_array(1 / leaving) @ self._moves
        scale = abs(wanted := reward / leaving).max() or 1.0
        start = np.random.default_rng(0).random(len(reward))  # sparse rewards break it down from 0
        values, failed = bicgstab(system, wanted / scale, x0=start, rtol=1e-9, maxiter=150)
        return None if failed else scale * values

    @one_blas_thread()
    def _total(self, reward: np.ndarray) -> np.ndarray:
        values = reward * (1 - self._free)
        for _ in range(3):
            step = self._iterated(self._residual(reward, values)) if self._iterates else None
            if step is None:
                return self._elimination.total(reward)
            values += self._free * step
        return np.where(abs(values) > 1e-18 * abs(values).max(), values, 0.0)

    def total(self, reward: np.ndarray) -> np.ndarray:
        """The expected sum of a reward for each step, until the end or an anchor."""
        return self._total(self._free * reward)

    def loop_means(self, reward: np.ndarray) -> np.ndarray:
        """For each anchor, the long-run reward for each step in its loop."""
        if not self._from_anchors.nnz:
            return reward[self.anchors]
        rewards, steps = (
            each[self.anchors] + self._from_anchors @ self.total(each)
            for each in (reward, np.ones(len(reward)))
        )
        return rewards / steps

    def on_arrival(self, prizes: np.ndarray) -> np.ndarray:
        """For each state, the expected prize of the loop that it leads to, if any."""
        reward = np.zeros(len(self._free))
        reward[self.anchors] = prizes
        return self._total(reward) if prizes.any() else reward

    def bias(self, reward: np.ndarray) -> np.ndarray:
        """The sum for ever of a reward whose mean is 0 in each loop; if that swings, its mean."""
        return self.centred(self.total(reward))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Shifted so that their long-run mean is 0 in each loop."""
        return values - self.on_arrival(self.loop_means(values))
