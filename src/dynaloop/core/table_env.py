"""A Gymnasium environment that is a table of outcomes, so that compiled code can step it too."""

from collections.abc import Callable
from secrets import randbits
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.compiled import Record, inlined, kernel, random_fraction, scramble, signed
from dynaloop.core.errors import DynaloopError
from dynaloop.core.mdp import MDP
from dynaloop.core.ownership import bare_world, take_ownership
from dynaloop.core.protocols import NEVER
from dynaloop.core.spaces import Codec

POSITION = np.dtype(
    [("state", "i8"), ("steps", "i8"), ("changes_at", "i8"), ("random", "u8")], align=True
)


@inlined
def _draw(position: Record, probability: np.ndarray, first: int, end: int) -> int:
    if end - first == 1:
        return first
    left = random_fraction(position)
    while first < end - 1 and left >= probability[first]:
        left -= probability[first]
        first += 1
    return first


@inlined
def begin_episode(mdp: MDP, position: Record) -> None:
    drawn = _draw(position, mdp.start_probability, signed(0), len(mdp.start_states))
    position.state = mdp.start_states[drawn]


@inlined
def take_step(mdp: MDP, position: Record, action: int) -> tuple[float, bool]:
    """Move, and return the reward and whether the episode terminated."""
    pair = position.state * mdp.n_actions + action
    first, end = signed(mdp.offsets[pair]), signed(mdp.offsets[pair + 1])
    if first == end:  # the table was replaced in mid-episode, and this state is now a dead end
        return 0.0, True
    outcome = _draw(position, mdp.probability, first, end)
    position.state = mdp.next_state[outcome]
    position.steps += 1
    return mdp.reward[outcome], mdp.terminated[outcome]


@kernel
def _reset(mdp: MDP, position: np.ndarray, seed: int) -> int:
    if seed >= 0:
        position[0].random = scramble(np.uint64(seed))
    begin_episode(mdp, position[0])
    return position[0].state


@kernel
def _step(mdp: MDP, position: np.ndarray, action: int) -> tuple[int, float, bool]:
    """The state is -1 if the action is not available."""
    state = position[0].state
    pair = state * mdp.n_actions + action
    if not 0 <= state < mdp.n_states or mdp.offsets[pair] == mdp.offsets[pair + 1]:
        return -1, 0.0, False
    reward, terminated = take_step(mdp, position[0], action)
    return position[0].state, reward, terminated


def _with_indices(mdp: MDP, change: Callable[[np.ndarray], np.ndarray]) -> MDP:
    offsets, following, starts = map(change, (mdp.offsets, mdp.next_state, mdp.start_states))
    return mdp._replace(offsets=offsets, next_state=following, start_states=starts)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class TableEnv(gym.Env):
    """Runs an `MDP`. Reaching a state with no available action terminates the episode.

    If any other state lacks an action, `info["action_mask"]` says which are available.
    A subclass whose world changes calls `schedule_change` and overrides `change`.
    """

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.observation_space = gym.spaces.Discrete(self.table.n_states)
        self.action_space = gym.spaces.Discrete(self.table.n_actions)
        self.position = np.array([(0, 0, NEVER, randbits(64))], POSITION)
        self._actions = Codec(self.action_space, "action")

    @property
    def mdp(self) -> MDP:
        """Assign to it to change the world. Its indices, which kernels trust, are read-only."""
        return _with_indices(self.table, _read_only)

    @mdp.setter
    def mdp(self, mdp: MDP) -> None:
        mdp = _with_indices(mdp, np.array).checked()
        if mdp[:2] != (sizes := getattr(self, "table", mdp)[:2]):
            raise DynaloopError(
                f"A world of {sizes} states and actions cannot change into one of {mdp[:2]}. "
                "Make a new environment."
            )
        available, self.is_masked = mdp.available, getattr(self, "is_masked", False)
        if not available.all():
            acts = available.sum(axis=1) > 0
            if not acts[mdp.start_states[mdp.start_probability > 0]].all():
                raise DynaloopError(
                    "An episode could start in a state that has no outcomes. "
                    "Give it some, or start elsewhere."
                )
            mdp = mdp._replace(terminated=mdp.terminated | ~acts[mdp.next_state])
            self.is_masked |= not available[acts].all()  # for good, as agents remember masks
        self.table, self._available = mdp, available

    @property
    def may_be_masked(self) -> bool:
        """Now, or after a change that is still to come."""
        return self.is_masked or self.position["changes_at"][0] != NEVER

    def schedule_change(self, after_steps: int) -> None:
        """Call `change` at the first reset after this many steps of the environment's life."""
        self.position["changes_at"] = after_steps

    def change(self) -> None:
        """Replace `mdp` by one with the same states and actions."""

    def change_if_due(self) -> None:
        if self.position["steps"][0] >= self.position["changes_at"][0]:
            self.schedule_change(NEVER)
            self.change()

    def checkpoint_state(self) -> list[int]:
        return list(self.position.item())

    def restore_state(self, state: list[int]) -> None:
        if not 0 <= state[0] < self.table.n_states:
            raise ValueError("its state is not in this world")
        had_changed = state[2] == NEVER != self.position["changes_at"][0]
        self.position[0] = tuple(state)
        if had_changed:
            self.change()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        state = self.restart(seed)
        return state, self._info(state)

    def _info(self, state: int) -> dict[str, Any]:
        return {"action_mask": self._available[state].astype(np.int8)} if self.is_masked else {}

    def restart(self, seed: int | None) -> int:
        take_ownership(self)
        self.change_if_due()
        return _reset(self.table, self.position, -1 if seed is None else seed % 2**63)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        take_ownership(self)
        state, reward, terminated = _step(self.table, self.position, self._actions.encode(action))
        if state < 0:
            raise DynaloopError(
                f"Action {action} has no outcomes in state {self.position['state'][0]}. "
                'Obey info["action_mask"], and reset when an episode ends.'
            )
        return state, reward, terminated, False, self._info(state)


def as_table(env: gym.Env) -> TableEnv | None:
    """The table inside `env`, unless something other than a time limit changes its behaviour."""
    world = bare_world(env)
    if (
        isinstance(world, TableEnv)
        and (type(world).step, type(world).reset) == (TableEnv.step, TableEnv.reset)
        and not hasattr(world, "action_masks")
    ):
        return world
    return None
