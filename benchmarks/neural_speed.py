"""What the neural agent's calls cost: `predict`, and a learning round for 1 seed and for 8.

python benchmarks/neural_speed.py [ENV] [STEPS]
"""

import sys
import time
import timeit

import gymnasium as gym
import jax

import dynaloop as dl
from dynaloop.neural.learner import learn_round


def seconds_per_round(name, seeds, steps):
    """Host work included, compiling and stepping the environment left out."""
    agents = [dl.Dyna(gym.make(name), seed=seed, round_steps=steps) for seed in range(seeds)]
    dl.NeuralDyna.learn_together(agents, steps)
    times = []
    for _ in range(5):
        began = time.perf_counter()
        learn_round([agent.learner for agent in agents])
        times.append(time.perf_counter() - began)
    return sorted(times)[2], agents[0]


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "Hopper-v5"
    steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20_000
    one, agent = seconds_per_round(name, 1, steps)
    observation, _ = gym.make(name).reset(seed=0)
    calls = timeit.repeat(
        lambda: agent.predict(observation, deterministic=True), number=20, repeat=200
    )
    print(f"{name} on {jax.devices()[0].device_kind}: predict {min(calls) / 20 * 1e6:.1f} µs")
    print(f"a round for 1 seed: {one:.3f} s")
    if agent.batches_seeds():
        eight = seconds_per_round(name, 8, steps)[0]
        print(f"a round for 8 seeds: {eight:.3f} s, {eight / one:.2f} times one seed")
