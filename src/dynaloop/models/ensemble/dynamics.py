"""The model: an ensemble that predicts the next state, the reward and termination.

Each member learns what a least-squares trend leaves unexplained, and how noisy that is. Arrays
here are shaped (members, rows, ...): each member predicts its own rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dynaloop.models.ensemble.descent import descend, pull, relative_error, window
from dynaloop.models.ensemble.network import Array, Layers, squash, stretch, stretch_slope
from dynaloop.models.ensemble.state import Design, KnownFunction, Model, Rates, Sample, Units
from dynaloop.models.ensemble.surfaces import onto_surfaces
from dynaloop.models.ensemble.trend import reward_features, trend_features

ENDING_BATCH = 128
WEIGHT_DECAY = 0.03


class World(NamedTuple):
    """The model, frozen for imagining."""

    design: Design
    units: Units
    dynamics: Layers
    ending: Layers

    @classmethod
    def of(cls, design: Design, units: Units, model: Model) -> "World":
        dynamics = design.dynamics.layers(model.dynamics.weights)
        return cls(design, units, dynamics, design.ending.layers(model.ending.weights))

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array]:
        """The next state, and the member's raw output that `outcome` and `doubt` need."""
        units = self.units
        mean, log_noise = _members(self.design, self.dynamics, state, action)
        residual = stretch(mean[..., :-1], jnp)
        scatter = jnp.exp(log_noise[..., :-1]) * stretch_slope(residual, jnp)
        residual = residual + jax.lax.stop_gradient(scatter) * noise
        trend = trend_features(state, action, jnp) @ units.state_trend
        next_state = state + trend + residual * units.residual_spread[:-1]
        next_state = onto_surfaces(next_state, *units.surfaces, jnp)
        return jnp.clip(next_state, units.low - 1e-3, units.high + 1e-3), mean

    def outcome(
        self, state: Array, action: Array, next_state: Array, mean: Array
    ) -> tuple[Array, Array]:
        """The expected reward, and the chance that the episode ends."""
        design, units = self.design, self.units
        logit, final = _ending(design, self.ending, state, action, next_state)
        ends = jax.nn.sigmoid(logit - units.ending_offset)
        if design.known_termination is not None:
            ends = self._known(design.known_termination, state, action, next_state)
        if design.known_reward is not None:
            reward = self._known(design.known_reward, state, action, next_state)
            return (reward - units.reward_centre) / units.reward_spread, ends
        reward = reward_features(state, action, next_state, jnp) @ units.reward_trend
        reward += stretch(mean[..., -1], jnp) * units.residual_spread[-1]
        reward = jnp.clip(reward, units.reward_low, units.reward_high)
        final = units.final_reward_centre + units.final_reward_spread * jnp.clip(final, -4, 4)
        return reward + ends * (final - reward), ends

    def doubt(self, state: Array, action: Array, mean: Array) -> Array:
        """How far a second member disagrees with the one that predicted `mean`."""
        state, action = jnp.roll(state, 1, axis=0), jnp.roll(action, 1, axis=0)
        second = jnp.roll(_members(self.design, self.dynamics, state, action)[0], -1, axis=0)
        return jnp.sqrt(jnp.mean((second - mean) ** 2, axis=-1) + 1e-8)

    def _known(
        self, function: KnownFunction, state: Array, action: Array, next_state: Array
    ) -> Array:
        """Call a user's function of one transition, in the user's units, on every row."""
        units = self.units
        return jax.vmap(jax.vmap(function))(
            units.centre + units.spread * state,
            units.action_centre + units.action_spread * action,
            units.centre + units.spread * next_state,
        )


def _members(design: Design, layers: Layers, state: Array, action: Array) -> tuple[Array, Array]:
    inputs = jnp.concatenate([squash(state, jnp), action], axis=-1)
    mean, log_noise = jnp.split(design.dynamics.apply(layers, inputs, jnp), 2, axis=-1)
    return mean, 4 * jnp.tanh(log_noise / 4 + 0.5) - 3.0


def _ending(
    design: Design, layers: Layers, state: Array, action: Array, next_state: Array
) -> tuple[Array, Array]:
    # Most episodes end because of where they arrive, so the other inputs start out faint.
    inputs = jnp.concatenate([0.1 * state, 0.1 * action, next_state], axis=-1)
    output = design.ending.apply(layers, squash(inputs, jnp), jnp)
    return output[..., 0], output[..., 1]


def learn_model(
    design: Design, model: Model, sample: Sample, units: Units, rates: Rates, updates: Array
) -> tuple[Model, Array]:
    """Model learning: fit the ensemble to real steps. Also gives its error on held-out ones."""
    shape = (design.members, design.model_batch)
    member = jnp.arange(design.members)[:, None]

    def dynamics_loss(weights: Array, update: Array) -> tuple[Array, Array]:
        state, action, ended, residuals, held_out_from = (
            window(rows, update, *shape)
            for rows in (
                sample.steps.state,
                sample.steps.action,
                sample.steps.ended,
                sample.residuals,
                sample.held_out_from,
            )
        )
        mean, log_noise = _members(design, design.dynamics.layers(weights), state, action)
        # The reward of a final step is the ending network's business.
        counts = 1 - ended[..., None] * (jnp.arange(design.states + 1) == design.states)
        error = relative_error(mean, residuals) * counts
        surprise = error * jnp.exp(-log_noise)
        # A member learns its noise from steps it never fits, so overfitting cannot hide it.
        held_out = (held_out_from == member)[..., None]
        loss = jnp.where(held_out, pull(log_noise, 0.5 * (1 - surprise**2)), pull(mean, surprise))
        return loss.mean(), jnp.mean(jnp.abs(error) * held_out) * design.members

    def ending_loss(weights: Array, update: Array) -> Array:
        steps = jax.tree.map(lambda rows: window(rows, update, ENDING_BATCH), sample.endings)
        layers = design.ending.layers(weights)
        logit, final = _ending(design, layers, steps.state, steps.action, steps.next_state)
        target = (steps.reward - units.final_reward_centre) / units.final_reward_spread
        loss = pull(logit, jax.nn.sigmoid(logit) - steps.ended)
        return jnp.mean(loss + steps.ended * pull(final, final - target))

    def improve(update: Array, carry: tuple[Model, Array]) -> tuple[Model, Array]:
        model, mean_error = carry
        rate = rates.model_rate * jnp.minimum(1.0, 2.1 - 2 * update / updates)
        gradient, error = jax.grad(dynamics_loss, has_aux=True)(model.dynamics.weights, update)
        dynamics = descend(model.dynamics, gradient, rate, decay=WEIGHT_DECAY)
        gradient = jax.grad(ending_loss)(model.ending.weights, update)
        ending = descend(model.ending, gradient, 2 * rate, decay=WEIGHT_DECAY)
        return Model(dynamics, ending), mean_error + error / updates

    return jax.lax.fori_loop(0, updates, improve, (model, jnp.zeros(())))
