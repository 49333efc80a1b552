"""Dyna-style reinforcement learning: learn a model, improve a policy in it, measure the result."""

import gymnasium
import lazy_loader

# The names in __init__.pyi load on first use, so importing dynaloop loads neither Numba nor JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register("dynaloop/Cart-v0", "dynaloop.worlds.cart:CartEnv", max_episode_steps=20)
for _name in ("Maze", "DynaMaze", "BlockingMaze", "ShortcutMaze"):
    gymnasium.register(f"dynaloop/{_name}-v0", f"dynaloop.worlds.maze:{_name}")
gymnasium.register("dynaloop/Racetrack-v0", "dynaloop.worlds.racetrack:Racetrack")
gymnasium.register("dynaloop/BranchingTask-v0", "dynaloop.worlds.random_tasks:BranchingTask")
gymnasium.register(
    "dynaloop/Garnet-v0", "dynaloop.worlds.random_tasks:Garnet", max_episode_steps=200
)
gymnasium.register(
    "dynaloop/RiverSwim-v0", "dynaloop.worlds.river:RiverSwim", max_episode_steps=200
)
