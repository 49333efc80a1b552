"""A Gymnasium environment that is a table of outcomes, so that compiled code can step it too."""

from secrets import randbits
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.compiled import (
    Record,
    inlined,
    kernel,
    random_fraction,
    scramble,
    signed,
)
from dynaloop.core.contracts import NEVER
from dynaloop.core.custody import bare_world, take_custody
from dynaloop.core.mdp import MDP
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
    reward, terminated = take_step(mdp, position[0], action)
    return position[0].state, reward, terminated


class TableEnv(gym.Env):
    """Runs an `MDP` in which every action is available in every state.

    A subclass whose world changes calls `schedule_change` and overrides `change`.
    """

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)
        self.position = np.array([(0, 0, NEVER, randbits(64))], POSITION)
        self._actions = Codec(self.action_space, "action")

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
        if not 0 <= state[0] < self.mdp.n_states:
            raise ValueError("its state is not in this world")
        had_changed = state[2] == NEVER != self.position["changes_at"][0]
        self.position[0] = tuple(state)
        if had_changed:
            self.change()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return self.restart(seed), {}

    def restart(self, seed: int | None) -> int:
        take_custody(self)
        self.change_if_due()
        return _reset(self.mdp, self.position, -1 if seed is None else seed % 2**63)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        take_custody(self)
        return *_step(self.mdp, self.position, self._actions.encode(action)), False, {}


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
