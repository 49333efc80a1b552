"""Real steps and seconds until a policy first meets a task's target, for dynaloop and its peers.

    python benchmarks/neural_peers.py pendulum dynaloop sb3-sac sbx-sac sbx-droq sbx-crossq
    python benchmarks/neural_peers.py cheetah-run dynaloop sbx-sac --most 60000
    python benchmarks/neural_peers.py cartpole dynaloop sb3-dqn sb3-ppo

Needs `pip install stable-baselines3 sbx-rl`. Every run is a fresh process with an empty
compilation cache. Its seconds include imports and compiling, and leave out evaluation.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from neural_tasks import TASKS, measured_return

# The fewest steps between two evaluations, and the most steps to try, for each agent.
STRIDES = {
    "dynaloop": (50, 10_000),
    "sb3-sac": (250, 10_000),
    "sbx-sac": (250, 10_000),
    "sbx-droq": (100, 3000),
    "sbx-crossq": (100, 3000),
    "sb3-dqn": (2000, 60_000),
    "sb3-ppo": (2048, 60_000),
}


def make_agent(name, env, seed):
    """Peers keep their defaults, but for SAC's faster rate and DroQ's usual settings."""
    if name == "dynaloop":
        import dynaloop

        return dynaloop.Dyna(env, seed=seed)
    library, _, algorithm = name.partition("-")
    module = __import__("sbx" if library == "sbx" else "stable_baselines3")
    settings = {"learning_rate": 1e-3} if algorithm in ("sac", "droq") else {}
    if algorithm == "droq":
        regular = {"dropout_rate": 0.01, "layer_norm": True}
        settings |= {"gradient_steps": 20, "policy_delay": 20, "policy_kwargs": regular}
    kind = getattr(module, {"droq": "SAC", "crossq": "CrossQ"}.get(algorithm, algorithm.upper()))
    return kind("MlpPolicy", env, seed=seed, **settings)


def one_run(task_name, name, seed, give_up):
    task, (stride, most) = TASKS[task_name], STRIDES[name]
    stride, most = max(stride, task.steps // 50), give_up or most
    world, episodes = task.make(), min(task.episodes, 30)
    wall, cpu = time.perf_counter(), time.process_time()
    agent = make_agent(name, task.make(), seed)
    result = {}

    def goes_on(steps):
        nonlocal wall, cpu
        paused = time.perf_counter(), time.process_time()
        value = measured_return(agent, world, episodes)
        result.update(
            steps=steps,
            value=round(value, 1),
            met=value >= task.target,
            wall_seconds=round(paused[0] - wall, 1),
            cpu_seconds=round(paused[1] - cpu, 1),
        )
        print(name, result, file=sys.stderr)
        wall, cpu = wall + time.perf_counter() - paused[0], cpu + time.process_time() - paused[1]
        return value < task.target and steps < most

    if name == "dynaloop":
        while goes_on(agent.learn(stride).budget.real):
            pass
    else:
        agent.learn(
            most, lambda *_: bool(agent.num_timesteps % stride) or goes_on(agent.num_timesteps)
        )
    print(json.dumps({"task": task_name, "agent": name, "seed": seed, **result}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("agents", nargs="+", choices=STRIDES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seed", type=int, help="run this one seed in this process")
    parser.add_argument("--most", type=int, default=0, help="steps after which to give up")
    options = parser.parse_args()
    if options.seed is not None:
        one_run(options.task, options.agents[0], options.seed, options.most)
        sys.exit()
    for seed in range(options.seeds):
        for name in options.agents:
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, options.task, name, "--seed", str(seed)]
                command += ["--most", str(options.most)]
                subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": cache})
