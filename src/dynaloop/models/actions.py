"""Between a world's actions and the learner's rows, for any nesting of Gymnasium's spaces.

An action has three forms: the world's own; its numbers, one for each dimension; and a row, which
holds the amounts in [-1, 1] and then each choice one-hot. So sizes add up, and never multiply.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array
from dynaloop.core.spaces import (
    MAX_JOINT_ACTIONS,
    NUMERIC,
    dimensions,
    leaves,
    numbers_of,
    structured,
)
from dynaloop.models.rollout import namespace

MAX_ACTIONS = 256
CHOICE_NOISE = 3.0  # noise that moves an amount by a tenth of its range changes a choice at times
FORBIDDEN = 30.0  # taken off a logit


@dataclass(frozen=True)
class ActionLayout:
    """The shape of a row. Its methods take NumPy or JAX arrays.

    Attributes:
        intervals: For each amount, how many lie between its whole values, or 0 if it is real.
        choices: For each choice, how many values it has.
    """

    intervals: tuple[int, ...]
    choices: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return len(self.intervals) + sum(self.choices)

    @cached_property
    def is_choice(self) -> np.ndarray:
        return np.arange(self.size) >= len(self.intervals)

    @cached_property
    def is_joint(self) -> bool:
        """Whether a mask has a flag for each combination of choices, and not for each value."""
        return len(self.choices) > 1 and math.prod(self.choices) <= MAX_JOINT_ACTIONS

    @cached_property
    def mask_size(self) -> int:
        return math.prod(self.choices) if self.is_joint else sum(self.choices)

    @cached_property
    def combinations(self) -> np.ndarray:
        """The one-hot choices of each combination, in row-major order."""
        digits = np.indices(self.choices).reshape(len(self.choices), -1)
        return np.hstack(
            [np.eye(n, dtype=bool)[d] for n, d in zip(self.choices, digits, strict=True)]
        )

    def each_choice(self, function: Callable[[Array], Array], values: Array) -> Array:
        """Apply a function of the last axis to each choice's own part of `values`."""
        parts, first, rows = [], 0, values.shape[:-1]
        for size, run in groupby(self.choices):  # neighbours of one size go together
            last = first + size * len(list(run))
            parts.append(function(values[..., first:last].reshape(*rows, -1, size)))
            first = last
        return namespace(values).concatenate([part.reshape(*rows, -1) for part in parts], axis=-1)

    def by_kind(
        self, row: Array, amounts: Callable[[Array], Array], choices: Callable[[Array], Array]
    ) -> Array:
        if not (self.intervals and self.choices):
            return choices(row) if self.choices else amounts(row)
        split = len(self.intervals)
        parts = [amounts(row[..., :split]), choices(row[..., split:])]
        return namespace(row).concatenate(parts, axis=-1)

    def _ties(self, allowed: Array) -> bool:
        return self.is_joint or allowed.shape[-1] != sum(self.choices)

    def by_value(self, allowed: Array) -> Array:
        """For a mask of either form, the values that are in any combination that it allows."""
        return allowed @ self.combinations if self._ties(allowed) else allowed

    def kept(self, allowed: np.ndarray) -> np.ndarray:
        """A mask in `mask_size` flags."""
        return allowed if self.is_joint else self.by_value(allowed)

    def restricted(self, preferred: Array, allowed: Array | None) -> Array:
        """The actor's output, with no chance left for a value that the mask forbids."""
        if allowed is None:
            return preferred
        forbidden = ~self.by_value(allowed)
        return self.by_kind(preferred, lambda same: same, lambda x: x - FORBIDDEN * forbidden)

    def centred(self, gradient: Array) -> Array:
        """Without the part that would raise all the values of a choice alike."""

        def centre(own: Array) -> Array:
            return own - own.mean(axis=-1, keepdims=True)

        return self.by_kind(gradient, lambda same: same, lambda x: self.each_choice(centre, x))

    def mean(self, preferred: Array) -> Array:
        """From the actor's output: the amounts, and each value's chance."""
        xp = namespace(preferred)

        def softmax(logits: Array) -> Array:
            chance = xp.exp(logits - logits.max(axis=-1, keepdims=True))
            return chance / chance.sum(axis=-1, keepdims=True)

        return self.by_kind(preferred, xp.tanh, lambda x: self.each_choice(softmax, x))

    def sample(self, mean: Array, noise: Array, allowed: Array | None = None) -> Array:
        """A row that the world can take. Without noise it is the deterministic policy's."""
        xp, grid = namespace(mean), np.array(self.intervals, np.float32) / 2

        def amounts(wanted: Array) -> Array:
            wanted = xp.clip(wanted, -1, 1)
            if not grid.any():
                return wanted
            return xp.where(grid, xp.round((wanted + 1) * grid) / np.maximum(grid, 0.5) - 1, wanted)

        def best(scores: Array) -> Array:
            return np.arange(scores.shape[-1]) == scores.argmax(-1)[..., None]

        def choices(scores: Array) -> Array:
            if allowed is None:
                return self.each_choice(best, scores)
            scores = xp.nan_to_num(scores)  # even a broken policy obeys the mask
            if not self._ties(allowed):
                return self.each_choice(best, xp.where(allowed, scores, -np.inf))
            return (
                best(xp.where(allowed, scores @ self.combinations.T, -np.inf)) @ self.combinations
            )

        wanted = mean + noise * np.where(self.is_choice, CHOICE_NOISE, 1).astype(np.float32)
        return self.by_kind(wanted, amounts, choices).astype(mean.dtype)


class Actions:
    """One action space. The numbers of a Dict are in the order of its sorted names."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.low, self.high, sizes, whole = dimensions(self._checked(list(leaves(space))))
        self.count, self.is_amount = len(sizes), sizes == 0
        if not 0 < (size := self.is_amount.sum() + sizes.sum()) <= MAX_ACTIONS:
            raise DynaloopError(
                f"The actions hold {size:,} amounts and values to choose from. Give from 1 to "
                f"{MAX_ACTIONS}. Many ordered values, such as a count, can be a Box of integers."
            )
        if not (np.abs([self.low, self.high]) < 1e30).all():
            raise DynaloopError(
                f"The actions in {space} have no bounds. Give each the limits that are safe to try."
            )
        reach = (self.high - self.low)[self.is_amount]
        self.centre, self.spread = self.low[self.is_amount] + reach / 2, reach / 2
        intervals = (reach * whole[self.is_amount]).astype(int)
        self.layout = ActionLayout(tuple(intervals.tolist()), tuple(sizes[sizes > 0].tolist()))
        self.size, self._whole = self.layout.size, whole
        # For each number, its place once the amounts come first.
        self.places = np.argsort(np.argsort(~self.is_amount, kind="stable"))

    @staticmethod
    def _checked(parts: list[gym.Space]) -> list[gym.Space]:
        for part in parts:
            if not isinstance(part, NUMERIC):
                raise DynaloopError(
                    f"Cannot act in {part}. Give the environment a Box, Discrete, MultiDiscrete or "
                    "MultiBinary action space, or a Tuple or Dict of those."
                )
        return parts

    def numbers(self, rows: Array) -> Array:
        """Each row's numbers. Takes JAX arrays too, and leaves the amounts unrounded."""
        layout, first = self.layout, self.low[~self.is_amount]
        both = layout.by_kind(
            rows,
            lambda amounts: self.centre + self.spread * amounts,
            lambda choices: first + layout.each_choice(lambda x: x.argmax(-1), choices),
        )
        return both[..., self.places] if layout.intervals and layout.choices else both

    def exact_numbers(self, rows: np.ndarray) -> np.ndarray:
        """The same, as the world takes them: whole where they must be, and within bounds."""
        numbers = np.minimum(np.maximum(self.numbers(rows), self.low), self.high)
        return np.where(self._whole, numbers.round(), numbers) if self._whole.any() else numbers

    def to_world(self, rows: np.ndarray) -> Any:
        """The world's action for one row. For several, they are stacked as in a vector env."""
        return structured(self.space, self.exact_numbers(rows))

    def _numbers_of(self, action: Any) -> np.ndarray:
        try:
            return numbers_of(self.space, action)
        except (ValueError, TypeError, KeyError, IndexError):
            raise self._misfit(action) from None

    def from_world(self, action: Any) -> np.ndarray:
        return self.from_numbers([self._numbers_of(action)])[0]

    def nearest_row(self, action: Any) -> np.ndarray:
        """For an action whose amounts may pass their bounds, as a controller's do."""
        numbers = self._numbers_of(action)
        within = np.where(self.is_amount, np.clip(numbers, self.low, self.high), numbers)
        return self.from_numbers([within])[0]

    def from_numbers(self, actions: Any) -> np.ndarray:
        """A row for each action's numbers."""
        shape, layout = (len(actions), self.count), self.layout
        try:
            given = np.asarray(actions, dtype=float).reshape(shape)
        except (ValueError, TypeError):
            given = np.full(shape, np.nan)
        rows = (given[:, self.is_amount] - self.centre) / np.where(
            self.spread > 0, self.spread, 1.0
        )
        fits = (np.abs(rows) <= 1.001).all(axis=1)
        if layout.choices:
            digits = np.repeat((given - self.low)[:, ~self.is_amount], layout.choices, axis=1)
            chosen = digits == np.concatenate([np.arange(size) for size in layout.choices])
            fits &= chosen.sum(axis=1) == len(layout.choices)
            rows = np.hstack([rows, chosen])
        if not fits.all():
            raise self._misfit(np.squeeze(actions[fits.argmin()]).tolist())
        return rows

    def _misfit(self, action: Any) -> DynaloopError:
        return DynaloopError(
            f"The action {action!r:.80} is not in {self.space}. "
            "Give the action that was really applied, or widen the space."
        )
