"""What the networks see of a world: the present observation, and any memory of the past."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.rollout import namespace


@jax.tree_util.register_static
@dataclass(frozen=True)
class Encoding:
    """Turns flat observations into states. Its methods take NumPy or JAX arrays.

    A state is the present: the flat observation, with each count as one number. For each step
    remembered, newest first, it then has the present's change, the action and a 1. All three are 0
    where the episode had not begun.

    Attributes:
        counts: For each one-hot part that stands for a count, its first column and its length.
    """

    observed: int
    actions: int
    counts: tuple[tuple[int, int], ...] = ()
    history: int = 0

    @cached_property
    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """For each flat column: its place in the present, and the count that it flags, or -1."""
        flagged = np.full(self.observed, -1)
        for first, size in self.counts:
            flagged[first : first + size] = np.arange(size)
        return np.cumsum(flagged <= 0) - 1, flagged

    @cached_property
    def present_size(self) -> int:
        return int(self.columns[0][-1]) + 1

    @cached_property
    def step_size(self) -> int:
        return self.present_size + self.actions + 1

    @cached_property
    def size(self) -> int:
        return self.present_size + self.history * self.step_size

    def present(self, flat: np.ndarray) -> np.ndarray:
        if not self.counts:
            return flat
        flagged = self.columns[1]
        weighted = flat * np.where(flagged < 0, 1, flagged)
        return np.add.reduceat(weighted, np.flatnonzero(flagged <= 0), axis=-1)

    def flat(self, state: Array) -> Array:
        """The observation in a state. A count between two values flags a share of each."""
        if not self.counts:
            return state[..., : self.observed]
        xp, (places, flagged) = namespace(state), self.columns
        values = state[..., places]
        return xp.where(flagged < 0, values, xp.maximum(1 - xp.abs(values - flagged), 0))

    def bounds(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the present, from those of a flat observation."""
        places, flagged = self.columns
        lasts = np.diff(places, append=self.present_size) > 0
        return low[lasts], np.where(flagged < 0, high, flagged)[lasts]

    def start(self, flat: np.ndarray) -> np.ndarray:
        """The state at which an episode begins."""
        if not self.history:
            return self.present(flat)
        memory = np.zeros((*flat.shape[:-1], self.size - self.present_size))
        return np.concatenate([self.present(flat), memory], axis=-1)

    def following(self, state: Array, action: Array, present: Array, unit: Array = 1.0) -> Array:
        """The state once `action` has led to a new present. Changes are divided by `unit`."""
        if not self.history:
            return present
        xp, split = namespace(present), self.present_size
        change, older = (present - state[..., :split]) / unit, state[..., split : -self.step_size]
        parts = change, action, xp.ones(1, present.dtype), older
        rows = [xp.broadcast_to(part, (*present.shape[:-1], part.shape[-1])) for part in parts]
        return xp.concatenate([present, *rows], axis=-1)
