"""Reading the learned model: its outcomes, the MDP they make, and that MDP's best policy."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.solver import action_values, solve
from dynaloop.tabular.memory import MAX_DENSE_STATES, Memory
from dynaloop.tabular.smoothing import smoothed
from dynaloop.tabular.tables import COUNTS

MAX_IMAGINED_OUTCOMES = 50_000_000
MOSTLY_UNTRIED = 0.25  # of the episodes


class Outcome(NamedTuple):
    """One entry of p(s', r | s, a), and the number of real steps behind it."""

    next_observation: Any
    reward: float
    terminated: bool
    probability: float
    times_seen: float


def live_outcomes(memory: Memory) -> tuple[np.ndarray, np.ndarray]:
    """The OUTCOME records that the model now believes in, and the probability of each."""
    outcomes = memory.tables.outcomes[: memory.count("outcomes")]
    outcomes = outcomes[outcomes["count"] > 0]
    totals = memory.tables.pairs["count"][outcomes["row"], outcomes["action"]]
    return outcomes, outcomes["count"] / totals


def require_small(memory: Memory, what: str, instead: str) -> None:
    if memory.states.size > MAX_DENSE_STATES:
        raise DynaloopError(
            f"{what} would have over {MAX_DENSE_STATES:,} states, one for every observation. "
            f"Use {instead} for the observations that you need."
        )


def _as_mdp(memory: Memory, state_of_row: np.ndarray, n_states: int) -> MDP:
    outcomes, probability = live_outcomes(memory)
    return MDP.from_outcomes(
        n_states,
        memory.actions.size,
        state=state_of_row[outcomes["row"]],
        action=outcomes["action"],
        next_state=state_of_row[outcomes["next_row"]],
        probability=probability,
        reward=outcomes["reward"],
        terminated=outcomes["continues"] == 0,
        start=state_of_row[memory.count("start_row")],
    )


def planned_values(memory: Memory) -> np.ndarray:
    """Q for each row, from solving the model exactly and with no exploration bonus.

    Untried actions get minus infinity: nothing measured speaks for them.
    """
    rows, gamma = memory.count("states"), min(memory.count("gamma"), 1 - 1e-4)
    mdp = _as_mdp(memory, np.arange(rows), rows)
    if memory.count("model") == COUNTS and memory.count("branches"):
        tries = memory.tables.pairs["count"][:rows].ravel()[mdp.pairs()]
        mdp = mdp._replace(probability=smoothed(np.round(mdp.probability * tries), mdp.pairs()))
    allowed = ~memory.tables.blocked[:rows].ravel()[mdp.pairs()]
    kept_before = np.append(0, allowed.cumsum()).astype(np.uint32)
    # Where nothing has been tried, assume that steps go on costing what they have on average.
    unexplored = ~(mdp.available & ~memory.tables.blocked[:rows]).any(axis=1)
    average = mdp.reward @ mdp.probability / max(mdp.available.sum(), 1)
    beyond = gamma * min(average, 0) / (1 - gamma) * (unexplored[mdp.next_state] & ~mdp.terminated)
    mdp = mdp._replace(
        offsets=kept_before[mdp.offsets],
        next_state=mdp.next_state[allowed],
        probability=mdp.probability[allowed],
        reward=(mdp.reward + beyond)[allowed],
        terminated=mdp.terminated[allowed],
    )
    # Far from any reward, values are tiny and must still be told apart.
    tolerance = 1e-12 * np.abs(mdp.reward).max(initial=0)
    return action_values(mdp, solve(mdp, gamma, tolerance=tolerance).values, gamma)


def expected_return(
    memory: Memory, policy: np.ndarray, starts: list[int], steps: int
) -> float | None:
    """The model's undiscounted return of an action for each row, by following its chances forward.

    None if many episodes reach a pair that was never tried, or if it would take long.
    """
    outcomes, probability = live_outcomes(memory)
    taken = outcomes["action"] == policy[outcomes["row"]]
    outcomes, probability, rows = outcomes[taken], probability[taken], len(policy)
    source, target = outcomes["row"].astype(np.intp), outcomes["next_row"].astype(np.intp)
    reward = np.bincount(source, probability * outcomes["reward"], rows)
    untried, onward = np.bincount(source, minlength=rows) == 0, probability * outcomes["continues"]
    chances: Any = np.bincount(starts, minlength=rows) / len(starts)
    total = lost = 0.0
    for step in range(steps):
        total, lost = total + chances @ reward, lost + chances @ untried
        if lost > MOSTLY_UNTRIED or step * (rows + 1000) > MAX_IMAGINED_OUTCOMES:
            return None
        chances = np.bincount(target, chances[source] * onward, rows)
        if chances.sum() < 1e-9:
            break
    return float(total / (1 - lost))


class LearnedModel:
    """A read-only view of what an agent believes about its world."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def outcomes(self, observation: Any, action: Any) -> list[Outcome]:
        """p(s', r | s, a), likeliest first. It is empty for a pair that was never tried."""
        memory = self._memory
        row = memory.find(memory.states.encode(observation))
        live, _ = live_outcomes(memory)
        counts: Counter[tuple[int, float, bool]] = Counter()
        for entry in live[(live["row"] == row) & (live["action"] == memory.actions.encode(action))]:
            outcome = (entry["next_row"].item(), entry["reward"].item(), not entry["continues"])
            counts[outcome] += entry["count"].item()
        keys, total = memory.keys(), counts.total()
        return [
            Outcome(memory.states.decode(keys[next_row - 1]), reward, ends, count / total, count)
            for (next_row, reward, ends), count in counts.most_common()
        ]

    def as_mdp(self) -> MDP:
        """The whole model, for `solve`. States and actions are numbered in row-major order."""
        require_small(self._memory, "The model", "model.outcomes(observation, action)")
        return _as_mdp(self._memory, np.array([0, *self._memory.keys()]), self._memory.states.size)
