"""The compiled equations of a one-output state-space model. Callers check every size.

With z = (state, delayed inputs, 1), one step is

    state += rate * (linear @ z + outer @ tanh(inner @ z))

and the output is the first state. A linear model has no rows in `inner`. The parameter vector is
`linear`, `outer`, `inner` and then one delay per input, each flattened by rows.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from dynaloop.core import compiled

STATE_LIMIT = 1e6  # in standard deviations of the output: a diverging model stays finite

kernel: Any = partial(compiled.kernel, allocates=True, fastmath={"contract", "reassoc"})
lean_kernel: Any = partial(kernel, allocates=False, **compiled.ALWAYS_INLINE)


@lean_kernel
def advance(
    theta: np.ndarray, order: int, rate: float, z: np.ndarray, hidden: np.ndarray, out: np.ndarray
) -> None:
    """Write the state that follows `z` to `out`, and the hidden units' values to `hidden`."""
    width, units = len(z), len(hidden)
    outer, inner = order * width, order * (width + units)
    for unit in range(units):
        total = 0.0
        for j in range(width):
            total += theta[inner + unit * width + j] * z[j]
        hidden[unit] = 1 - 2 / (math.exp(2 * total) + 1)  # tanh, at a third of the cost
    for i in range(order):
        total = 0.0
        for j in range(width):
            total += theta[i * width + j] * z[j]
        for unit in range(units):
            total += theta[outer + i * units + unit] * hidden[unit]
        out[i] = min(max(z[i] + rate * total, -STATE_LIMIT), STATE_LIMIT)


@lean_kernel
def delayed(
    inputs: np.ndarray, column: int, when: float, first: int, last: int
) -> tuple[float, float]:
    """An input between two rows, and its slope there. It is held beyond the first and last row."""
    row = math.floor(when)
    before = inputs[min(max(row, first), last), column]
    slope = inputs[min(max(row + 1, first), last), column] - before
    return before + (when - row) * slope, slope


@kernel
def simulate(
    theta: np.ndarray,
    units: int,
    rate: float,
    inputs: np.ndarray,
    stretches: np.ndarray,
    starts: np.ndarray,
    states: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Run each stretch from its start, filling one row of `states` for each of its rows.

    A stretch is (its first row, its end, its episode's first row, its episode's end). If `slopes`
    has rows, they get the output's derivatives by the parameters and then by the stretch's start.
    """
    order, count, size = starts.shape[1], inputs.shape[1], len(theta)
    width = order + count + 1
    outer, inner = order * width, order * (width + units)
    z, hidden, following = np.empty(width), np.empty(units), np.empty(order)
    ramps, by_z = np.empty(count), np.empty(width)
    now, then = np.empty((order, size + order)), np.empty((order, size + order))
    z[-1] = 1.0
    filled = 0
    for index in range(len(stretches)):
        first, last = stretches[index, 2], stretches[index, 3] - 1
        for i in range(order):
            z[i] = starts[index, i]
            for p in range(size + order):
                now[i, p] = 1.0 if p == size + i else 0.0
        for row in range(stretches[index, 0], stretches[index, 1]):
            for j in range(count):
                when = row - theta[size - count + j]
                z[order + j], ramps[j] = delayed(inputs, j, when, first, last)
            advance(theta, order, rate, z, hidden, following)
            if len(slopes):
                for p in range(size + order):
                    slopes[filled, p] = now[0, p]
                for i in range(order):
                    for j in range(width):
                        by_z[j] = rate * theta[i * width + j]
                    for p in range(size + order):
                        then[i, p] = now[i, p]
                    for unit in range(units):
                        gain = rate * theta[outer + i * units + unit] * (1 - hidden[unit] ** 2)
                        then[i, outer + i * units + unit] += rate * hidden[unit]
                        for j in range(width):
                            by_z[j] += gain * theta[inner + unit * width + j]
                            then[i, inner + unit * width + j] += gain * z[j]
                    for j in range(width):
                        then[i, i * width + j] += rate * z[j]
                    for j in range(count):
                        then[i, size - count + j] -= by_z[order + j] * ramps[j]
                    for j in range(order):
                        factor = by_z[j]
                        for p in range(size + order):
                            then[i, p] += factor * now[j, p]
                now, then = then, now
            for i in range(order):
                states[filled, i] = z[i]
                z[i] = following[i]
            filled += 1


@lean_kernel
def lag(signals: np.ndarray, fresh: np.ndarray, rate: float, out: np.ndarray) -> None:
    """Pass each column through a first-order lag, at rest wherever `fresh` is set."""
    for row in range(len(signals)):
        for j in range(signals.shape[1]):
            if fresh[row]:
                out[row, j] = signals[row, j]
            else:
                out[row, j] = out[row - 1, j] + rate * (signals[row - 1, j] - out[row - 1, j])


@lean_kernel
def read_plant(
    states: np.ndarray, biases: np.ndarray, clips: np.ndarray, readings: np.ndarray
) -> None:
    for output in range(len(readings)):
        value = states[output, 0] + biases[output]
        readings[output] = min(max(value, clips[output, 0]), clips[output, 1])


@lean_kernel
def step_plant(
    plant: tuple[np.ndarray, np.ndarray, np.ndarray],
    inputs: np.ndarray,
    row: int,
    first: int,
    last: int,
    readings: np.ndarray,
    states: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Advance one model per output. A coupled one takes the other outputs as its last inputs.

    `plant` is a row each of parameters, of (order, units, inputs), and of rates.
    """
    thetas, sizes, rates = plant
    count = inputs.shape[1]
    for output in range(len(readings)):
        order, units, taken = sizes[output, 0], sizes[output, 1], sizes[output, 2]
        width = order + taken + 1
        delays = order * (width + units) + units * width
        z = scratch[0, :width]
        for i in range(order):
            z[i] = states[output, i]
        for j in range(count):
            z[order + j] = delayed(inputs, j, row - thetas[output, delays + j], first, last)[0]
        for other in range(taken - count):
            z[order + count + other] = readings[other + (other >= output)]
        z[-1] = 1.0
        advance(thetas[output], order, rates[output], z, scratch[1, :units], states[output])


@lean_kernel
def simulate_plant(
    plant: tuple[np.ndarray, np.ndarray, np.ndarray],
    clips: np.ndarray,
    inputs: np.ndarray,
    stretches: np.ndarray,
    starts: np.ndarray,
    biases: np.ndarray,
    scratch: np.ndarray,
    readings: np.ndarray,
) -> None:
    """Run all outputs together on each stretch. `starts` is used up."""
    filled = 0
    for index in range(len(stretches)):
        first, last = stretches[index, 2], stretches[index, 3] - 1
        for row in range(stretches[index, 0], stretches[index, 1]):
            read_plant(starts[index], biases[index], clips, readings[filled])
            step_plant(plant, inputs, row, first, last, readings[filled], starts[index], scratch)
            filled += 1
