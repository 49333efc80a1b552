"""Between a world's observations and flat rows, as `gymnasium.spaces.flatten` gives them."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array
from dynaloop.core.spaces import NUMERIC, dimensions, is_text, leaves, structured, subspaces
from dynaloop.models.rollout import namespace

MAX_OBSERVED = 1024
FEW_VALUES = 16


class Observations:
    """Flattens observations to float64 rows. Text is left out, and discrete numbers are one-hot.

    Where that would pass the limit, those with many values stay plain numbers.

    Attributes:
        sizes: For each observed number, the length of its one-hot part, or 0 if it has none.
        firsts: The column at which each begins.
        low, high: The bounds of each observed number.
        bounds: Those of each column of a flat row.
    """

    def __init__(self, space: gym.Space) -> None:
        self.space, parts = space, list(leaves(space, keep_order=True))
        numeric = [part for part in parts if not is_text(part)]
        for part in numeric or parts:
            if not isinstance(part, NUMERIC):
                raise DynaloopError(
                    f"Cannot learn from observations of type {type(part).__name__}. "
                    "Wrap the environment so that it gives a fixed number of numbers."
                )
        self.has_text = len(numeric) < len(parts)
        self._require_size(sum(math.prod(part.shape or ()) for part in numeric))
        self.low, self.high, sizes, self._whole = dimensions(numeric, bits_are_choices=False)
        if np.maximum(sizes, 1).sum() > MAX_OBSERVED:
            sizes = sizes * (sizes <= FEW_VALUES)
        self.sizes, widths = sizes, np.maximum(sizes, 1)
        self.size = self._require_size(int(widths.sum()))
        # For each column: its number, and the value of that number which it flags.
        self._source = np.repeat(np.arange(len(sizes)), widths)
        self.firsts, self._is_flag = np.cumsum(widths) - widths, sizes[self._source] > 0
        place = np.arange(self.size) - self.firsts[self._source]
        self._flagged = np.where(sizes > 0, self.low, 0)[self._source] + place
        low, high = self.low[self._source], self.high[self._source]
        self.bounds = np.where(self._is_flag, 0, low), np.where(self._is_flag, 1, high)

    @staticmethod
    def _require_size(size: int) -> int:
        if not 0 < size <= MAX_OBSERVED:
            raise DynaloopError(
                f"The observation holds {size:,} numbers; from 1 to {MAX_OBSERVED:,} are "
                "supported, and images are not. Observe the state, such as positions and speeds."
            )
        return size

    def flat(self, observation: Any) -> np.ndarray:
        """One observation, as a copy: a world may go on to overwrite its array."""
        rows, batched = self.rows(observation)
        if batched:
            raise DynaloopError(f"Got a batch of observations. Give one from {self.space}.")
        return rows[0]

    def rows(self, observation: Any) -> tuple[np.ndarray, bool]:
        """One observation or a batch as a matrix, and whether it was a batch."""
        try:
            parts = list(self._numbers(self.space, observation))
            rows = parts[0][0] if len(parts) == 1 else np.hstack([rows for rows, _ in parts])
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise DynaloopError(
                f"The observation {observation!r:.80} does not fit {self.space}. "
                "Correct the observation or the space."
            ) from error
        if not np.isfinite(rows).all():
            raise DynaloopError(
                f"The observation {observation!r:.80} holds NaN or infinity. Check the sensors."
            )
        return self.from_numbers(rows), parts[0][1]

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        if not self._is_flag.any():
            return numbers
        columns = numbers[:, self._source]
        return np.where(self._is_flag, columns == self._flagged, columns)

    def _numbers(self, space: Any, value: Any) -> Iterator[tuple[np.ndarray, bool]]:
        if (parts := subspaces(space, keep_order=True)) is not None:
            if isinstance(space, spaces.Tuple) and len(value) != len(parts):
                raise ValueError("wrong length")
            for name, part in parts.items():
                yield from self._numbers(part, value[name])
        elif not is_text(space):
            array = np.array(value, dtype=float)
            batched = array.shape != space.shape
            if batched and (array.ndim == 0 or array.shape[1:] != space.shape):
                raise ValueError("wrong shape")
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                size = space.n if isinstance(space, spaces.Discrete) else space.nvec
                if (
                    np.clip((array - space.start).round(), 0, size - 1) + space.start != array
                ).any():
                    raise ValueError("outside the space")
            yield array.reshape(len(array) if batched else 1, -1), batched

    def numbers_by_name(self) -> dict[str, np.ndarray]:
        """For each name of a Dict, the places of its numbers."""
        places, used = {}, 0
        for name, part in (subspaces(self.space, keep_order=True) or {}).items():
            count = sum(math.prod(leaf.shape) for leaf in leaves(part) if not is_text(leaf))
            places[str(name)] = np.arange(used, used := used + count)
        return places

    def numbers(self, rows: Array) -> Array:
        """The observed numbers that flat rows are nearest to. Takes JAX arrays too."""
        if not self._is_flag.any():
            return rows
        parts = [
            low + rows[..., first : first + size].argmax(-1) if size else rows[..., first]
            for low, first, size in zip(self.low, self.firsts, self.sizes, strict=True)
        ]
        return namespace(rows).stack(parts, axis=-1)

    def restore(self, rows: np.ndarray) -> Any:
        """The observation in the space that is nearest to a flat row, or a batch of them."""
        numbers = np.clip(self.numbers(rows), self.low, self.high)
        numbers = np.where(self._whole, numbers.round(), numbers)
        return structured(self.space, numbers, keep_order=True)
