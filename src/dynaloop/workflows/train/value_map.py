"""A tabular agent's values and policy, laid out on a grid for the report."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.tabular.agent import TabularAgent
from dynaloop.worlds.geometry import geometry

MAX_SIDE = 120


def value_map(agent: TabularAgent, env: gym.Env) -> dict[str, Any]:
    """Rows of values and of actions, with None where the agent has never acted."""
    keys, values, actions = agent.policy_summary()
    space, layout = agent.memory.states, geometry(env)
    picture: dict[str, Any] = {"n_actions": agent.memory.actions.size}
    if layout is not None:
        shape, picture["moves"] = layout.marks.shape, layout.moves
    elif space.size > MAX_SIDE**2:
        side = min(math.isqrt(len(keys)) + 1, MAX_SIDE)
        keys, shape = [*range(min(len(keys), MAX_SIDE**2))], (side, side)
        picture["note"] = f"The first {len(keys):,} states that it acted in, row by row."
    elif len(space.radices) > 1 and max(space.radices[0], space.size / space.radices[0]) < MAX_SIDE:
        shape = space.radices[0], space.size // space.radices[0]
        picture["note"] = "Rows are the observation's first part, and columns the rest of it."
    else:
        side = math.isqrt(space.size - 1) + 1
        # A width that divides the size tends to line up with how the states were numbered.
        width = next((w for w in range(side, side // 2, -1) if space.size % w == 0), side)
        shape = -(-space.size // width), width
        picture["note"] = f"State number = {width} × row + column."
    stride = -(-max(shape) // MAX_SIDE)
    for name, entries in (("values", values), ("actions", actions)):
        cells = np.full(math.prod(shape), None)
        cells[np.array(keys, int)] = entries[: len(keys)]
        picture[name] = cells.reshape(shape)[::stride, ::stride].tolist()
    if layout is not None:
        shown = layout.marks[::stride, ::stride].astype(np.uint8)
        picture["marks"] = [row.tobytes().decode() for row in shown]
        if stride > 1:
            picture["note"] = f"One cell in {stride} is shown each way."
    return picture
