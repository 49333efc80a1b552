"""Seconds for 1 and for many seeds that learn together, which on a GPU share each round.

python benchmarks/neural_seeds.py [TASK] [STEPS] [SEEDS]
"""

import sys
import time

import jax
import numpy as np
from neural_tasks import TASKS, measured_return

import dynaloop as dl


def together(task, steps, seeds):
    agents = [dl.NeuralDyna(task.make(), seed=4000 + index) for index in range(seeds)]
    began = time.perf_counter()
    dl.NeuralDyna.learn_together(agents, steps)
    return time.perf_counter() - began, agents


if __name__ == "__main__":
    name, steps, many = [*sys.argv[1:], *["pendulum", 400, 32][len(sys.argv) - 1 :]]
    task = TASKS[name]
    for seeds in (1, int(many)):
        cold, _ = together(task, 250, seeds)
        seconds, agents = together(task, int(steps), seeds)
        returns = [measured_return(agent, task.make(), min(task.episodes, 10)) for agent in agents]
        print(
            f"{jax.devices()[0].device_kind}, {name}, {seeds} seeds: {seconds:.1f} s after "
            f"{cold:.0f} s to compile, median return {np.median(returns):.0f}",
            flush=True,
        )
