"""Dyna-style reinforcement learning: learn a model, improve a policy in it, measure the result."""

from importlib import import_module
from typing import Any

import gymnasium

# Public names load on first use, so that importing dynaloop loads neither Numba nor JAX.
_MODULE_OF = {
    "Budget": "core.budget",
    "DynaloopError": "core.errors",
    "QuadraticCost": "control.cost",
    "Transitions": "data.transitions",
    "collect": "control.rollout",
    "rehearse": "experiments.rehearsal",
    "run": "outputs.running",
    "train": "outputs.running",
    "sweep": "outputs.studies",
    "compare": "outputs.studies",
    "fit": "outputs.workflow",
    "improve": "outputs.workflow",
    "verdict": "outputs.workflow",
    "export": "outputs.export.code",
    "Dyna": "experiments.agents",
    "load": "experiments.agents",
    "evaluate": "evaluate.measure",
    "NeuralDyna": "control.neural.agent",
    "QLearning": "tabular.agents",
    "DynaQ": "tabular.agents",
    "DynaQPlus": "tabular.agents",
    "PrioritizedSweeping": "tabular.agents",
    "RTDP": "tabular.agents",
    "MCTS": "tabular.agents",
    "MDP": "core.mdp",
    "solve": "core.solver",
    "policy_values": "core.solver",
    "known_model": "worlds.known",
}
__all__ = list(_MODULE_OF)

# Importing a subpackage binds its name here, once. `dynaloop.evaluate` must be the function.
import_module("dynaloop.evaluate")
del globals()["evaluate"]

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


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'dynaloop' has no attribute {name!r}")
    return getattr(import_module(f"dynaloop.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
