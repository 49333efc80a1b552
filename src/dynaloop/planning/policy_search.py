"""Gradient descent on a policy's weights, in any model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array, Model, Progress, no_progress
from dynaloop.core.settings import Settings
from dynaloop.models.cost import Cost, CostObjective
from dynaloop.models.rollout import Trajectories, diverged, namespace, rollout
from dynaloop.planning.tanh_linear import TanhLinear

Gradient = Callable[[np.ndarray], np.ndarray]


class Descent(Settings):
    """How a policy is improved."""

    horizon: Annotated[int, Field(ge=1, le=10_000)] = 5
    updates: Annotated[int, Field(ge=0, le=100_000)] = 40
    rate: Annotated[float, Field(gt=0)] = 0.3
    weight_limit: Annotated[float, Field(gt=0, le=1e12)] = 3.0
    perturbation: Annotated[float, Field(ge=1e-10)] = 1e-3
    gradient: Literal["finite-differences", "exact"] = "finite-differences"


@dataclass(frozen=True, eq=False)
class PolicyCost:
    """A policy's mean cost per step, from given starts, in a model or in a simulator."""

    model: Model
    policy: TanhLinear
    cost: Cost
    starts: Array
    horizon: int

    def trajectories(self, candidates: Array) -> Trajectories:
        """Every candidate's weights from every start, candidate by candidate."""
        starts = namespace(candidates).asarray(self.starts[None]).repeat(len(candidates), axis=0)
        flat = starts.reshape(-1, self.starts.shape[1])
        return rollout(self.model, self.policy.bind(candidates), flat, self.horizon)

    def costs(self, paths: Trajectories) -> Array:
        """The mean cost per step, of the shape (candidates, starts)."""
        states, actions = (part.reshape(-1, part.shape[-1]) for part in paths)
        each = CostObjective(self.cost).costs(states, actions)
        return each.reshape(self.horizon, -1, len(self.starts)).sum(axis=0) / self.horizon

    def __call__(self, candidates: Array) -> Array:
        """One number for each candidate's weights."""
        return self.costs(self.trajectories(candidates)).sum(axis=1) / len(self.starts)


def central_differences(objective: PolicyCost, shape: tuple[int, ...], step: float) -> Gradient:
    """Each weight perturbed up and down, with all the candidates in one batch of rollouts."""
    size = int(np.prod(shape))
    perturbations = step * np.concatenate([np.eye(size), -np.eye(size)]).reshape(-1, *shape)

    def gradient(weights: np.ndarray) -> np.ndarray:
        costs = objective(weights + perturbations)
        return ((costs[:size] - costs[size:]) / (2 * step)).reshape(shape)

    return gradient


def exact_gradient(objective: PolicyCost) -> Gradient:
    """Backpropagation through the same rollout, in float64."""
    import jax  # slow to import, and not needed by default

    from dynaloop.core.internals.xla import enable_x64

    compiled = jax.jit(jax.grad(lambda weights: objective(weights[None])[0]))

    def gradient(weights: np.ndarray) -> np.ndarray:
        try:
            with enable_x64():
                slope = np.asarray(compiled(weights))
        except TypeError as error:
            raise DynaloopError(
                "Exact gradients need a plant and a cost that JAX can trace. Write them with "
                "operators and states.__array_namespace__(), or use finite differences."
            ) from error
        jax.effects_barrier()  # the steps have been counted
        return slope

    return gradient


def improve(
    objective: PolicyCost,
    weights: np.ndarray,
    settings: Descent,
    name: str = "The rollout",
    progress: Progress = no_progress,
) -> np.ndarray:
    """The weights before the first update and after each one. `name` goes into errors."""
    if settings.gradient == "exact":
        gradient = exact_gradient(objective)
    else:
        gradient = central_differences(objective, weights.shape, settings.perturbation)
    path, limit = [weights], settings.weight_limit
    with np.errstate(all="ignore"):
        for update in range(settings.updates):
            slope = gradient(path[-1])
            if not np.isfinite(slope).all():
                raise diverged(f"{name} in update {update + 1}")
            path.append((path[-1] - settings.rate * slope).clip(-limit, limit))
            progress(update + 1, settings.updates)
    return np.array(path)
