"""Quadratic constraints that real states obey, such as cos² + sin² = 1 for an observed angle.

A model's small errors walk a long rollout off their surface, to where it has seen no data and
predicts nonsense. Projecting back onto it removes that drift.
"""

from typing import Any

import jax
import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.state import SMALL_TASK

MAX_CONSTRAINTS = 8
# In spreads: room for sensor noise. On a large task a gait alone can keep that close to a surface.
MAX_THICKNESS, MAX_THICKNESS_IF_LARGE = 0.06, 0.02


def fit_constraints(states: np.ndarray, large: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The tightest surfaces `x @ form @ x = 0`, with x = (state, 1), and the slack around each.

    This is Taubin's fit: the least squared value for a given squared gradient.
    """
    size = states.shape[1]
    count = min(size, MAX_CONSTRAINTS)
    x = np.column_stack([states, np.ones(len(states))])
    # A constant observation lies on surfaces of its own, which would crowd out the real ones.
    varies = np.append(np.ptp(states, axis=0) > 0, False)
    usable = varies | (np.arange(size + 1) == size)
    i, j = np.triu_indices(size + 1)
    wanted = varies[i] & usable[j] & ((i == j) | (j == size) | (size <= SMALL_TASK))
    i, j = i[wanted], j[wanted]
    forms, slack = np.zeros((count, size + 1, size + 1)), np.zeros(count)
    if len(states) < 4 * len(i) or not len(i):  # so few states lie on surfaces by chance
        return forms, slack
    moments, same = x.T @ x / len(x), np.diag(varies)
    steepness = sum(
        same[np.ix_(a, c)] * moments[np.ix_(b, d)]
        for a, b in ((i, j), (j, i))
        for c, d in ((i, j), (j, i))
    )
    floor = 1e-3 * np.diag(np.diag(steepness))
    whiten = np.linalg.inv(np.linalg.cholesky(steepness + floor)).T
    features = x[:, i] * x[:, j]
    variance, directions = np.linalg.eigh(whiten.T @ np.cov(features.T) @ whiten)
    shapes = (whiten @ directions).T
    steep = np.sum(shapes @ steepness * shapes, axis=1)
    thickness = MAX_THICKNESS_IF_LARGE if large else MAX_THICKNESS
    for index, shape in enumerate(shapes[variance < steep * thickness**2][:count]):
        values = features @ shape
        forms[index, i, j], forms[index, size, size] = shape, -values.mean()
        slack[index] = max(0.75 * np.ptp(values) - 1e-4, 0)
    return (forms + forms.swapaxes(1, 2)) / 2, slack


def project(state: Array, forms: Array, slack: Array, xp: Any) -> Array:
    """One step of steepest descent back to within `slack` of every surface.

    Gradients pass through it, which rids them of their meaningless part across the surface.
    """
    frozen = (lambda array: array) if xp is np else jax.lax.stop_gradient
    x = xp.concatenate([state, xp.ones_like(state[..., :1])], axis=-1)
    half = frozen(x @ forms.reshape(-1, x.shape[-1]).T).reshape(*x.shape[:-1], *forms.shape[:2])
    # Twice the live x less the frozen one gives the form's value, with its true gradient.
    value = xp.sum(half * (2 * x - frozen(x))[..., None, :], axis=-1)
    normal = 2 * half[..., :-1]
    normal_size = xp.maximum(xp.sum(normal**2, axis=-1), 0.3)
    excess = (value - xp.clip(value, -slack, slack)) / normal_size
    direction = xp.sum(excess[..., None] * normal, axis=-2)
    # Surfaces that face the same way would each make the whole correction.
    along = xp.sum(normal * direction[..., None, :], axis=-1)
    overlap = xp.sum(along**2 / normal_size, axis=-1) / (xp.sum(direction**2, axis=-1) + 1e-20)
    return state - direction / frozen(xp.maximum(overlap, 1.0))[..., None]
