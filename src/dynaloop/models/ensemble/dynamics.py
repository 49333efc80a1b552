"""The model: an ensemble that predicts the next state, and one network for the objective.

Each learns what a least-squares trend leaves unexplained. Predicting takes NumPy or JAX arrays.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.descent import relative_error, surrogate_loss
from dynaloop.models.ensemble.network import Layers, symexp, symexp_slope, symlog
from dynaloop.models.ensemble.state import EnsembleConfig, KnownFunction, Normaliser, Steps
from dynaloop.models.ensemble.trend import reward_features, state_features, trend
from dynaloop.models.rollout import namespace

WORLD_NOISE = 1.0  # the weight of the noise in planning


class DynamicsModel(NamedTuple):
    """One member, or several, whose arrays are then shaped (members, rows, ...)."""

    config: EnsembleConfig
    scales: Normaliser
    dynamics: Layers
    objective: Layers
    masks: Layers | None

    @classmethod
    def of(
        cls,
        config: EnsembleConfig,
        scales: Normaliser,
        weights: Sequence[Array],
        member: Array = slice(None),
    ) -> Self:
        dynamics, objective, masks = weights
        layers = config.dynamics.layers(dynamics[member]), config.objective.layers(objective)
        return cls(config, scales, *layers, None if masks is None else config.masks.layers(masks))

    def present(self, state: Array) -> Array:
        return state[..., : self.config.encoding.present_size]

    def residual(self, state: Array, action: Array) -> tuple[Array, Array]:
        """The mean of what the trend leaves, before `symexp`, and the log of its deviation."""
        xp = namespace(state)
        inputs = xp.concatenate([symlog(state), action], axis=-1)
        mean, log_noise = xp.split(self.config.dynamics.apply(self.dynamics, inputs), 2, axis=-1)
        return mean, 4 * xp.tanh(log_noise / 4 + 0.5) - 3.0

    def _next_state(self, state: Array, action: Array, residual: Array) -> Array:
        scales = self.scales
        change = trend(state_features, scales.state_trend, state, action)
        present = self.present(state) + change + residual * scales.residual_spread
        present = namespace(state).clip(present, scales.low - 1e-3, scales.high + 1e-3)
        return self.config.encoding.following(state, action, present, scales.change_spread)

    def step(self, state: Array, action: Array, noise: Array) -> Array:
        """The next state. `noise` is standard normal, or 0 for the expected one."""
        mean, log_noise = self.residual(state, action)
        return self._next_state(state, action, symexp(mean) + _scatter(mean, log_noise) * noise)

    def planned_step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array]:
        """`step` with the world's own noise alone. Also gives the `residual`'s mean.

        A scatter that is a small share of the usual change is mostly the model's error.
        """
        mean, log_noise = self.residual(state, action)
        scatter = jax.lax.stop_gradient(_scatter(mean, log_noise))
        usual = scatter.mean(axis=-2, keepdims=True) * self.scales.residual_spread
        noise *= WORLD_NOISE * scatter * jnp.minimum(usual / self.scales.change_spread, 1)
        return self._next_state(state, action, symexp(mean) + noise), mean

    def _objective_outputs(self, state: Array, action: Array, next_state: Array) -> list[Array]:
        # Most rewards and terminations depend on where a step arrives, so the rest starts faint.
        xp = namespace(state)
        change = symlog(self.present(next_state - state) / self.scales.change_spread)
        inputs = [symlog(next_state), 0.3 * action, 0.3 * change]
        output = self.config.objective.apply(self.objective, xp.concatenate(inputs, axis=-1))
        return [output[..., index] for index in range(3)]

    def outcome(self, *step: Array) -> tuple[Array, Array]:
        """The expected reward of (state, action, next state), and the chance that it terminates."""
        config, scales, xp = self.config, self.scales, namespace(step[0])
        residual, logit, final = self._objective_outputs(*step)
        ends = 0.5 + 0.5 * xp.tanh(0.5 * (logit - scales.termination_offset))
        if config.known_termination is not None:
            ends = self._known(config.known_termination, *step)
        if config.known_reward is not None:
            reward = self._known(config.known_reward, *step)
            return (reward - scales.reward_centre) / scales.reward_spread, ends
        reward = trend(reward_features, scales.reward_trend, *step)
        reward += symexp(residual) * scales.reward_residual_spread
        reward = xp.clip(reward, scales.reward_low, scales.reward_high)
        final = scales.final_reward_centre + scales.final_reward_spread * xp.clip(final, -4, 4)
        return reward + ends * (final - reward), ends

    def excess(self, state: Array) -> Array:
        """How far a state is beyond the user's limits, in spreads."""
        if self.scales.limits is None:
            return 0.0
        present = self.present(state)
        return abs(present - namespace(state).clip(present, *self.scales.limits)).sum(axis=-1)

    def allowed(self, state: Array) -> Array | None:
        """The action mask that is expected in a state. It always allows something."""
        if self.masks is None:
            return None
        layout, logits = self.config.layout, self.config.masks.apply(self.masks, symlog(state))

        def likely(logits: Array) -> Array:
            return (logits > 0) | (logits == logits.max(axis=-1, keepdims=True))

        return likely(logits) if layout.is_joint else layout.each_choice(likely, logits)

    def _known(
        self, function: KnownFunction, state: Array, action: Array, next_state: Array
    ) -> Array:
        """Call a user's function of one transition, in the user's units, on every row."""
        scales, flat = self.scales, self.config.encoding.flat
        before, after = (flat(scales.centre + scales.spread * each) for each in (state, next_state))
        step = before, action, after
        rows = (each.reshape(-1, each.shape[-1]).astype("float32") for each in step)
        return namespace(state).asarray(_on_rows(function, *rows)).reshape(state.shape[:-1])

    def dynamics_loss(self, steps: Steps, held_out: Array) -> tuple[Array, Array]:
        """Also gives the mean error on the `held_out` steps, from which alone noise is learned."""
        scales, held_out = self.scales, held_out[..., None]
        linear = trend(state_features, scales.state_trend, steps.state, steps.action)
        target = (self.present(steps.next_state - steps.state) - linear) / scales.residual_spread
        mean, log_noise = self.residual(steps.state, steps.action)
        error = relative_error(mean, target)
        # Errors count in units of their own scatter, so impacts cannot blur the smooth steps.
        standardised = error * jnp.exp(-log_noise)
        noise_loss = surrogate_loss(log_noise, 0.5 * (1 - standardised**2))
        loss = jnp.where(held_out, noise_loss, surrogate_loss(mean, standardised))
        return loss.mean(), jnp.mean(jnp.abs(error) * held_out) * 2 * self.config.members

    def objective_loss(self, steps: Steps) -> Array:
        scales, ended = self.scales, steps.terminated
        step = steps.state, steps.action, steps.next_state
        residual, logit, final = self._objective_outputs(*step)
        target = steps.reward - trend(reward_features, scales.reward_trend, *step)
        error = relative_error(residual, target / scales.reward_residual_spread)
        final_target = (steps.reward - scales.final_reward_centre) / scales.final_reward_spread
        return jnp.mean(
            (1 - ended) * surrogate_loss(residual, error)
            + ended * surrogate_loss(final, final - final_target)
            + surrogate_loss(logit, jax.nn.sigmoid(logit) - ended)
        )

    def mask_loss(self, state: Array, masks: Array) -> Array:
        logits = self.config.masks.apply(self.masks or [], symlog(state))
        return jnp.mean((masks >= 0) * optax.sigmoid_binary_cross_entropy(logits, masks > 0))


def _scatter(mean: Array, log_noise: Array) -> Array:
    return namespace(mean).exp(log_noise) * symexp_slope(symexp(mean))


@partial(jax.jit, static_argnums=0)
def _on_rows(function: KnownFunction, *rows: Array) -> Array:
    return jax.vmap(function)(*rows)
