"""Levenberg-Marquardt on the error of the free-run simulation."""

from dataclasses import dataclass, replace

import numpy as np

from dynaloop.models.sysid.system import Record, System

MAX_DAMPING = 1e7
MAX_GROWTH = 0.1  # over a whole stretch, in a stable model: room enough for an integrator


@dataclass(frozen=True, eq=False)
class Trained:
    """A system, the start of each stretch that it was trained on, and its mean squared error."""

    system: System
    starts: np.ndarray
    error: float = np.inf


@dataclass(frozen=True, eq=False)
class ParameterMask:
    """Which parameters may move, and the ridge penalty that holds each near `anchor`.

    The penalty is in proportion to the mean squared error, so exact data overrules it.
    """

    free: np.ndarray
    ridge: np.ndarray
    anchor: np.ndarray
    least_delay: float
    stable: bool = False


def residuals(record: Record, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Measured less simulated, and the rows on which that is valid."""
    output, measured = states[:, 0], record.measured
    low, high = record.clip
    both_clipped = ((output >= high) & (measured >= high)) | ((output <= low) & (measured <= low))
    valid = np.isfinite(measured) & ~both_clipped
    return np.where(valid, measured - output, 0.0), valid


def _normal_equations(record: Record, columns: np.ndarray) -> np.ndarray:
    bounds = zip(record.offsets.tolist(), (record.offsets + record.lengths).tolist(), strict=True)
    return np.array([columns[begin:end].T @ columns[begin:end] for begin, end in bounds])


def _step(
    grams: np.ndarray, ridge: np.ndarray, slack: np.ndarray, damping: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the parameters and the starts, eliminating each stretch's own start first."""
    size, order = len(ridge), grams.shape[1] - len(ridge) - 1
    own = grams[:, size:-1, size:-1]
    scale = own[:, :1, :1] + 1e-9
    solved = np.linalg.solve(own + (damping + 1e-10) * scale * np.eye(order), grams[:, size:-1])
    total = grams[:, :size].sum(axis=0)
    reduced = total - np.tensordot(grams[:, size:-1, :size], solved, axes=([0, 1], [0, 1]))
    level = np.trace(total) / max(size, 1) + 1e-9
    matrix = reduced[:, :size] + np.diag(ridge + damping * (0.01 * level + 0.1 * np.diag(total)))
    change = np.linalg.solve(matrix, reduced[:, -1] + ridge * slack)
    return change, solved[:, :, -1] - solved[:, :, :size] @ change


def train(
    guess: Trained,
    record: Record,
    mask: ParameterMask,
    iterations: int,
    weights: np.ndarray | float = 1.0,
    tolerance: float = 1e-4,
) -> Trained:
    """Improve a system and its starts. `weights` multiply each row's squared error."""
    system, starts = guess.system, guess.starts
    free = np.flatnonzero(mask.free)
    used = np.concatenate([free, len(system.theta) + np.arange(system.order)])
    roots, count = np.sqrt(weights), len(record.rows)
    readings = max(1.0, np.sum(weights * np.isfinite(record.measured)))

    def score(system: System, states: np.ndarray) -> tuple[float, float]:
        if mask.stable and system.growth > MAX_GROWTH / record.lengths.max():
            return np.inf, np.inf
        error = float(np.sum((roots * residuals(record, states)[0]) ** 2) / readings) + 1e-24
        strain = mask.ridge @ (system.theta - mask.anchor) ** 2
        return np.log(error) + strain / readings, error

    best, error = score(system, system.run(record, starts)[0])
    damping, stalled = 1e-3, 0
    for _ in range(iterations if best < np.inf else 0):
        states, slopes = system.run(record, starts, slopes=True)
        residual, valid = residuals(record, states)
        columns = np.column_stack(
            [slopes if len(used) == slopes.shape[1] else slopes[:, used], residual]
        )
        columns *= (roots * valid)[:, None]
        grams = _normal_equations(record, columns)
        if not np.isfinite(grams).all():
            break
        slack = (mask.anchor - system.theta)[free]
        while damping < MAX_DAMPING:
            try:
                change, shift = _step(grams, error * mask.ridge[free], slack, damping)
            except np.linalg.LinAlgError:
                damping *= 10
                continue
            trial = replace(system, theta=system.theta.copy())
            trial.theta[free] += change
            trial.parts.delays.clip(mask.least_delay, count, out=trial.parts.delays)
            if np.isfinite(trial.theta).all():
                value, trial_error = score(trial, trial.run(record, starts + shift)[0])
                if value < best:
                    break
            damping *= 5
        else:
            break
        stalled = stalled + 1 if best - value < tolerance else 0
        system, starts, best, error = trial, starts + shift, value, trial_error
        damping = max(damping / 7, 1e-12)
        if stalled == 3:
            break
    return Trained(system, starts, error)
