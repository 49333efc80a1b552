"""Gradient steps and minibatches, shared by the model, the critic and the actor."""

import jax
import jax.numpy as jnp
import optax

from dynaloop.models.ensemble.network import Array, stretch, stretch_slope
from dynaloop.models.ensemble.state import Trained

# Errors beyond this many spreads count as this many: rare large rewards keep their pull on the
# mean, while a single glitch cannot wreck the weights.
ERROR_LIMIT = 10.0


def descend(
    trained: Trained, gradient: Array, rate: Array, momentum: float = 0.9, decay: Array = 0.0
) -> Trained:
    """One AdamW step."""
    state = optax.ScaleByAdamState(trained.updates, trained.momentum, trained.variance)
    step, state = optax.scale_by_adam(momentum, 0.99).update(gradient, state)
    weights = trained.weights - rate * (step + decay * trained.weights)
    return Trained(weights, state.mu, state.nu, state.count)


def relative_error(output: Array, target: Array) -> Array:
    """How far `stretch(output)` is from `target`, in the output's own units.

    The divisor depends on the prediction alone, so a noisy target is still fitted by its mean.
    """
    predicted = stretch(jax.lax.stop_gradient(output), jnp)
    return (predicted - target) / stretch_slope(predicted, jnp)


def pull(output: Array, error: Array) -> Array:
    """A surrogate loss whose gradient with respect to `output` is the limited error."""
    return output * jax.lax.stop_gradient(jnp.clip(error, -ERROR_LIMIT, ERROR_LIMIT))


def window(rows: Array, update: Array, *shape: int) -> Array:
    """This update's minibatch: consecutive rows of an array that is already in random order.

    Drawing the random numbers in NumPy beforehand saves seconds of compiling a generator.
    """
    count = 1
    for size in shape:
        count *= size
    first = (update * 7919) % (len(rows) - count + 1)
    return jax.lax.dynamic_slice_in_dim(rows, first, count).reshape(*shape, *rows.shape[1:])
