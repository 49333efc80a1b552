"""The tables from Python's side: their size, and which row belongs to which observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaloop.agents.copying import OwnsItsArrays
from dynaloop.agents.masks import Mask, flags
from dynaloop.agents.registry import MAX_TRIED
from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.spaces import Codec
from dynaloop.tabular import kernels, tables
from dynaloop.tabular.lookahead import Tree, empty_tree
from dynaloop.tabular.tables import Queue, Tables, grown

MAX_DENSE_STATES = 10_000_000
FEW_ACTIONS, FEW_PAIRS = 32, 100_000  # past both, the tables are sparse


class Memory(OwnsItsArrays):
    """Everything that is passed to a kernel comes from here, and has been checked here."""

    def __init__(self, states: Codec, actions: Codec, parameters: Mapping[str, Any]) -> None:
        if actions.size > MAX_TRIED:
            raise DynaloopError(
                f"The action space {actions.space} has over {MAX_TRIED:,} actions, too many "
                "to try one by one. Wrap the environment to offer fewer."
            )
        self.states, self.actions = states, actions
        sparse = actions.size > FEW_ACTIONS and states.size * actions.size > FEW_PAIRS
        self.tables: Tables = tables.empty_tables(actions.size, sparse)
        sweeps = parameters.get("search_control") == tables.SWEEPING
        self.queue: Queue | None = tables.empty_queue(self.tables) if sweeps else None
        self.tree: Tree | None = None
        # From a state's key to its row. Compiled worlds need the array.
        dense = states.is_scalar and states.size <= MAX_DENSE_STATES
        self.rows: Any = np.zeros(states.size, np.uint32) if dense else {}
        self._masks_seen: dict[int, Mask] = {}
        self.set_parameters(parameters)

    @property
    def parts(self) -> tuple[Tables, Queue | None, Tree | None]:
        """The first arguments of the kernels that act and observe."""
        return self.tables, self.queue, self.tree

    @property
    def is_sparse(self) -> bool:
        return self.tables.blocks is not None

    def lay_out(self, sparse: bool) -> None:
        """Choose the layout of tables that are still empty."""
        if sparse != self.is_sparse:
            empty, run = tables.empty_tables(self.actions.size, sparse), self.tables.run
            run["slots"] = empty.run["slots"]
            self.tables = empty._replace(run=run)
            self.queue = self.queue and tables.empty_queue(self.tables)

    def count(self, name: str) -> Any:
        """One field of the run record."""
        return self.tables.run[name].item()

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        if parameters.get("decision"):
            self.tree = empty_tree(parameters.get("simulations", 0), self.actions.size)
        for name, value in parameters.items():
            self.tables.run[name] = value
        self.explores_in_q = bool(self.count("planning_kappa") or self.count("optimistic"))

    def reserve(self, steps: int) -> None:
        """Make room for this many real steps."""
        actions = self.actions.size
        guesses = actions if self.count("planning_kappa") else 1
        if self.is_sparse:
            # A step claims two pairs at most. A block is at most full length, and all the blocks
            # that a row ever has take under eight slots for each of its pairs.
            slots, guesses = self.count("slots"), 2
            moved = min(2 * actions * steps, 4 * slots + 16 * steps + 2 * actions)
            self.grow(slots=slots + moved + 2 * tables.FIRST_BLOCK * steps)
        self.grow(
            states=self.count("states") + 2 * steps,
            outcomes=self.count("outcomes") + steps * guesses + actions,
            episodes=self.count("episodes") + steps,
        )

    def grow(self, **needed: int) -> None:
        larger: dict[str, np.ndarray] = {}
        sized_by = tables.sized_by(self.tables)
        for counter, length in needed.items():
            names = sized_by[counter]
            if length > (now := len(getattr(self.tables, names[0]))):
                larger |= {n: grown(getattr(self.tables, n), max(length, 4 * now)) for n in names}
        if not larger:
            return
        t = self.tables._replace(**larger)
        if self.queue is not None:
            self.queue = Queue(*(grown(array, tables.queue_length(t)) for array in self.queue))
        self.tables = t

    def find(self, key: int) -> int:
        """A state's row, or 0 if it has never been seen."""
        return self.rows.get(key, 0) if type(self.rows) is dict else self.rows.item(key)

    def keys(self) -> list[int]:
        """The key of each row from row 1 on."""
        if type(self.rows) is dict:
            return list(self.rows)
        seen = np.flatnonzero(self.rows)
        return seen[np.argsort(self.rows[seen])].tolist()

    def all_rows(self) -> np.ndarray:
        """The row of every key in the space."""
        if type(self.rows) is not dict:
            return self.rows
        rows = np.zeros(self.states.size, np.uint32)
        rows[list(self.rows)] = list(self.rows.values())
        return rows

    def enter(self, key: int, mask: Mask | None = None) -> int:
        """The row for a state, which is added if new, with its action mask noted."""
        row = self.find(key)
        if not row:
            row = self.count("states")
            try:
                kernels.add_state(self.tables)
            finally:  # Ctrl-C lands as a kernel returns, and must not leave a row with no key
                if self.count("states") > row:
                    self.rows[key] = row
        if mask is not None and self._masks_seen.get(row) != mask:  # it seldom changes
            kernels.set_blocked(self.tables, row, self.packed(~flags(mask)))
            if not self.is_sparse:
                self._masks_seen[row] = mask
        return row

    @property
    def masks(self) -> np.ndarray:
        """The blocked actions of each row, `packed`."""
        return self.tables.mask_bits if self.is_sparse else self.tables.blocked

    def packed(self, blocked: np.ndarray) -> np.ndarray:
        return np.packbits(blocked, bitorder="little") if self.is_sparse else blocked

    def blocked(self, rows: Any) -> np.ndarray:
        """For a row or several, the actions that the latest mask forbade."""
        if not self.is_sparse:
            return self.tables.blocked[rows]
        return np.unpackbits(self.masks[rows], -1, self.actions.size, "little").view(np.bool_)

    def at(self, rows: Any, actions: Any) -> tuple[Any, Any]:
        """The index of these pairs in Q and the tables like it."""
        if not self.is_sparse:
            return rows, actions
        rows, actions = (np.array(each, np.int64) for each in np.broadcast_arrays(rows, actions))
        slots = np.empty(rows.shape, np.int64)
        kernels.locate(self.tables, rows.ravel(), actions.ravel(), slots.ravel())
        return slots, 0

    def by_action(self, table: np.ndarray, rows: Any) -> np.ndarray:
        """For a row or several, each action's entry in Q or a table like it."""
        if not self.is_sparse:
            return table[rows]
        distinct, places = np.unique(rows, return_inverse=True)  # every unseen state has row 0
        return table[self.at(distinct[:, None], np.arange(self.actions.size))][places]

    def adopt(self, mdp: MDP) -> None:
        """Take a given model in place of a learned one. State `key` gets row `key + 1`."""
        if (mdp.n_states, mdp.n_actions) != (self.states.size, self.actions.size):
            raise DynaloopError(
                f"The given model has {mdp.n_states} states and {mdp.n_actions} actions, but the "
                f"spaces have {self.states.size} and {self.actions.size}. Give this world's model."
            )
        mdp = mdp.checked()
        self.lay_out(sparse=False)
        pairs, available = mdp.pairs(), mdp.available
        rows, count = slice(1, mdp.n_states + 1), len(pairs)
        self.grow(states=rows.stop, outcomes=count + 1)
        t = self.tables
        if type(self.rows) is dict:
            self.rows = {key: key + 1 for key in range(mdp.n_states)}
        else:
            self.rows[:] = np.arange(1, rows.stop)
        outcomes = t.outcomes[1 : count + 1]
        outcomes["row"], outcomes["action"] = np.divmod(pairs + mdp.n_actions, mdp.n_actions)
        outcomes["next_row"], outcomes["continues"] = mdp.next_state + 1, ~mdp.terminated
        outcomes["reward"], outcomes["count"] = mdp.reward, mdp.probability
        outcomes["sibling"][:-1] = np.where(pairs[1:] == pairs[:-1], np.arange(2, count + 1), 0)
        firsts = (mdp.offsets[:-1].reshape(available.shape) + 1) * available
        t.pairs["first"][rows], t.pairs["count"][rows] = firsts, available
        t.tried[: available.sum()] = firsts[available]
        acts = available.sum(axis=1) > 0
        t.blocked[rows] = ~available & acts[:, None]
        t.values[rows] = self.count("initial_value") * acts
        t.q[rows] = t.values[rows, None]
        self.set_parameters(
            {
                "states": rows.stop,
                "outcomes": count + 1,
                "tried": available.sum(),
                "masked": t.blocked.any(),
                "branches": outcomes["sibling"].any(),
                "start_row": mdp.start_states[0] + 1,
            }
        )
