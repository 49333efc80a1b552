"""Timing rivals fairly on a machine that may be busy."""

import os
import time


def use_one_core():
    """Call before importing anything that starts threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def best_rates(rivals, rounds=5):
    """Each rival does some work and returns how much. Gives the best work per CPU second of each.

    Rivals take turns, so that a slow moment hits them all. The first round is a warm-up.
    """
    rates = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, rival in rivals.items():
            began = time.process_time()
            work = rival()
            rates[name].append(work / (time.process_time() - began))
    return {name: max(measured[1:]) for name, measured in rates.items()}
