"""The controller's law, and its loop with a model, compiled. Callers check every size."""

from functools import partial
from typing import Any

import numpy as np

from dynaloop.core import compiled
from dynaloop.models.sysid.kernels import read_plant, step_plant

LARGEST_READING = 1e30
P, I, D, FEEDFORWARD = range(4)  # noqa: E741
BIAS, LOW, HIGH, MAX_STEP, SAFE, INITIAL = range(6)
REST, SMOOTHING, VALID_MIN, VALID_MAX = range(4)
FILTERED, CHANGE, INTEGRAL, APPLIED, STARTED, READ = range(6)

Law = tuple[np.ndarray, np.ndarray, np.ndarray]

kernel: Any = partial(compiled.kernel, **compiled.ALWAYS_INLINE)  # no fastmath, as in exports


@kernel
def control(law: Law, memory: np.ndarray, readings: np.ndarray, targets: np.ndarray) -> None:
    """One step, which leaves the inputs to apply in `memory[APPLIED]`.

    `law` is the gains per step (kind, input, reading), the limits (kind, input), and the taps
    (kind, reading). The export templates hold the same law.
    """
    gains, limits, taps = law
    valid = True
    for j in range(len(readings)):
        valid &= taps[VALID_MIN, j] <= readings[j] <= taps[VALID_MAX, j]
        valid &= abs(targets[j]) <= LARGEST_READING
    if valid:
        for j in range(len(readings)):
            before = memory[FILTERED, j] if memory[STARTED, 0] else readings[j]
            memory[CHANGE, j] = taps[SMOOTHING, j] * (readings[j] - before)
            memory[FILTERED, j] = before + memory[CHANGE, j]
    memory[STARTED, 0] = valid
    for i in range(limits.shape[1]):
        wanted, growth = limits[SAFE, i], 0.0
        if valid:
            wanted = limits[BIAS, i] + memory[INTEGRAL, i]
            for j in range(len(readings)):
                error = targets[j] - memory[FILTERED, j]
                growth += gains[I, i, j] * error
                wanted += gains[P, i, j] * error - gains[D, i, j] * memory[CHANGE, j]
                wanted += gains[FEEDFORWARD, i, j] * (targets[j] - taps[REST, j])
        low = max(limits[LOW, i], memory[APPLIED, i] - limits[MAX_STEP, i])
        high = min(limits[HIGH, i], memory[APPLIED, i] + limits[MAX_STEP, i])
        # Anti-windup: the integral may grow only as far as the input can follow.
        growth = min(max(growth, min(low - wanted, 0.0)), max(high - wanted, 0.0))
        memory[INTEGRAL, i] += growth
        memory[APPLIED, i] = min(max(wanted + growth, low), high)


@kernel
def replay(
    law: Law, memory: np.ndarray, readings: np.ndarray, targets: np.ndarray, applied: np.ndarray
) -> None:
    for row in range(len(readings)):
        control(law, memory, readings[row], targets[row])
        for i in range(applied.shape[1]):
            applied[row, i] = memory[APPLIED, i]


@kernel
def closed_loop(
    law: Law,
    memory: np.ndarray,
    wiring: np.ndarray,
    targets: np.ndarray,
    plant: tuple[np.ndarray, np.ndarray, np.ndarray],
    states: np.ndarray,
    scratch: np.ndarray,
    sensing: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    scale: np.ndarray,
    drives: np.ndarray,
    signals: np.ndarray,
    applied: np.ndarray,
) -> None:
    """Fill `signals` (readings, then the given disturbances) and `applied`, row by row.

    Args:
        wiring: Which column of `signals` each of the controller's readings is.
        sensing: Biases and clips in standard units; noise per row and resolution in real ones.
        scale: The means and the spreads of the outputs and then the inputs.
        drives: In standard units: a row for before the start, then the loads and disturbances.
    """
    biases, clips, noise, resolution = sensing
    outputs = len(states)
    true, readings = scratch[2, :outputs], memory[READ, : len(wiring)]
    for row in range(len(signals)):
        read_plant(states, biases, clips, true)
        for j in range(outputs):
            value = scale[0, j] + scale[1, j] * true[j] + noise[row, j]
            step = resolution[j]
            signals[row, j] = np.rint(value / step) * step if step else value
        for j in range(len(wiring)):
            readings[j] = signals[row, wiring[j]]
        control(law, memory, readings, targets[row])
        for i in range(applied.shape[1]):
            applied[row, i] = memory[APPLIED, i]
            drives[row + 1, i] += (applied[row, i] - scale[0, outputs + i]) / scale[1, outputs + i]
        step_plant(plant, drives, row + 1, 0, row + 1, true, states, scratch)
