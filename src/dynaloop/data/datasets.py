"""Earlier experience, in the forms that people keep it, as one table of steps."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.spaces import describe, is_discrete, is_text, subspaces
from dynaloop.data.transitions import Transitions, finite_array

# Gymnasium's, Minari's and D4RL's names for each column.
_NAMES = {
    "observations": ("observations", "obs"),
    "next_observations": ("next_observations", "next_obs"),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "terminated": ("terminated", "terminations", "terminals"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "masks": ("action_masks", "action_mask"),
}


class Dataset(NamedTuple):
    """`steps` hold rows of numbers. `masks` are for each step's first observation, if known."""

    steps: Transitions
    rewards: np.ndarray
    terminated: np.ndarray
    masks: Any = None

    @property
    def firsts(self) -> np.ndarray:
        """Flags the steps that begin an episode."""
        return (np.diff(self.steps.episodes, prepend=-1) != 0) | np.roll(self.terminated, 1)


def _is_listed(batch: Any, parts: dict[Any, gym.Space]) -> bool:
    if isinstance(batch, Mapping) or not isinstance(batch[0], Mapping | tuple):
        return False
    first_is_nested = 0 in parts and subspaces(parts[0]) is not None
    return not (isinstance(batch, tuple) and first_is_nested and len(batch) == len(parts))


def batch_rows(name: str, space: gym.Space, batch: Any, keep_order: bool = False) -> np.ndarray:
    """A batch, stacked part by part or listed one by one, as a row of numbers for each."""
    parts = subspaces(space, keep_order)
    if parts is not None and _is_listed(batch, parts):
        batch = {key: [each[key] for each in batch] for key in parts}
    if parts is not None and isinstance(batch, Mapping | tuple):
        numeric = {key: part for key, part in parts.items() if not is_text(part)}
        return np.hstack(
            [batch_rows(name, part, batch[k], keep_order) for k, part in numeric.items()]
        )
    return finite_array(name, np.reshape(batch, (len(batch), -1)), "steps", "numbers")


def _of_minari(dataset: Any, spaces: tuple[gym.Space, gym.Space]) -> dict[str, Any]:
    for own, theirs in zip(spaces, (dataset.observation_space, dataset.action_space), strict=True):
        if is_discrete(own) and describe(own) != describe(theirs):
            raise DynaloopError(f"The dataset is of {theirs}, not {own}. Give one of this world.")
    columns: dict[str, list[Any]] = {name: [] for name in _NAMES}
    for episode in dataset.iterate_episodes():
        seen = batch_rows("observations", spaces[0], episode.observations, keep_order=True)
        actions = batch_rows("actions", spaces[1], episode.actions)
        last = np.arange(len(actions)) == len(actions) - 1
        masks = (episode.infos or {}).get("action_mask")
        masks = masks[: len(actions)] if isinstance(masks, np.ndarray) else None
        parts = seen[:-1], seen[1:], actions, episode.rewards, episode.terminations, last, masks
        for column, part in zip(columns.values(), parts, strict=True):
            column.append(part)
    complete = (item for item in columns.items() if all(part is not None for part in item[1]))
    return {name: np.concatenate(parts) for name, parts in complete}


def _of_columns(given: Mapping[str, Any], spaces: tuple[gym.Space, gym.Space]) -> dict[str, Any]:
    found = {own: given[name] for own, names in _NAMES.items() for name in names if name in given}
    if missing := [name for name in list(_NAMES)[:3] if name not in found]:
        raise DynaloopError(f"The arrays lack {missing[0]!r}. Give {', '.join(list(_NAMES)[:5])}.")
    for name in ("observations", "next_observations"):
        found[name] = batch_rows(name, spaces[0], found[name], keep_order=True)
    return found | {"actions": batch_rows("actions", spaces[1], found["actions"])}


def _columns(source: Any, spaces: tuple[gym.Space, gym.Space]) -> dict[str, Any]:
    if not (isinstance(source, Mapping) or hasattr(source, "iterate_episodes")):
        raise DynaloopError(
            f"Cannot use {source!r:.80}. Give a dynaloop.Transitions, a Minari dataset, or a dict "
            f"of arrays: {', '.join(list(_NAMES)[:5])}."
        )
    try:
        return (
            _of_columns(source, spaces)
            if isinstance(source, Mapping)
            else _of_minari(source, spaces)
        )
    except (IndexError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, DynaloopError):
            raise
        raise DynaloopError(
            f"The data is empty, or does not fit {spaces[0]} and {spaces[1]} ({error!r:.100}). "
            "Give one observation and one action for each step."
        ) from error


def _flags(name: str, given: Any, steps: int) -> np.ndarray:
    is_none = not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0
    return (
        np.zeros(steps, bool) if is_none and not given else finite_array(name, given, "steps") != 0
    )


def read_dataset(
    source: Any, rewards: Any, terminated: Any, spaces: tuple[gym.Space, gym.Space]
) -> Dataset:
    """From what `remember` was given. `spaces` are those of the observations and the actions."""
    found = {} if isinstance(source, Transitions) else _columns(source, spaces)
    rewards = found.get("rewards") if rewards is None else rewards
    terminated = found.get("terminated") if terminated is None else terminated
    if terminated is None:
        raise DynaloopError(
            "remember() must be told which steps terminated, since a log does not show whether "
            "an episode failed or ran out of time. Pass terminated= with the flag that step() "
            "gave for each row, or terminated=False if none did."
        )
    steps = source
    if found:
        steps = Transitions(found["observations"], found["actions"], found["next_observations"])
    if rewards is None:
        raise DynaloopError("remember() has no rewards. Give one for each step, as rewards=.")
    rewards, masks = finite_array("rewards", rewards, "steps"), found.get("masks")
    terminated = _flags("terminated", terminated, len(steps))
    truncated = _flags("truncated", found.get("truncated", False), len(steps))
    columns = {"rewards": rewards, "terminated flags": terminated, "truncated flags": truncated}
    for name, column in (columns | ({} if masks is None else {"masks": masks})).items():
        if (count := operator.length_hint(column, 1)) != len(steps):
            raise DynaloopError(
                f"There are {len(steps)} transitions, {count} {name}. Give one for every step."
            )
    if truncated.any():
        episodes = steps.episodes + np.cumsum(np.append(False, truncated[:-1]))
        steps = Transitions(steps.states, steps.actions, steps.next_states, episodes)
    return Dataset(steps, rewards, terminated, masks)
