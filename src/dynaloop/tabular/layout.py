"""Where a pair is kept in `q`, `blocked`, `pairs` and `evidence`. The kernels ask here.

Dense tables are rows by actions. Sparse ones, for many actions, have one column, and each row owns
a *block* of slots: a hash table of its tried actions, which is moved and doubled when half full.
An empty slot holds what an untried action would, so reading needs no special case. A block as
long as the actions is simply indexed by them. Numba compiles only the layout in use.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import none

from dynaloop.core.compiled import Function, inlined, inlined_by_type, signed, unsigned
from dynaloop.tabular.tables import FIRST_BLOCK, Tables


def _or_if_sparse(sparse: Callable[..., Any]) -> Callable[[Function], Function]:
    blocks = Tables._fields.index("blocks")
    return lambda dense: inlined_by_type(dense, lambda t: dense if t[blocks] == none else sparse)


@inlined
def _slot(t: Tables, row: int, action: int) -> int:
    """The action's slot, or else the empty one that it would take."""
    first, length = signed(t.blocks[row].first), signed(t.blocks[row].length)
    if length == len(t.scores):
        return first + signed(action)
    place = signed(unsigned(signed(action) * 0x9E3779B9)) * length >> 32  # Fibonacci hashing
    while t.owners[first + place] and t.owners[first + place] != action + 1:
        place = place + 1 if place + 1 < length else 0
    return first + place


def _sparse_at(t: Tables, row: int, action: int) -> tuple[int, int]:
    return _slot(t, row, action), signed(0)


@_or_if_sparse(_sparse_at)
def at(t: Tables, row: int, action: int) -> tuple[int, int]:
    """A pair's index. Call `claim` before writing there."""
    return row, action


def _sparse_stored(t: Tables, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first = signed(t.blocks[row].first)
    end = first + t.blocks[row].length
    return t.q[first:end, 0], t.blocked[first:end, 0], t.pairs[first:end, 0]


@_or_if_sparse(_sparse_stored)
def stored(t: Tables, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row's `q`, `blocked` and `pairs`, in any order. One entry may stand for many untried."""
    return t.q[row], t.blocked[row], t.pairs[row]


def _sparse_by_action(t: Tables, values: np.ndarray, row: int) -> tuple[np.ndarray, np.ndarray]:
    out, blocked = t.row_values[min(row, 1)], t.row_blocked[min(row, 1)]
    for action in range(len(blocked)):
        blocked[action] = False
    for index, bits in enumerate(t.mask_bits[row]):
        if bits:
            for action in range(8 * index, min(8 * index + 8, len(blocked))):
                blocked[action] = bits >> (action & 7) & 1
    first, length = signed(t.blocks[row].first), signed(t.blocks[row].length)
    if length == len(out):
        for action in range(length):
            out[action] = values[first + action, 0]
        return out, blocked
    empty = first
    while t.owners[empty]:
        empty += 1
    untried = values[empty, 0]
    for action in range(len(out)):
        out[action] = untried
    for slot in range(first, first + length):
        if t.owners[slot]:
            out[t.owners[slot] - 1] = values[slot, 0]
    return out, blocked


@_or_if_sparse(_sparse_by_action)
def by_action(t: Tables, values: np.ndarray, row: int) -> tuple[np.ndarray, np.ndarray]:
    """A row of Q or a table like it, and of `blocked`. Any later call but for row 0 spoils them."""
    return values[row], t.blocked[row]


@inlined
def _mask_slots(t: Tables, row: int) -> None:
    """Empty slots are blocked if every untried action is."""
    blocked, untried_allowed = by_action(t, t.q, row)[1], 0
    first, length = signed(t.blocks[row].first), signed(t.blocks[row].length)
    for action in range(len(blocked)):
        untried_allowed += not blocked[action]
    for owner in t.owners[first : first + length]:
        untried_allowed -= owner > 0 and not blocked[owner - 1]
    for slot in range(first, first + length):
        owner = t.owners[slot]
        t.blocked[slot, 0] = blocked[owner - 1] if owner else not untried_allowed


def _sparse_store_mask(t: Tables, row: int, mask: np.ndarray) -> None:
    for index in range(len(mask)):
        t.mask_bits[row, index] = mask[index]
    _mask_slots(t, row)


@_or_if_sparse(_sparse_store_mask)
def store_mask(t: Tables, row: int, mask: np.ndarray) -> None:
    """Which actions are blocked: as flags, or as bits if sparse."""
    for action in range(len(mask)):
        t.blocked[row, action] = mask[action]


@inlined
def _new_block(t: Tables, row: int, length: int) -> None:
    run = t.run[0]
    t.blocks[row].first, t.blocks[row].length = run.slots, length
    for place in range(length):
        t.q[run.slots + place, 0] = run.initial_value
        t.owners[run.slots + place] = place + 1 if length == len(t.scores) else 0
    run.slots += length


def _sparse_open_row(t: Tables, row: int) -> None:
    _new_block(t, row, signed(FIRST_BLOCK))


@_or_if_sparse(_sparse_open_row)
def open_row(t: Tables, row: int) -> None:
    for action in range(t.q.shape[1]):
        t.q[row, action] = t.run[0].initial_value


def _sparse_claim(t: Tables, row: int, action: int) -> None:
    if t.owners[_slot(t, row, action)]:
        return
    first, length, used = signed(t.blocks[row].first), signed(t.blocks[row].length), 1
    for old in range(first, first + length):
        used += t.owners[old] > 0
    if 2 * used > length:
        _new_block(t, row, min(2 * length, len(t.scores)))
        for old in range(first, first + length):
            if t.owners[old]:
                new = _slot(t, row, signed(t.owners[old] - 1))
                t.owners[new], t.q[new, 0] = t.owners[old], t.q[old, 0]
                t.pairs[new, 0], t.evidence[new, 0] = t.pairs[old, 0], t.evidence[old, 0]
    t.owners[_slot(t, row, action)] = action + 1
    if t.run[0].masked:
        _mask_slots(t, row)


@_or_if_sparse(_sparse_claim)
def claim(t: Tables, row: int, action: int) -> None:
    """Give a pair a place of its own. This can move the row's other pairs."""
