"""The part of the model that least squares can fit. It extrapolates where networks cannot."""

from typing import Any

import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.state import SMALL_TASK, Steps


def _affine_features(state: Array, action: Array, xp: Any) -> Array:
    return xp.concatenate([state, action, xp.ones_like(state[..., :1])], axis=-1)


def trend_features(state: Array, action: Array, xp: Any) -> Array:
    """The affine features, then on a small task their products, as in mechanics."""
    affine = _affine_features(state, action, xp)
    if affine.shape[-1] > SMALL_TASK + 1:
        return affine
    products = affine[..., :, None] * affine[..., None, :-1]
    return xp.concatenate([affine, products.reshape(*affine.shape[:-1], -1)], axis=-1)


def fit_state_trend(steps: Steps, weights: np.ndarray) -> np.ndarray:
    """The affine fit comes first, so that products explain only what it cannot.

    Impacts and saturation are left to the networks: they would bend the trend everywhere.
    """
    affine = _affine_features(steps.state, steps.action, np)
    features = trend_features(steps.state, steps.action, np)
    change, smooth = steps.next_state - steps.state, np.ones(len(weights))
    for _ in range(3):
        first = ridge(affine, change, weights * smooth)
        trend = ridge(features, change - affine @ first, weights * smooth)
        trend[: len(first)] += first
        residuals = np.abs(change - features @ trend)
        usual = np.quantile(residuals, 0.8, axis=0) + 1e-3 * change.std(axis=0) + 1e-9
        smooth = 1 / (1 + np.max(residuals / (4 * usual), axis=1) ** 2)
    return trend


def reward_features(state: Array, action: Array, next_state: Array, xp: Any) -> Array:
    """Costs in control are mostly sums of squares, which these features fit exactly."""
    linear = xp.concatenate([state, action, next_state], axis=-1)
    return xp.concatenate([linear, linear * linear, xp.ones_like(state[..., :1])], axis=-1)


def ridge(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted ridge regression, each target's penalty chosen by generalised cross-validation."""
    features, targets = features * weights[:, None], targets * weights[:, None]
    sizes = np.sqrt(np.mean(features**2, axis=0)) + 1e-3 * weights.mean()
    features = features / sizes
    rows = len(features)
    energy, basis = np.linalg.eigh(features.T @ features)
    energy = np.maximum(energy, 0.0)
    projected = basis.T @ (features.T @ targets)
    inverse = 1 / (energy + rows * np.logspace(-7, 1, 9)[:, None])
    explained = (inverse * (2 - energy * inverse)) @ projected**2
    unexplained = np.maximum((targets**2).sum(axis=0) - explained, 0.0)
    residual_dof = np.maximum(rows - 2 * (energy * inverse).sum(axis=1), 1e-3)
    best = np.argmin((unexplained + 1e-12) / residual_dof[:, None] ** 2, axis=0)
    return basis @ (inverse[best].T * projected) / sizes[:, None]


def fit_trends(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients for the state's change and for the reward. Far-out steps weigh less."""
    nearness = 1 / np.sqrt(1 + np.mean(steps.state**2, axis=1) / 4)
    features = reward_features(steps.state, steps.action, steps.next_state, np)
    reward_trend = ridge(
        features, steps.reward[:, None], nearness**2 * (1 - steps.terminated) + 1e-9
    )
    return fit_state_trend(steps, nearness), reward_trend[:, 0]


def trend_errors(steps: Steps, state_trend: np.ndarray, reward_trend: np.ndarray) -> np.ndarray:
    """What the trend leaves for the ensemble: the state's change, then the reward."""
    change = steps.next_state - steps.state
    change = change - trend_features(steps.state, steps.action, np) @ state_trend
    features = reward_features(steps.state, steps.action, steps.next_state, np)
    return np.column_stack(
        [change, (steps.reward - features @ reward_trend) * (1 - steps.terminated)]
    )
