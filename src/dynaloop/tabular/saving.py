"""An agent's memory as plain arrays, and back."""

from collections.abc import Mapping

import numpy as np

from dynaloop.tabular import tables
from dynaloop.tabular.memory import Memory

_QUEUE_ARRAYS = ("items", "priorities", "spread_values")  # the rest follows from these
_COUNTERS = [name for name in tables.COUNTERS if name != "linked"]  # sweeping links anew
_KEYS = {name: f"run.{name}" for name in (*_COUNTERS, *tables.LOOP_COUNTERS)} | {
    "best_terminal": "run.best_ending",  # as format 1 names them
    "top_terminal": "run.top_ending",
}


def _columns(memory: Memory) -> dict[str, np.ndarray]:
    """Writable views of all that is in use. Records go by field, so that layouts may change."""
    t = memory.tables
    used = {
        name: getattr(t, name)[: memory.count(counter)]
        for counter, names in tables.sized_by(t).items()
        for name in names
        if name != "mask_bits" or memory.count("masked")
    }
    columns = {name: array for name, array in used.items() if not array.dtype.names}
    for name, array in used.items():
        columns |= {f"{name}.{field}": array[field] for field in array.dtype.names or ()}
    if memory.queue is not None:
        length = max(memory.count("states"), memory.count("outcomes"))
        columns |= {f"queue.{n}": getattr(memory.queue, n)[:length] for n in _QUEUE_ARRAYS}
    return columns


def _key_bytes(memory: Memory) -> int:
    return memory.states.size.bit_length() // 8 + 1


def to_arrays(memory: Memory) -> dict[str, np.ndarray]:
    width = _key_bytes(memory)
    keys = b"".join(key.to_bytes(width) for key in memory.keys())  # noqa: SIM118
    names = [*_COUNTERS, *(tables.LOOP_COUNTERS if memory.count("undiscounted") else ())]
    counters = {_KEYS[name]: memory.tables.run[name] for name in names}
    return {
        "keys": np.frombuffer(keys, np.uint8).reshape(-1, width),
        **counters,
        **_columns(memory),
    }


def restore(memory: Memory, arrays: Mapping[str, np.ndarray]) -> None:
    """Fill a new memory. Raises `KeyError` or `ValueError` if the arrays do not belong together."""
    memory.lay_out(sparse="owners" in arrays)
    memory.set_parameters({"slots": len(arrays.get("owners", ()))})
    for name in _COUNTERS:
        memory.tables.run[name] = arrays[_KEYS[name]]
    for name in tables.LOOP_COUNTERS:
        memory.tables.run[name] = arrays.get(_KEYS[name], 0)
    lengths = {counter: memory.count(counter) for counter in tables.sized_by(memory.tables)}
    stored = {"states": "values", "outcomes": "outcomes.count", "episodes": "episodes.length"}
    if any(lengths[counter] != len(arrays[name]) for counter, name in stored.items()):
        raise ValueError("its counts do not match its tables")
    memory.grow(**lengths)
    for name, column in _columns(memory).items():
        if (column.shape, column.dtype) != (arrays[name].shape, arrays[name].dtype):
            raise ValueError(f"its table {name} has the wrong shape")
        column[:] = arrays[name]
    keys = [int.from_bytes(key.tobytes()) for key in arrays["keys"]]
    if not len(set(keys)) == len(keys) == lengths["states"] - 1 or any(
        key >= memory.states.size for key in keys
    ):
        raise ValueError("its states do not match its tables")
    for row, key in enumerate(keys, start=1):
        memory.rows[key] = row
    _check_indices(memory)
    if memory.queue is not None:
        places = np.arange(1, memory.count("queued") + 1)
        memory.queue.places[memory.queue.items[places]] = places


def _blocks_are_sound(memory: Memory) -> bool:
    """They must lie apart within the slots, and each be of full length or at most half full."""
    actions, owners = memory.actions.size, memory.tables.owners[: memory.count("slots")]
    blocks = np.sort(memory.tables.blocks[: memory.count("states")])
    first, length = blocks["first"].astype(np.int64), blocks["length"]
    if (first + length > np.append(first[1:], len(owners))).any():
        return False
    owned = np.append(0, np.cumsum(owners > 0))
    used = owned[first + length] - owned[first]
    fits = np.where(length == actions, used == length, (2 * used <= length) & (length < actions))
    return bool(fits.all() and length.min() >= tables.FIRST_BLOCK and owners.max() <= actions)


def _check_indices(memory: Memory) -> None:
    """Kernels follow these indices unchecked, so a file must not be able to mislead them."""
    t, count = memory.tables, memory.count
    states, n_outcomes = count("states"), count("outcomes")
    outcomes, siblings = t.outcomes[:n_outcomes], t.outcomes["sibling"][:n_outcomes]
    items = states if count("expected") else n_outcomes
    queued = np.zeros(0) if memory.queue is None else memory.queue.items[1 : count("queued") + 1]
    limits = [
        (outcomes["row"], states),
        (outcomes["next_row"], states),
        (outcomes["action"], memory.actions.size),
        (outcomes["continues"], 2),
        (siblings, n_outcomes),
        (t.pairs["first"][: count("slots") or states], n_outcomes),
        (t.tried[:n_outcomes], n_outcomes),
        (t.run["tried"], n_outcomes),
        (t.run["cycle"], n_outcomes),
        (t.run["start_row"], states),
        (t.run["trajectory_row"], states),
        (t.run["traced"], 2**31),
        (t.run["queued"], 1 if memory.queue is None else items),
        (queued, items),
    ]
    if (
        any(((indices < 0) | (indices >= limit)).any() for indices, limit in limits)
        or ((siblings != 0) & (siblings <= np.arange(n_outcomes))).any()  # lists must end
        or np.count_nonzero(np.unique(queued)) != len(queued)
        or (memory.is_sparse and not _blocks_are_sound(memory))
    ):
        raise ValueError("an index is out of range")
