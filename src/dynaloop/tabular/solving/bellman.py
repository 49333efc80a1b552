"""The solver's compiled passes over an MDP. Indices are unsigned, which Numba follows faster."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from dynaloop.core.compiled import inlined, kernel, larger, signed
from dynaloop.core.mdp import MDP

ONE, PREFETCHED = np.uint64(1), np.uint64(48)


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading an address into the cache. Large sweeps otherwise wait for memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(flag, (0, 3, 1))])
        return arguments[0]

    return address(address), generate


prefetch: Any = _prefetch


class Rows(NamedTuple):
    """A sparse matrix of the chances of going on to each state, and each row's expected reward."""

    firsts: np.ndarray
    ends: np.ndarray
    next_state: np.ndarray
    chance: np.ndarray
    reward: np.ndarray


class Greedy(NamedTuple):
    """The policy so far, with its rows copied together so that following it reads little memory."""

    policy: np.ndarray
    rows: Rows
    safe_until: np.ndarray  # how far values can drift before another action might catch up


@kernel
def _prepare(mdp: MDP, reward: np.ndarray, slots: np.ndarray) -> int:
    """Fill in each pair's expected reward, and leave each state room for its longest row."""
    pair, used = np.uint64(0), 0
    for state in range(mdp.n_states):
        slots[state], longest = used, 0
        for _ in range(mdp.n_actions):
            index, end = np.uint64(mdp.offsets[pair]), mdp.offsets[pair + ONE]
            longest, total = max(longest, signed(end - index)), 0.0 if index < end else -np.inf
            while index < end:
                total += mdp.probability[index] * mdp.reward[index]
                index += ONE
            reward[pair] = total
            pair += ONE
        used += longest
    return used


def prepare(mdp: MDP) -> tuple[Rows, Greedy]:
    """A row for each pair, with a reward of minus infinity if not available; and no policy yet."""
    states = mdp.n_states
    reward, slots = np.empty(states * mdp.n_actions), np.empty(states, np.uint32)
    room = _prepare(mdp, reward, slots)
    chance = mdp.probability * ~mdp.terminated if mdp.terminated.any() else mdp.probability
    rows = Rows(slots, slots.copy(), np.empty(room, np.uint32), np.empty(room), np.zeros(states))
    pairs = Rows(mdp.offsets[:-1], mdp.offsets[1:], mdp.next_state, chance, reward)
    return pairs, Greedy(np.full(states, -1), rows, np.zeros(states))


@inlined
def _backed_up(rows: Rows, row: np.uint64, gamma: float, values: np.ndarray) -> float:
    index, end, future = np.uint64(rows.firsts[row]), rows.ends[row], 0.0
    while index < end:
        soon = rows.next_state[min(index + PREFETCHED, np.uint64(len(rows.next_state) - 1))]
        prefetch(values.ctypes.data + np.uint64(8) * soon)
        future += rows.chance[index] * values[rows.next_state[index]]
        index += ONE
    return rows.reward[row] + gamma * future


@inlined
def _copy_row(pairs: Rows, pair: np.uint64, rows: Rows, state: np.uint64) -> None:
    index, end = np.uint64(pairs.firsts[pair]), pairs.ends[pair]
    slot = np.uint64(rows.firsts[state])
    rows.reward[state] = pairs.reward[pair] if index < end else 0.0
    while index < end:
        rows.next_state[slot], rows.chance[slot] = pairs.next_state[index], pairs.chance[index]
        index += ONE
        slot += ONE
    rows.ends[state] = slot


@kernel
def improve(
    pairs: Rows, greedy: Greedy, gamma: float, drift: float, values: np.ndarray, out: np.ndarray
) -> tuple[float, float, int]:
    """One Bellman sweep into `out`, which may be `values`.

    `drift` bounds how far any two actions' values have moved apart since the first sweep. A state
    whose best action led by more than it has since grown needs only that one (Hastings, 1976).
    Returns the largest fall and rise in value, and how many states changed their action.
    """
    fall, rise, switches = -np.inf, -np.inf, 0
    n_actions = len(pairs.reward) // len(values)
    for step in range(len(values)):
        state, first_pair = np.uint64(step), np.uint64(step * n_actions)
        if greedy.safe_until[state] > drift:
            best = _backed_up(greedy.rows, state, gamma, values)
        else:
            best, second, chosen = -np.inf, -np.inf, 0
            for action in range(n_actions):
                value = _backed_up(pairs, first_pair + np.uint64(action), gamma, values)
                chosen = max(chosen, action * (value > best))  # no branch to mispredict
                best, second = larger(value, best), larger(second, -larger(-value, -best))
            best = 0.0 if best == -np.inf else best
            greedy.safe_until[state] = drift + best - second
            if greedy.policy[state] != chosen:
                greedy.policy[state], switches = chosen, switches + 1
                _copy_row(pairs, first_pair + np.uint64(chosen), greedy.rows, state)
        fall, rise = larger(values[state] - best, fall), larger(best - values[state], rise)
        out[state] = best
    return fall, rise, switches


@inlined
def size_of_change(fall: float, rise: float, endless: bool) -> float:
    return (fall + rise) / 2 if endless else larger(fall, rise)


@kernel
def follow(
    rows: Rows,
    gamma: float,
    values: np.ndarray,
    spare: np.ndarray,
    endless: bool,
    rounds: int,
    enough: float,
) -> None:
    """Policy evaluation, two sweeps a round: into `spare` and back, or there and back in place."""
    for _ in range(rounds):
        for step in range(len(values)):
            state = np.uint64(step if endless else len(values) - 1 - step)
            spare[state] = _backed_up(rows, state, gamma, values)
        fall, rise = -np.inf, -np.inf
        for step in range(len(values)):
            value = _backed_up(rows, np.uint64(step), gamma, spare)
            fall, rise = larger(spare[step] - value, fall), larger(value - spare[step], rise)
            values[step] = value
        if size_of_change(fall, rise, endless) <= enough:
            return
