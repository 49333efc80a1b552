"""The part of the model that least squares can fit. It extrapolates where networks cannot."""

from collections.abc import Callable

import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.rollout import namespace

MAX_NUMBERS = 256  # in a state and an action, beyond which a trend costs more than the networks


def state_features(state: Array, action: Array) -> Array:
    xp = namespace(state)
    return xp.concatenate([state, action, xp.ones_like(state[..., :1])], axis=-1)


def reward_features(state: Array, action: Array, next_state: Array) -> Array:
    """Costs in control are mostly sums of squares, which these features fit exactly."""
    xp = namespace(state)
    linear = xp.concatenate([state, action, next_state], axis=-1)
    return state_features(linear, linear * linear)


def trend(features: Callable[..., Array], weights: Array | None, *step: Array) -> Array:
    return 0.0 if weights is None else features(*step) @ weights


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
