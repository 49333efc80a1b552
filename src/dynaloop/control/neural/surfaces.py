"""Surfaces that real states stay on, such as cos² + sin² = 1 for an observed angle.

A model's small errors walk a long rollout off such a surface, to where it has seen no data and
predicts nonsense. Finding the surfaces and stepping back onto them removes that drift.
"""

from typing import Any

import jax
import numpy as np

from dynaloop.control.neural.network import Array

MAX_SURFACES = 4
MAX_THICKNESS = 0.06  # in spreads: anything thicker is a habit of the policy, not a law


def fit_surfaces(states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tightest surfaces `[state, state²] @ shape = level`, and how far states may stray.

    This is Taubin's fit (1991): the least squared value for a given squared gradient.
    """
    size = states.shape[1]
    features = np.hstack([states, states**2])
    mean, square = np.diag(2 * states.mean(axis=0)), np.diag(4 * np.mean(states**2, axis=0))
    steepness = np.block([[np.eye(size), mean], [mean, square + 1e-6 * np.eye(size)]])
    whiten = np.linalg.inv(np.linalg.cholesky(steepness)).T
    variance, directions = np.linalg.eigh(whiten.T @ np.cov(features.T) @ whiten)
    # A constant observation lies on surfaces of its own, which would crowd out the real ones.
    constant = np.tile(np.ptp(states, axis=0) == 0, 2)
    shapes = whiten @ directions
    order = np.argsort(np.sum(shapes[constant] ** 2, axis=0) > 0.5, kind="stable")[:MAX_SURFACES]
    shapes = shapes[:, order] * (variance[order] < MAX_THICKNESS**2)
    values = features @ shapes
    return shapes, values.mean(axis=0), np.maximum(np.ptp(values, axis=0) * 0.75 - 1e-4, 0)


def onto_surfaces(state: Array, shapes: Array, levels: Array, slack: Array, xp: Any) -> Array:
    """One Newton step back to within `slack` of every surface.

    Gradients pass through it, which rids them of their meaningless part across the surface.
    """
    linear, square = xp.split(shapes.T, 2, axis=-1)
    each = state[..., None, :]
    value = xp.sum(each * (linear + each * square), axis=-1) - levels
    normal = linear + 2 * each * square
    if xp is not np:
        normal = jax.lax.stop_gradient(normal)
    step = normal / xp.maximum(xp.sum(normal**2, axis=-1, keepdims=True), 0.3)
    return state - xp.sum((value - xp.clip(value, -slack, slack))[..., None] * step, axis=-2)
