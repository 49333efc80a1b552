"""Planning: improve the actor and the critic on short imagined rollouts.

The actor follows the gradient of a lambda-return (stochastic value gradients), in which the critic
covers what lies beyond the rollout. On a large task, where contacts make the model's gradient
rough, the critic's own gradient for each action is blended in. On a small task it is mostly error.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.descent import adamw_step, minibatch, relative_error, surrogate_loss
from dynaloop.models.ensemble.dynamics import DynamicsModel
from dynaloop.models.ensemble.network import Layers, symexp, symexp_slope
from dynaloop.planning.actor_critic.direct_rl import real_targets, step_value
from dynaloop.planning.actor_critic.policy import best_action, critic_output, preference
from dynaloop.planning.actor_critic.search_control import next_starts
from dynaloop.planning.actor_critic.state import (
    ActorCritic,
    Hyperparameters,
    PlanningSample,
    StaticConfig,
)

REAL_BATCH = 64
ACTOR_MOMENTUM = 0.7
AVERAGE_RATE = 0.05  # of the actor that is put to use
TARGET_RATE = 0.2  # of the critic that gives the targets
GRADIENT_LIMIT = 2.0  # a step's gradient counts for little more beyond this many usual lengths
ENTROPY = 0.1
SATURATION_COST = 0.02

Carry = tuple[ActorCritic, Array, Array]  # with the next starts, and the mean error so far


class Rollout(NamedTuple):
    """Imagined steps, shaped (horizon, members, rollouts). The last step has no target."""

    state: Array
    action: Array
    value: Array
    target: Array
    ends: Array


def _noisy_action(config: StaticConfig, preferred: Array, noise: Array) -> Array:
    """A sampled action, through which gradients pass as if it were the mean one."""
    if config.discrete:
        mean = jax.nn.softmax(preferred)
        action = best_action(config, mean + 4 * noise, jnp)
    else:
        mean = jnp.tanh(preferred)
        action = jnp.clip(mean + noise, -1, 1)
    return mean + stop_gradient(action - mean)


def _intrinsic_reward(model: DynamicsModel, usual: Array, state: Array, *step: Array) -> Array:
    """What the members disagree on, and what lies far out, where they may agree and be wrong."""
    disagreement = jax.vmap(model.disagreement)(state, *step) / usual
    if model.config.large:  # there, far out mostly means toppled
        return jnp.log1p(disagreement)
    return jnp.log1p(disagreement + 2 * jnp.mean(state**2, axis=-1))


def _lambda_returns(
    rewards: Array, ends: Array, values: Array, hyper: Hyperparameters
) -> tuple[Array, Array]:
    """The first step's objective, and each step's target for the critic."""

    def back(later: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, ends, value = inputs
        target = reward + hyper.gamma * (1 - ends) * later
        return value + hyper.trace_decay * (target - value), target

    return jax.lax.scan(back, values[-1], (rewards, ends, values[:-1]), reverse=True)


def _actor_loss(weights: Array, config: StaticConfig, state: Array, gradient: Array) -> Array:
    """A surrogate loss, which moves the action in each state along its action gradient."""
    preferred = preference(config, config.actor.layers(weights), state, jnp)
    if config.discrete:
        log_chance = jax.nn.log_softmax(preferred)
        gain = jnp.exp(log_chance) * (gradient - ENTROPY * log_chance)
    else:
        gain = jnp.tanh(preferred) * gradient
    # A saturated output has no gradient left with which to change its mind.
    return jnp.mean(SATURATION_COST * jax.nn.relu(jnp.abs(preferred) - 1.5) ** 2 - gain)


def _rescaled(gradient: Array, config: StaticConfig, value: Array, hyper: Hyperparameters) -> Array:
    # The objective is the first step's return. Undoing its decay makes every step count alike.
    decay = (hyper.gamma * hyper.trace_decay) ** np.arange(config.horizon)[:, None, None]
    # Each gradient counts on the scale of its own value, and is limited in length, so neither
    # a huge cost far away nor a chaotic contact decides the update.
    gradient = gradient / (decay * symexp_slope(value, jnp) + 1e-20)[..., None]
    if config.discrete:
        gradient = gradient - gradient.mean(-1, keepdims=True)
    length = jnp.sqrt(jnp.sum(gradient**2, axis=-1, keepdims=True))
    gradient = gradient / (length + GRADIENT_LIMIT * length.mean() + 1e-12)
    if not config.large:  # the later a step, the more its gradient rests on the critic
        gradient = gradient * np.linspace(1, 0, config.horizon)[:, None, None, None]
    return gradient / (jnp.abs(gradient).mean() + 1e-12)


def _critic_loss(weights: Array, config: StaticConfig, *rows: Array) -> tuple[Array, Array]:
    state, action, target, share = rows
    output = critic_output(config, config.critic.layers(weights), state, action, jnp)
    error = relative_error(output, target)
    return jnp.sum(share * surrogate_loss(output, error)), jnp.sum(share * jnp.abs(error))


def plan(
    config: StaticConfig,
    model: DynamicsModel,
    actor_critic: ActorCritic,
    sample: PlanningSample,
    hyper: Hyperparameters,
    updates: Array,
) -> tuple[ActorCritic, Array]:
    """Run `updates` steps of planning and direct RL. Also gives the critic's mean error."""
    shape = (config.members, config.rollouts)
    state, action = minibatch(sample.steps[:2], 0, config.members, 128)
    usual_disagreement = model.disagreement(state, action, model.step(state, action, 0.0)[1]).mean()

    def imagine(
        perturbation: Array, actor: Layers, critic: Layers, starts: Array, noise: Array
    ) -> tuple[Array, Rollout]:
        """Roll the actor out. The gradient by `perturbation` is the action gradient."""

        def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
            perturbation, noise = inputs
            action_noise, model_noise = jnp.split(noise, [config.actions], axis=-1)
            preferred = preference(config, actor, state, jnp)
            action = _noisy_action(config, preferred, hyper.planning_noise * action_noise)
            action += perturbation
            next_state, mean = model.step(state, action, model_noise)
            return next_state, (state, action, next_state, mean)

        _, steps = jax.lax.scan(step, starts, (perturbation, noise))
        judged = steps[1] if config.large else steps[1] - perturbation
        value = symexp(critic_output(config, critic, steps[0], judged, jnp), jnp)
        state, action, next_state, mean = (part[:-1] for part in steps)
        reward, ends = jax.vmap(model.outcome)(state, action, next_state, mean)
        bonus = jax.lax.cond(
            hyper.curiosity > 0,
            lambda *step: hyper.curiosity * _intrinsic_reward(model, usual_disagreement, *step),
            lambda *step: jnp.zeros(reward.shape),
            *stop_gradient((state, action, mean)),
        )
        gain = step_value(reward, next_state, ends, model.scales, hyper) + (1 - hyper.gamma) * bonus
        objective, target = _lambda_returns(gain, ends, value, hyper)
        return objective.sum(), Rollout(steps[0], steps[1], value, target, ends)

    def improve(update: Array, carry: Carry) -> Carry:
        (old_actor, old_critic, average_actor, target_critic), starts, mean_error = carry
        networks = config.actor.layers(old_actor.weights), config.critic.layers(target_critic)
        zero = jnp.zeros((config.horizon, *shape, config.actions))
        noise = minibatch(sample.normal, update, *zero.shape[:-1], config.actions + config.states)
        action_gradient, rollout = jax.grad(imagine, has_aux=True)(zero, *networks, starts, noise)
        states, actions, values, targets, ends = rollout
        action_gradient = _rescaled(action_gradient, config, values, hyper)
        gradient = jax.grad(_actor_loss)(old_actor.weights, config, states, action_gradient)
        actor = adamw_step(old_actor, gradient, hyper.actor_rate, ACTOR_MOMENTUM)

        alive = jnp.cumprod(jnp.concatenate([jnp.ones((1, *shape)), 1 - ends]), axis=0)
        imagined_rows = states[:-1], actions[:-1], targets, alive[:-1] / alive.size
        real = minibatch(sample.steps, update, REAL_BATCH)
        real_rows = (
            real.state,
            real.action,
            real_targets(config, *networks, real, model.scales, hyper),
            jnp.full(REAL_BATCH, hyper.real_share / REAL_BATCH),
        )
        rows = [
            jnp.concatenate([imagined.reshape(-1, *real.shape[1:]), real])
            for imagined, real in zip(imagined_rows, real_rows, strict=True)
        ]
        gradient, error = jax.grad(_critic_loss, has_aux=True)(old_critic.weights, config, *rows)
        critic = adamw_step(old_critic, gradient, hyper.critic_rate)

        average_actor += AVERAGE_RATE * (actor.weights - average_actor)
        target_critic += TARGET_RATE * (critic.weights - target_critic)
        fresh = minibatch(sample.starts, update + 1, *shape)
        uniform = minibatch(sample.uniform, update, *shape)
        starts = next_starts(states[-1], alive[-1], fresh, uniform)
        improved = ActorCritic(actor, critic, average_actor, target_critic)
        return improved, starts, mean_error + error / updates

    first = (actor_critic, minibatch(sample.starts, 0, *shape), jnp.zeros(()))
    actor_critic, _, error = jax.lax.fori_loop(0, updates, improve, first)
    return actor_critic, error
