"""Improvement on sampled ICU-Sepsis logs, scored by the exact value of each policy."""

import sys
import time
from pathlib import Path

import numpy as np

import dynaloop as dl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import rigs

world = rigs.sepsis()
print(f"The logged policy: {world.value():.2%}")
for episodes in (1000, 10_000):
    rows = []
    for seed in range(10):
        log, start = world.log(episodes, seed), time.process_time()
        fitted = dl.fit(log, state="state", action="action", reward="reward")
        improved = dl.improve(fitted, fitted.goal)
        seconds = time.process_time() - start
        true, alone = world.value(improved), world.value(improved, alone=True)
        found = improved.summary["improved"]
        low, mean, high = (found["held_out_value"][key] for key in ("low", "mean", "high"))
        covered = low <= true <= high
        rows.append((true, alone, mean, high - mean, found["planned_value"], covered, seconds))
    true, alone, mean, half, planned, covered, seconds = np.mean(rows, axis=0)
    spread = np.std(rows, axis=0, ddof=1)
    print(
        f"{episodes} episodes: true {true:.3%} (sd {spread[0]:.3%}), alone {alone:.3%} "
        f"(sd {spread[1]:.3%}), held out {mean:.2%} ± {half:.2%}, as planned {planned:.2%}, "
        f"covered {covered:.0%}, {seconds:.1f} s"
    )
