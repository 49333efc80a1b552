"""Reading the learned model: its outcomes, the MDP they make, and that MDP's best policy."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.tabular.memory import MAX_DENSE_STATES, Memory
from dynaloop.tabular.settings import LARGEST_DISCOUNT
from dynaloop.tabular.smoothing import smoothed
from dynaloop.tabular.solving.solver import solve
from dynaloop.tabular.tables import COUNTS

MAX_DENSE_PAIRS = 200_000_000
SHORTLIST = 8  # actions of a state in one solve, if the tables are sparse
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
    """The OUTCOME records that the model still counts, and the probability of each."""
    outcomes = memory.tables.outcomes[: memory.count("outcomes")]
    outcomes = outcomes[outcomes["count"] > 0]
    totals = memory.tables.pairs["count"][memory.at(outcomes["row"], outcomes["action"])]
    return outcomes, outcomes["count"] / totals


def require_small(memory: Memory, what: str, instead: str, of_pairs: bool = False) -> None:
    entries = memory.states.size * (memory.actions.size if of_pairs else 1)
    if memory.states.size > MAX_DENSE_STATES or entries > MAX_DENSE_PAIRS:
        raise DynaloopError(
            f"{what} would be too large: it has a row for every possible observation. "
            f"Use {instead} for the observations that you need."
        )


def planned_values(memory: Memory) -> np.ndarray:
    """A table like Q, from solving the model exactly and with no exploration bonus.

    Untried actions get minus infinity: nothing measured speaks for them.
    """
    rows, gamma = memory.count("states"), memory.count("gamma")
    if memory.count("undiscounted") or gamma > LARGEST_DISCOUNT:
        gamma = LARGEST_DISCOUNT
    t, (outcomes, probability) = memory.tables, live_outcomes(memory)
    row, action = outcomes["row"].astype(np.int64), outcomes["action"]
    _, firsts, pair = np.unique(row * memory.actions.size + action, True, True)
    state, places = row[firsts], memory.at(row[firsts], action[firsts])
    if memory.count("model") == COUNTS and memory.count("branches"):
        probability = smoothed(np.round(outcomes["count"]), pair)
    # Where nothing has been tried, assume that steps go on costing what they have on average.
    allowed, following, goes_on = ~t.blocked[places], outcomes["next_row"], outcomes["continues"]
    unexplored = np.bincount(state, allowed, rows) == 0
    average = outcomes["reward"] @ probability / max(len(state), 1)
    beyond = gamma * min(average, 0) / (1 - gamma) * unexplored[following] * goes_on
    reward = outcomes["reward"] + beyond
    # Far from any reward, values are tiny and must still be told apart.
    tolerance = 1e-12 * np.abs(reward[allowed[pair]]).max(initial=0)

    # An MDP has room for every action in every state, so it gets each state's best few, until no
    # other action beats them.
    width, q = SHORTLIST if memory.is_sparse else memory.actions.size, t.q[places]
    while True:
        rank = np.empty(len(state), np.int64)
        rank[np.lexsort((-q, ~allowed, state))] = np.arange(len(state)) - state.searchsorted(state)
        listed = allowed & (rank < width)
        kept = listed[pair]
        mdp = MDP.from_outcomes(
            rows,
            width,
            state=row[kept],
            action=(rank if memory.is_sparse else action[firsts])[pair[kept]],
            next_state=following[kept],
            probability=probability[kept],
            reward=reward[kept],
            terminated=goes_on[kept] == 0,
        )
        values = solve(mdp, gamma, tolerance=tolerance).values
        returns = probability * (reward + gamma * values[following] * goes_on)
        q = np.bincount(pair, returns, len(state))
        if not (q > values[state] + 1e-10 * abs(values).max())[allowed & ~listed].any():
            break
    table = np.full((memory.count("slots") or rows, t.q.shape[1]), -np.inf)
    table[places] = np.where(allowed, q, -np.inf)
    return table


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
    """A read-only view of the model that an agent has learned."""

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
        memory = self._memory
        require_small(memory, "The model", "model.outcomes(observation, action)", of_pairs=True)
        (outcomes, probability), state_of_row = live_outcomes(memory), np.array([0, *memory.keys()])
        return MDP.from_outcomes(
            memory.states.size,
            memory.actions.size,
            state=state_of_row[outcomes["row"]],
            action=outcomes["action"],
            next_state=state_of_row[outcomes["next_row"]],
            probability=probability,
            reward=outcomes["reward"],
            terminated=outcomes["continues"] == 0,
            start=state_of_row[memory.count("start_row")],
        )
