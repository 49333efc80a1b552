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

from dynaloop.models.ensemble.descent import descend, pull, relative_error, window
from dynaloop.models.ensemble.dynamics import World
from dynaloop.models.ensemble.network import Array, Layers, stretch, stretch_slope
from dynaloop.models.ensemble.state import Design, Planner, Rates, Sample
from dynaloop.planning.actor_critic.direct_rl import real_targets, step_value
from dynaloop.planning.actor_critic.policy import best_action, critic_output, preference
from dynaloop.planning.actor_critic.search_control import next_starts

REAL_BATCH = 64
ACTOR_MOMENTUM = 0.7
AVERAGE_RATE = 0.05  # of the actor that is put to use
TARGET_RATE = 0.2  # of the critic that gives the targets
PUSH_LIMIT = 2.0  # a step's gradient counts for little more beyond this many usual lengths
ENTROPY = 0.1
SATURATION_COST = 0.02


class Dream(NamedTuple):
    """Imagined steps, shaped (horizon, members, rollouts). The last step has no target."""

    state: Array
    action: Array
    value: Array
    target: Array
    ends: Array


def _noisy_action(design: Design, preferred: Array, noise: Array) -> Array:
    """A sampled action, through which gradients pass as if it were the mean one."""
    if design.discrete:
        mean = jax.nn.softmax(preferred)
        action = best_action(design, mean + 4 * noise, jnp)
    else:
        mean = jnp.tanh(preferred)
        action = jnp.clip(mean + noise, -1, 1)
    return mean + stop_gradient(action - mean)


def _novelty(world: World, usual_doubt: Array, state: Array, action: Array, mean: Array) -> Array:
    """What the members disagree on, and what lies far out, where they may agree and be wrong."""
    doubt = jax.vmap(world.doubt)(state, action, mean) / usual_doubt
    if world.design.large:  # there, far out mostly means toppled
        return jnp.log1p(doubt)
    return jnp.log1p(doubt + 2 * jnp.mean(state**2, axis=-1))


def imagine(
    nudge: Array,
    world: World,
    actor: Layers,
    critic: Layers,
    starts: Array,
    noise: Array,
    rates: Rates,
    usual_doubt: Array,
) -> tuple[Array, Dream]:
    """Roll the actor out. The gradient with respect to `nudge` says how to change each action."""
    design = world.design

    def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        nudge, noise = inputs
        action_noise, model_noise = jnp.split(noise, [design.actions], axis=-1)
        preferred = preference(design, actor, state, jnp)
        action = _noisy_action(design, preferred, rates.planning_noise * action_noise) + nudge
        next_state, mean = world.step(state, action, model_noise)
        return next_state, (state, action, next_state, mean)

    _, steps = jax.lax.scan(step, starts, (nudge, noise))
    judged = steps[1] if design.large else steps[1] - nudge
    value = stretch(critic_output(design, critic, steps[0], judged, jnp), jnp)
    state, action, next_state, mean = (part[:-1] for part in steps)
    reward, ends = jax.vmap(world.outcome)(state, action, next_state, mean)
    bonus = jax.lax.cond(
        rates.curiosity > 0,
        lambda *step: rates.curiosity * _novelty(world, usual_doubt, *step),
        lambda *step: jnp.zeros(reward.shape),
        *stop_gradient((state, action, mean)),
    )
    gain = step_value(reward, next_state, ends, world.units, rates) + (1 - rates.gamma) * bonus

    def back(later: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        gain, ends, value = inputs
        target = gain + rates.gamma * (1 - ends) * later
        return value + rates.trace_decay * (target - value), target

    objective, target = jax.lax.scan(back, value[-1], (gain, ends, value[:-1]), reverse=True)
    return objective.sum(), Dream(steps[0], steps[1], value, target, ends)


def _actor_loss(weights: Array, design: Design, dream: Dream, push: Array, rates: Rates) -> Array:
    # The objective is the first step's return. Undoing its decay makes every step count alike.
    decay = (rates.gamma * rates.trace_decay) ** np.arange(design.horizon)[:, None, None]
    # Each gradient counts on the scale of its own value, and is limited in length, so neither
    # a huge cost far away nor a chaotic contact decides the update.
    push = push / (decay * stretch_slope(dream.value, jnp) + 1e-20)[..., None]
    if design.discrete:
        push = push - push.mean(-1, keepdims=True)
    length = jnp.sqrt(jnp.sum(push**2, axis=-1, keepdims=True))
    push = push / (length + PUSH_LIMIT * length.mean() + 1e-12)
    if not design.large:  # the later a step, the more its gradient rests on the critic
        push = push * np.linspace(1, 0, design.horizon)[:, None, None, None]
    push = push / (jnp.abs(push).mean() + 1e-12)
    preferred = preference(design, design.actor.layers(weights), dream.state, jnp)
    if design.discrete:
        log_chance = jax.nn.log_softmax(preferred)
        gain = jnp.exp(log_chance) * (push - ENTROPY * log_chance)
    else:
        gain = jnp.tanh(preferred) * push
    # A saturated output has no gradient left with which to change its mind.
    return jnp.mean(SATURATION_COST * jax.nn.relu(jnp.abs(preferred) - 1.5) ** 2 - gain)


def _critic_loss(weights: Array, design: Design, *rows: Array) -> tuple[Array, Array]:
    state, action, target, share = rows
    output = critic_output(design, design.critic.layers(weights), state, action, jnp)
    error = relative_error(output, target)
    return jnp.sum(share * pull(output, error)), jnp.sum(share * jnp.abs(error))


def plan(
    world: World, planner: Planner, sample: Sample, rates: Rates, updates: Array
) -> tuple[Planner, Array]:
    """Run `updates` steps of planning and direct RL. Also gives the critic's mean error."""
    design = world.design
    shape = (design.members, design.rollouts)
    state, action = (window(rows, 0, design.members, 128) for rows in sample.steps[:2])
    usual_doubt = world.doubt(state, action, world.step(state, action, 0.0)[1]).mean()

    def improve(update: Array, carry: tuple[Planner, Array, Array]) -> tuple[Planner, Array, Array]:
        planner, starts, mean_error = carry
        actor = design.actor.layers(planner.actor.weights)
        target_critic = design.critic.layers(planner.target_critic)
        nudge = jnp.zeros((design.horizon, *shape, design.actions))
        noise = window(sample.normal, update, *nudge.shape[:-1], design.actions + design.states)
        push, dream = jax.grad(imagine, has_aux=True)(
            nudge, world, actor, target_critic, starts, noise, rates, usual_doubt
        )
        gradient = jax.grad(_actor_loss)(planner.actor.weights, design, dream, push, rates)
        new_actor = descend(planner.actor, gradient, rates.actor_rate, ACTOR_MOMENTUM)

        alive = jnp.cumprod(jnp.concatenate([jnp.ones((1, *shape)), 1 - dream.ends]), axis=0)
        imagined_rows = dream.state[:-1], dream.action[:-1], dream.target, alive[:-1] / alive.size
        real = jax.tree.map(lambda rows: window(rows, update, REAL_BATCH), sample.steps)
        real_rows = (
            real.state,
            real.action,
            real_targets(design, actor, target_critic, real, world.units, rates),
            jnp.full(REAL_BATCH, rates.real_share / REAL_BATCH),
        )
        rows = [
            jnp.concatenate([imagined.reshape(-1, *real.shape[1:]), real])
            for imagined, real in zip(imagined_rows, real_rows, strict=True)
        ]
        weights = planner.critic.weights
        gradient, error = jax.grad(_critic_loss, has_aux=True)(weights, design, *rows)
        critic = descend(planner.critic, gradient, rates.critic_rate)

        planner = Planner(
            new_actor,
            critic,
            _drift(planner.average_actor, new_actor.weights, AVERAGE_RATE),
            _drift(planner.target_critic, critic.weights, TARGET_RATE),
        )
        fresh = window(sample.starts, update + 1, *shape)
        lots = window(sample.uniform, update, *shape)
        starts = next_starts(dream.state[-1], alive[-1], fresh, lots)
        return planner, starts, mean_error + error / updates

    first = (planner, window(sample.starts, 0, *shape), jnp.zeros(()))
    planner, _, error = jax.lax.fori_loop(0, updates, improve, first)
    return planner, error


def _drift(average: Array, weights: Array, rate: float) -> Array:
    return average + rate * (weights - average)
