"""Measure the neural agent's default configuration against its targets.

    python benchmarks/neural_targets.py [TASK ...] [--seeds N] [--first-seed N] [--times 0.5 1 5]

Each line of output is one task at one multiple of its target's steps, as JSON. Seconds are for
one seed and leave out evaluation; the first seed of a new shape also pays for compiling.
"""

import argparse
import json
import resource
import time

import jax
import numpy as np
from neural_tasks import TASKS, measured_return

import dynaloop as dl


def run(name, seeds, multiples):
    task = TASKS[name]
    agents = [dl.Dyna(task.make(), seed=seed) for seed in seeds]
    worlds = [task.make() for _ in range(task.episodes)]
    wall = cpu = 0.0
    for multiple in multiples:
        steps = round(multiple * task.steps)
        began = time.perf_counter(), time.process_time()
        dl.NeuralDyna.learn_together(agents, steps - agents[0].budget.real)
        wall, cpu = wall + time.perf_counter() - began[0], cpu + time.process_time() - began[1]
        returns = [measured_return(agent, worlds) for agent in agents]
        yield {
            "task": name,
            "steps": steps,
            "target": task.target,
            "met": f"{sum(value >= task.target for value in returns)}/{len(returns)}",
            "median": round(float(np.median(returns)), 3),
            "returns": [round(value, 3) for value in returns],
            "wall_seconds": round(wall / len(agents), 1),
            "cpu_seconds": round(cpu / len(agents), 1),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "device": jax.devices()[0].device_kind,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=0, help="tuning mostly used 100 and up")
    parser.add_argument("--times", type=float, nargs="+")
    options = parser.parse_args()
    for name in options.tasks or TASKS:
        seeds = range(options.first_seed, options.first_seed + (options.seeds or TASKS[name].seeds))
        for line in run(name, seeds, options.times or TASKS[name].times):
            print(json.dumps(line), flush=True)
