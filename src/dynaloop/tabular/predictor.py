"""The policy that an agent hands over. Asking it never disturbs the run."""

from random import Random
from typing import Any

import numpy as np

from dynaloop.agents.masks import flags
from dynaloop.core.seeds import derive_seed
from dynaloop.tabular import kernels, tables
from dynaloop.tabular.memory import Memory
from dynaloop.tabular.model_view import planned_values
from dynaloop.tabular.policy import settled_action, settled_actions

_SALT_BITS = 2**61 - 1


class Predictor:
    def __init__(self, memory: Memory, seed: int) -> None:
        self.memory = memory
        self._salt = derive_seed(seed, "ties")
        self._random: Random | None = None
        self._scores = np.empty(0)
        self._scored_at = -1

    def forget(self) -> None:
        """Call when the settings change."""
        self._scored_at = -1

    def scores(self) -> np.ndarray:
        """A table like Q, free of any exploration bonus."""
        memory = self.memory
        if not memory.explores_in_q:
            return memory.tables.q
        if self._scored_at != (now := memory.count("real") + memory.count("states")):
            self._scores, self._scored_at = planned_values(memory), now
        return self._scores

    def _search(self, row: int, salt: int, blocked: np.ndarray) -> np.ndarray:
        """Search with random numbers of its own, and under the mask that was passed."""
        t, masks = self.memory.tables, self.memory.masks
        random, remembered = t.run["random"].copy(), masks[row].copy()
        try:
            t.run["random"], masks[row] = salt, self.memory.packed(blocked)
            kernels.score_actions(t, self.memory.tree, row)
        finally:
            t.run["random"], masks[row] = random, remembered
        return t.scores

    @property
    def searches(self) -> bool:
        return self.memory.tree is not None and self.memory.count("decision") != tables.RTDP

    def choose(self, key: int, mask: Any, deterministic: bool) -> int:
        memory = self.memory
        row, salt = memory.find(key), self._salt ^ (key % _SALT_BITS)
        blocked = memory.blocked(row) if mask is None else ~flags(mask)
        if not deterministic:
            self._random = self._random or Random(self._salt)
            salt = self._random.getrandbits(63)
            if self._random.random() < memory.count("epsilon"):
                row = 0  # where every action ties
        if row and self.searches:
            return settled_action(self._search(row, salt, blocked), blocked, salt)
        return settled_action(memory.by_action(self.scores(), row), blocked, salt)

    def choose_everywhere(self, rows: np.ndarray) -> np.ndarray:
        if self.searches:
            return np.array([self.choose(key, None, True) for key in range(len(rows))])
        return self._best_actions(rows, np.arange(len(rows)))

    def _best_actions(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        actions = np.empty(len(rows), np.int64)
        settled_actions(self.memory.tables, self.scores(), rows, keys ^ self._salt, actions)
        return actions

    def summary(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """Keys, values and greedy actions of the states acted in, without any search."""
        rows, every_key = np.flatnonzero(self.memory.tables.visits), self.memory.keys()
        keys = [every_key[row - 1] for row in rows.tolist()]
        salts = np.array([key % _SALT_BITS for key in keys], np.int64)
        actions = self._best_actions(rows.astype(np.uint32), salts)
        values = self.scores()[self.memory.at(rows, actions)]
        return keys, np.where(np.isfinite(values), values, 0.0), actions
