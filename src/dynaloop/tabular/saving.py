"""An agent's memory as plain arrays, and back."""

from collections.abc import Mapping

import numpy as np

from dynaloop.tabular import tables
from dynaloop.tabular.memory import Memory

_QUEUE_ARRAYS = ("items", "priorities", "spread_values")  # the rest follows from these
_COUNTERS = [name for name in tables.COUNTERS if name != "linked"]  # sweeping links anew


def _columns(memory: Memory) -> dict[str, np.ndarray]:
    """Writable views of all that is in use. Records go by field, so that layouts may change."""
    t = memory.tables
    used = {
        name: getattr(t, name)[: memory.count(counter)]
        for counter, names in tables.SIZED_BY.items()
        for name in names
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
    counters = {f"run.{name}": memory.tables.run[name] for name in _COUNTERS}
    return {
        "keys": np.frombuffer(keys, np.uint8).reshape(-1, width),
        **counters,
        **_columns(memory),
    }


def restore(memory: Memory, arrays: Mapping[str, np.ndarray]) -> None:
    """Fill a new memory. Raises `KeyError` or `ValueError` if the arrays do not belong together."""
    for name in _COUNTERS:
        memory.tables.run[name] = arrays[f"run.{name}"]
    lengths = {counter: memory.count(counter) for counter in tables.SIZED_BY}
    stored = (arrays["q"], arrays["outcomes.count"], arrays["episodes.length"])
    if list(lengths.values()) != [len(array) for array in stored]:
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
        (t.pairs["first"][:states], n_outcomes),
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
        or len(np.unique(queued)) != len(queued)
    ):
        raise ValueError("an index is out of range")
