"""The model: an ensemble that predicts the next state, the reward and termination.

Each member learns what a least-squares trend leaves unexplained, and how noisy that is. Arrays
here are shaped (members, rows, ...): each member predicts its own rows.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.constraints import project
from dynaloop.models.ensemble.descent import adamw_step, minibatch, relative_error, surrogate_loss
from dynaloop.models.ensemble.network import Layers, symexp, symexp_slope, symlog
from dynaloop.models.ensemble.state import (
    EnsembleConfig,
    EnsembleParams,
    KnownFunction,
    ModelSample,
    Normaliser,
)
from dynaloop.models.ensemble.trend import reward_features, trend_features

TERMINATION_BATCH = 128
WEIGHT_DECAY = 0.03


class DynamicsModel(NamedTuple):
    """The ensemble, frozen for rollouts."""

    config: EnsembleConfig
    scales: Normaliser
    dynamics: Layers
    termination: Layers

    @classmethod
    def of(cls, config: EnsembleConfig, scales: Normaliser, params: EnsembleParams) -> Self:
        dynamics = config.dynamics.layers(params.dynamics.weights)
        return cls(config, scales, dynamics, config.termination.layers(params.termination.weights))

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array]:
        """The next state, and the member's raw output that `outcome` and `disagreement` need."""
        scales = self.scales
        mean, log_noise = _members(self.config, self.dynamics, state, action)
        residual = symexp(mean[..., :-1], jnp)
        scatter = jnp.exp(log_noise[..., :-1]) * symexp_slope(residual, jnp)
        residual = residual + jax.lax.stop_gradient(scatter) * noise
        trend = trend_features(state, action, jnp) @ scales.state_trend
        next_state = state + trend + residual * scales.residual_spread[:-1]
        next_state = project(next_state, *scales.constraints, jnp)
        return jnp.clip(next_state, scales.low - 1e-3, scales.high + 1e-3), mean

    def outcome(
        self, state: Array, action: Array, next_state: Array, mean: Array
    ) -> tuple[Array, Array]:
        """The expected reward, and the chance that the episode ends."""
        config, scales = self.config, self.scales
        logit, final = _termination(config, self.termination, state, action, next_state)
        ends = jax.nn.sigmoid(logit - scales.termination_offset)
        if config.known_termination is not None:
            ends = self._known(config.known_termination, state, action, next_state)
        if config.known_reward is not None:
            reward = self._known(config.known_reward, state, action, next_state)
            return (reward - scales.reward_centre) / scales.reward_spread, ends
        reward = reward_features(state, action, next_state, jnp) @ scales.reward_trend
        reward += symexp(mean[..., -1], jnp) * scales.residual_spread[-1]
        reward = jnp.clip(reward, scales.reward_low, scales.reward_high)
        final = scales.final_reward_centre + scales.final_reward_spread * jnp.clip(final, -4, 4)
        return reward + ends * (final - reward), ends

    def disagreement(self, state: Array, action: Array, mean: Array) -> Array:
        """How far a second member disagrees with the one that predicted `mean`."""
        state, action = jnp.roll(state, 1, axis=0), jnp.roll(action, 1, axis=0)
        second = jnp.roll(_members(self.config, self.dynamics, state, action)[0], -1, axis=0)
        return jnp.sqrt(jnp.mean((second - mean) ** 2, axis=-1) + 1e-8)

    def _known(
        self, function: KnownFunction, state: Array, action: Array, next_state: Array
    ) -> Array:
        """Call a user's function of one transition, in the user's units, on every row."""
        scales = self.scales
        return jax.vmap(jax.vmap(function))(
            scales.centre + scales.spread * state,
            scales.action_centre + scales.action_spread * action,
            scales.centre + scales.spread * next_state,
        )


def _members(
    config: EnsembleConfig, layers: Layers, state: Array, action: Array
) -> tuple[Array, Array]:
    inputs = jnp.concatenate([symlog(state, jnp), action], axis=-1)
    mean, log_noise = jnp.split(config.dynamics.apply(layers, inputs, jnp), 2, axis=-1)
    return mean, 4 * jnp.tanh(log_noise / 4 + 0.5) - 3.0


def _termination(
    config: EnsembleConfig, layers: Layers, state: Array, action: Array, next_state: Array
) -> tuple[Array, Array]:
    # Most episodes end because of where they arrive, so the other inputs start out faint.
    inputs = jnp.concatenate([0.1 * state, 0.1 * action, next_state], axis=-1)
    output = config.termination.apply(layers, symlog(inputs, jnp), jnp)
    return output[..., 0], output[..., 1]


def learn_model(
    config: EnsembleConfig,
    params: EnsembleParams,
    sample: ModelSample,
    scales: Normaliser,
    peak_rate: Array,
    updates: Array,
) -> tuple[EnsembleParams, Array]:
    """Model learning: fit the ensemble to real steps. Also gives its error on held-out ones."""
    shape = (config.members, 128 if config.large else 64)
    member = jnp.arange(config.members)[:, None]

    def dynamics_loss(weights: Array, update: Array) -> tuple[Array, Array]:
        steps, residuals, held_out_from = minibatch(sample[:3], update, *shape)
        mean, log_noise = _members(config, config.dynamics.layers(weights), *steps[:2])
        # The reward of a final step is the termination network's business.
        counts = 1 - steps.terminated[..., None] * (jnp.arange(config.states + 1) == config.states)
        error = relative_error(mean, residuals) * counts
        standardised = error * jnp.exp(-log_noise)
        # A member learns its noise from steps it never fits, so overfitting cannot hide it.
        held_out = (held_out_from == member)[..., None]
        noise_loss = surrogate_loss(log_noise, 0.5 * (1 - standardised**2))
        loss = jnp.where(held_out, noise_loss, surrogate_loss(mean, standardised))
        return loss.mean(), jnp.mean(jnp.abs(error) * held_out) * config.members

    def termination_loss(weights: Array, update: Array) -> Array:
        steps = minibatch(sample.terminations, update, TERMINATION_BATCH)
        layers = config.termination.layers(weights)
        logit, final = _termination(config, layers, steps.state, steps.action, steps.next_state)
        target = (steps.reward - scales.final_reward_centre) / scales.final_reward_spread
        loss = surrogate_loss(logit, jax.nn.sigmoid(logit) - steps.terminated)
        return jnp.mean(loss + steps.terminated * surrogate_loss(final, final - target))

    def improve(update: Array, carry: tuple[EnsembleParams, Array]) -> tuple[EnsembleParams, Array]:
        params, mean_error = carry
        rate = peak_rate * jnp.minimum(1.0, 2.1 - 2 * update / updates)
        gradient, error = jax.grad(dynamics_loss, has_aux=True)(params.dynamics.weights, update)
        dynamics = adamw_step(params.dynamics, gradient, rate, decay=WEIGHT_DECAY)
        gradient = jax.grad(termination_loss)(params.termination.weights, update)
        termination = adamw_step(params.termination, gradient, 2 * rate, decay=WEIGHT_DECAY)
        return EnsembleParams(dynamics, termination), mean_error + error / updates

    return jax.lax.fori_loop(0, updates, improve, (params, jnp.zeros(())))
