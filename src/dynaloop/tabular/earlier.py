"""Earlier experience, numbered as the tables need it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dynaloop.agents.masks import ActionMasks
from dynaloop.core.errors import DynaloopError
from dynaloop.core.signals import checked_reward
from dynaloop.core.spaces import Codec, dimensions, leaves, structured
from dynaloop.data.datasets import Dataset
from dynaloop.tabular.memory import Memory


def _distinct(rows: np.ndarray, codec: Codec, keep_order: bool) -> tuple[list[Any], list[int]]:
    """The elements that occur, and each row's place among them."""
    width = len(dimensions(list(leaves(codec.space)))[0])
    if rows.shape[1] != width:
        raise DynaloopError(
            f"The data has {rows.shape[1]} numbers in an {codec.role}, but {codec.space} has "
            f"{width}. Give one for each dimension."
        )
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    elements = [structured(codec.space, row, keep_order, lambda own, _: own) for row in distinct]
    return elements, places.ravel().tolist()


def numbered_steps(dataset: Dataset, memory: Memory, masks: ActionMasks) -> Iterator[Any]:
    """Each step's state, mask, action, reward, next state, termination and truncation.

    All are checked before the first is given.
    """
    steps, count = dataset.steps, len(dataset.rewards)
    seen, places = _distinct(np.vstack([steps.states, steps.next_states]), memory.states, True)
    taken, chosen = _distinct(steps.actions, memory.actions, False)
    keys, actions = [*map(memory.states.encode, seen)], [*map(memory.actions.encode, taken)]
    told = [None] * count if dataset.masks is None else dataset.masks
    checked_reward(np.abs(dataset.rewards).max())
    return zip(
        (keys[place] for place in places[:count]),
        [masks.given(seen[place], mask) for place, mask in zip(places, told, strict=False)],
        (actions[place] for place in chosen),
        dataset.rewards.tolist(),
        (keys[place] for place in places[count:]),
        dataset.terminated.tolist(),
        np.append(dataset.firsts[1:], True).tolist(),
        strict=True,
    )
