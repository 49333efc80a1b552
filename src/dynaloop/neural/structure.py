"""What the data says about a world's form: its counts, its memory, and how it was steered."""

from dataclasses import replace
from typing import Any

import numpy as np

from dynaloop.models.ensemble.dynamics import DynamicsModel
from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.network import symlog
from dynaloop.models.ensemble.normaliser import normalise
from dynaloop.models.ensemble.state import Steps
from dynaloop.models.ensemble.trend import ridge
from dynaloop.models.observations import Observations
from dynaloop.neural.experience import Experience, Source

SHORT_JUMP = 0.6  # of the mean distance between two values taken at random
MANY_VALUES = 32
RECENT_STEPS, FOLDS, CURVES = 1000, 4, 96
DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
MAX_REMEMBERED = 160  # numbers
SMALL_ERROR, LARGE_ERROR = 0.01, 0.25  # of a change's variance
LEFT_OVER = 0.3  # of an error that the past explains
ANCHOR, LEAST_TRUST = 50.0, 0.25


def find_counts(
    steps: Steps, observations: Observations, limited: np.ndarray
) -> tuple[tuple[int, int], ...]:
    """A discrete number is a count if it moves to nearby values, which mere labels do not."""
    counts, firsts = [], observations.firsts
    jumps = np.abs(observations.numbers(steps.next_state) - observations.numbers(steps.state))
    for index in np.flatnonzero(observations.sizes):
        size, moved = observations.sizes[index], jumps[jumps[:, index] > 0, index]
        is_local = moved.mean() < SHORT_JUMP * (size + 1) / 3 if len(moved) else size > MANY_VALUES
        if is_local or limited[index]:
            counts.append((int(firsts[index]), int(size)))
    return tuple(counts)


def _standardised(values: np.ndarray) -> np.ndarray:
    return symlog((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-30))


def _curves(inputs: np.ndarray) -> np.ndarray:
    """Features for a flexible fit: the inputs, and waves along a few of them at a time."""
    inputs, rng = _standardised(inputs), np.random.default_rng(0)
    shape = inputs.shape[1], min(CURVES, len(inputs) // 4)
    slopes = rng.normal(0, 0.7, shape) * (rng.random(shape) < 2.5 / shape[0])
    waves = np.cos(inputs @ slopes + rng.uniform(0, 2 * np.pi, shape[1]))
    return np.column_stack([inputs, np.ones(len(inputs)), waves])


def _usual_square(squares: np.ndarray, axis: int) -> np.ndarray:
    """About the mean of normal errors' squares, but blind to rare events such as impacts."""
    return np.quantile(squares, 0.68, axis)


def _unexplained(
    features: np.ndarray, targets: np.ndarray, mean: Any = _usual_square
) -> np.ndarray:
    """Each target's square error in each fold: stretches of time that its fit never saw."""
    folds, errors = np.arange(len(targets)) * 3 * FOLDS // len(targets) % FOLDS, []
    for held_out in folds == np.arange(FOLDS)[:, None]:
        fitted = ridge(features[~held_out], targets[~held_out], np.ones(np.sum(~held_out)))
        error = features[held_out] @ fitted - targets[held_out]
        errors.append(mean(error**2, axis=0))
    return np.array(errors)


def _predictions(model: DynamicsModel, rows: np.ndarray, raw: Steps) -> list[np.ndarray]:
    """Each row's change and reward as expected, by the member that never fits it, and as real."""
    state, action, reward, following, ended = normalise(raw, model.scales)
    expected = model.step(state, action, 0.0)[rows % model.config.members, np.arange(len(rows))]
    pairs = (expected, model.outcome(state, action, following)[0]), (following, reward)
    return [
        np.column_stack(
            [model.present(own - state) / model.scales.change_spread, paid * (1 - ended)]
        )
        for own, paid in pairs
    ]


def needed_history(experience: Experience, model: DynamicsModel, learned_from: int) -> int:
    """The shortest memory that explains about as much of the model's errors as any, if much.

    Past changes also reveal whatever smooth law the model has not caught yet, so they count only
    against a large error. Past actions do not.
    """
    encoding, members = model.config.encoding, model.config.members
    longest = min(MAX_REMEMBERED / encoding.step_size, learned_from / 16)
    if not (depths := [depth for depth in DEPTHS if encoding.history < depth <= longest]):
        return encoding.history
    rows = np.argsort(experience.episode_of_each_row()[:learned_from], kind="stable")
    rows = rows[rows % (2 * members) < members][-RECENT_STEPS:]
    steps = experience.steps(rows, replace(encoding, history=depths[-1]))
    state, past = np.split(steps.state, [encoding.size], axis=1)
    expected, real = _predictions(model, rows, experience.steps(rows, encoding))
    residuals = real - expected
    present = np.hstack([_curves(np.hstack([state, steps.action])), expected])
    past, error = past / (past.std(axis=0) + 1e-30), _unexplained(present, residuals) + 1e-12
    age, place = np.divmod(np.arange(past.shape[1]), encoding.step_size)
    # A number that nearly always stands still has nothing to explain.
    stake = np.minimum(np.median(error, axis=0), _usual_square((real - np.median(real, 0)) ** 2, 0))

    def left_over(columns: np.ndarray) -> np.ndarray:
        """Of each error, with each depth, in all folds but one."""
        features = (past[:, columns & (age + encoding.history < depth)] for depth in depths)
        left = [_unexplained(np.hstack([present, own]), residuals) / error for own in features]
        return np.sort(left, axis=1)[:, -2]

    if not (stake > SMALL_ERROR).any():
        return encoding.history
    by_actions, by_all = left_over(place >= encoding.present_size), left_over(place >= 0)
    explained = (stake > SMALL_ERROR) & (by_actions.min(axis=0) < LEFT_OVER / 4)
    explained |= (stake > LARGE_ERROR) & (by_all.min(axis=0) < LEFT_OVER)
    if not explained.any():
        return encoding.history
    left = np.minimum(by_actions, by_all)[:, explained]
    return depths[(left <= left.min(axis=0) + 0.1).argmax(axis=0).max()]


def _strictness(steps: Steps) -> float:
    """0 for actions that ignore the state, and 1 if a rough fit explains nearly half of them."""

    def bounded_mean(squares: np.ndarray, axis: int) -> np.ndarray:
        return np.minimum(squares, np.ptp(steps.action, axis=0) ** 2).mean(axis)

    error = np.median(_unexplained(_curves(steps.state), steps.action, bounded_mean), axis=0)
    explained = 1 - error.sum() / (steps.action.var(axis=0).sum() + 1e-4)
    return float(np.clip(3 * (explained - 0.1), 0, 1))


def anchor_weight(experience: Experience, encoding: Encoding, trust: float) -> float:
    """How firmly to keep to the actions of a baseline or a log.

    The stricter their rule, the less their steps say of other actions. The agent's own steps do,
    though against a log only as far as the model is trusted.
    """
    shown = np.flatnonzero(experience.sources != Source.AGENT)
    own = (experience.count - len(shown)) * (max(trust, LEAST_TRUST) if experience.earlier else 1)
    share = len(shown) / (len(shown) + own)
    if len(shown) < 3 * FOLDS or share < 0.1:
        return 0.0
    steps = experience.steps(shown[:: -(-len(shown) // (2 * RECENT_STEPS))], encoding)
    strictness = _strictness(steps) if experience.earlier else 1.0  # a baseline is a rule
    return ANCHOR * min(len(shown) / RECENT_STEPS, 1) * share**2 * strictness
