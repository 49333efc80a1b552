"""Where the states of a grid world lie, so that a report can draw them."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv

from dynaloop.core.ownership import bare_world
from dynaloop.worlds.maze import MOVES, Maze
from dynaloop.worlds.maze_text import FLOOR, GOAL, START, WALL


class Geometry(NamedTuple):
    marks: np.ndarray  # rows by columns of character codes, as in a maze's text
    moves: tuple[tuple[int, int], ...]  # each action's step in rows and columns


def geometry(env: gym.Env) -> Geometry | None:
    world = bare_world(env)
    if isinstance(world, Maze):
        return Geometry(world.grid, MOVES)
    if type(world) is FrozenLakeEnv:
        marks = np.asarray(world.desc).view(np.uint8)
        return Geometry(np.where(marks == ord("F"), FLOOR, marks), MOVES[::-1])
    if type(world) is CliffWalkingEnv:
        marks = np.full(world.shape, FLOOR, np.uint8)
        marks[-1], marks[-1, 0], marks[-1, -1] = WALL, START, GOAL
        return Geometry(marks, MOVES)
    return None
