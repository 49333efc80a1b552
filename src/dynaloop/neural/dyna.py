"""Neural Dyna: one learning round, in JAX. docs/neural.md has the equations.

A round learns the model from real steps. It then improves an actor and its critic, on short
rollouts imagined in that model (planning) and on the real steps themselves (direct RL).
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.descent import adamw_step, minibatch, surrogate_loss
from dynaloop.models.ensemble.dynamics import DynamicsModel
from dynaloop.models.ensemble.network import Layers, symexp, symexp_slope, symlog
from dynaloop.models.ensemble.state import EnsembleParams, ModelSample, Normaliser, Steps
from dynaloop.neural.acceptance import imagined_returns
from dynaloop.planning.actor_critic import (
    LIMIT_COST,
    VALUE_KNEE,
    ActorCritic,
    PolicyParams,
    StaticConfig,
)

MODEL_BATCH, OBJECTIVE_BATCH, ROLLOUTS, REAL_BATCH = 96, 256, 64, 128
CRITIC_DECAY = 0.05
ACTOR_MOMENTUM = 0.7
AVERAGE_RATE = 0.03  # of the actor that is put to use
TARGET_RATE = 0.1  # of the critic that gives the targets
DISTRUST = 10.0  # how fast trust in the model falls with its held-out error
CONTINUED_SHARE = 0.9  # of rollouts that the next ones carry on from, under full trust
REAL_BOOST = 4.5  # how much more real steps weigh for the critic, with no trust
CRITIC_GRADIENT = 0.6  # the critic's own action gradient beside the model's, with no trust
GRADIENT_LIMIT = 3.0  # a step's gradient counts for little more beyond this many usual lengths
CRITIC_ERROR_LIMIT = 2.0
LATE_DISCOUNT = 1.0  # how much less the end of a rollout teaches the actor than its start
ENTROPY = 0.1  # of discrete actions
ANNEALING = 0.5  # of the step sizes, by the end of a round
SATURATION_COST, UNSATURATED = 0.02, 1.0


class Hyperparameters(NamedTuple):
    """Settings that can change without compiling again."""

    gamma: Array
    trace_decay: Array
    model_rate: Array
    model_decay: Array
    actor_rate: Array
    critic_rate: Array
    planning_noise: Array
    real_share: Array
    curiosity: Array  # the weight of ensemble disagreement, in spreads of the reward
    reward_weight: Array  # 0 while curiosity acts alone, and otherwise 1
    anchor: Array  # how firmly the actor keeps to the actions that it was shown


class Batch(NamedTuple):
    """What one seed brings to a round. Steps and states are normalised, and in random order."""

    params: EnsembleParams
    actor_critic: ActorCritic
    incumbent: PolicyParams
    scales: Normaliser
    hyper: Hyperparameters
    episode_length: Array
    real: ModelSample
    rollout_starts: Array
    episode_starts: Array
    normal: Array
    uniform: Array


class RoundResult(NamedTuple):
    params: EnsembleParams
    actor_critic: ActorCritic
    returns: Array  # imagined, of the new policy and then of the incumbent
    limit_costs: Array  # in those episodes
    model_error: Array
    critic_error: Array


def learning_round(
    config: StaticConfig, batch: Batch, model_updates: Array, updates: Array, longest: Array
) -> RoundResult:
    """Model learning, then planning and direct RL, then the policy acceptance test."""
    params, model_error = learn_model(config, batch, model_updates)
    trust = trust_in(model_error)
    actor_critic, critic_error = plan(config, batch._replace(params=params), trust, updates)
    scales = batch.scales
    model = DynamicsModel.of(config, scales, params.weights)
    challenger = PolicyParams(actor_critic.average_actor, scales.centre, scales.spread)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), challenger, batch.incumbent)
    episodes = batch.episode_starts, batch.normal, batch.episode_length, longest
    returns, costs = imagined_returns(config, model, both, *episodes)
    return RoundResult(params, actor_critic, returns, costs, model_error, critic_error)


def trust_in(model_error: Array) -> Array:
    """1 for an exact model, and near 0 for one of contacts or of a noisy world."""
    return math.e ** (-DISTRUST * model_error)


def learn_model(config: StaticConfig, batch: Batch, updates: Array) -> tuple[EnsembleParams, Array]:
    """Model learning. Also gives the mean error on held-out steps."""
    real = batch.real

    def loss(weights: list[Array], update: Array) -> tuple[Array, Array]:
        model = DynamicsModel.of(config, batch.scales, weights)
        moves = real.modelled or real.steps, real.held_out_from
        steps, held_out_from = minibatch(moves, update, config.members, MODEL_BATCH)
        held_out = held_out_from == jnp.arange(config.members)[:, None]
        total, error = model.dynamics_loss(steps, held_out)
        total += model.objective_loss(minibatch(real.outcomes, update, OBJECTIVE_BATCH))
        if real.masks is not None:
            total += model.mask_loss(*minibatch((real.steps.state, real.masks), update, REAL_BATCH))
        return total, error

    def improve(update: Array, carry: tuple[EnsembleParams, Array]) -> tuple[EnsembleParams, Array]:
        params, mean_error = carry
        rate = batch.hyper.model_rate * jnp.minimum(1.0, 2.1 - 2 * update / updates)
        gradients, error = jax.grad(loss, has_aux=True)(params.weights, update)
        improved: Any = (
            each and adamw_step(each, gradient, pace * rate, decay=batch.hyper.model_decay)
            for each, gradient, pace in zip(params, gradients, (1, 1.5, 1.5), strict=True)
        )
        return EnsembleParams(*improved), mean_error + error / updates

    return jax.lax.fori_loop(0, updates, improve, (batch.params, jnp.zeros(())))


class Rollout(NamedTuple):
    """Imagined steps, shaped (horizon, rollouts), and the states that they end in."""

    state: Array
    action: Array
    value: Array
    target: Array
    ends: Array
    reached: Array


def plan(
    config: StaticConfig, batch: Batch, trust: Array, updates: Array
) -> tuple[ActorCritic, Array]:
    """Planning and direct RL. Also gives the critic's mean error."""
    hyper, scales, layout = batch.hyper, batch.scales, config.layout

    def member(number: Array) -> DynamicsModel:
        return DynamicsModel.of(config, scales, batch.params.weights, number % config.members)

    spread = hyper.planning_noise * jnp.where(layout.is_choice, 0.5, 1)
    shared = member(0)  # for the objective and the masks

    def act(actor: Layers, state: Array, noise: Array) -> Array:
        """A noisy action, through which gradients pass as if it were the mean one."""
        # Through a rough model, the gradient of the actor's later reactions is mostly error.
        seen = stop_gradient(state) + trust * (state - stop_gradient(state))
        mean = config.mean_action(actor, seen, allowed := shared.allowed(stop_gradient(state)))
        action = layout.sample(stop_gradient(mean), spread * noise, allowed)
        return mean + stop_gradient(action - mean)

    def q(critic: Layers, state: Array, action: Array) -> Array:
        return symexp(config.critic_output(critic, state, action), VALUE_KNEE)

    def worth(reward: Array, ends: Array, next_state: Array) -> Array:
        """Rewards are centred, so terminating gives back the centre for the steps it cuts off."""
        forgone = hyper.gamma / (1 - hyper.gamma) * scales.reward_centre / scales.reward_spread
        gain = hyper.reward_weight * (reward - ends * forgone)
        return (gain - LIMIT_COST * shared.excess(next_state)) / scales.value_spread

    def surprise(other: Array, state: Array, action: Array, mean: Array) -> Array:
        """How far a second member disagrees with the one that predicted `mean`. 0 is usual."""
        gap = member(other).residual(state, action)[0] - mean
        disagreement = jnp.sqrt(jnp.mean(gap**2, axis=-1) + 1e-10)
        return jnp.log(0.5 + 0.5 * disagreement / disagreement.mean())

    def imagine(
        perturbation: Array, actor: Layers, critic: Layers, starts: Array, update: Array
    ) -> tuple[Array, Rollout]:
        """The rollouts' λ-return. Its gradient by `perturbation` is the action gradient."""
        model, size = member(update), config.actions + config.encoding.present_size
        noise = minibatch(batch.normal, update, config.horizon + 1, ROLLOUTS, size)
        action_noise, model_noise = jnp.split(noise, [config.actions], axis=-1)

        def step(state: Array, inputs: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
            action = act(actor, state, inputs[0]) + inputs[1]
            next_state, mean = model.planned_step(state, action, inputs[2])
            return next_state, (state, action, next_state, mean)

        inputs = action_noise[:-1], perturbation, model_noise[:-1]
        reached, (state, action, next_state, mean) = jax.lax.scan(step, starts, inputs)
        reward, ends = model.outcome(state, action, next_state)
        steps, curious = (update + 1, *stop_gradient((state, action, mean))), hyper.curiosity > 0
        bonus = jax.lax.cond(curious, surprise, lambda *_: jnp.zeros(ends.shape), *steps)
        gain = worth(reward, ends, next_state) + hyper.curiosity * bonus / scales.value_spread

        last_action = act(actor, reached, action_noise[-1])
        # The return takes only 1 - λ of each value, and this makes that up to the critic's share.
        own = CRITIC_GRADIENT * (1 - trust) ** 2 * hyper.trace_decay / (1.001 - hyper.trace_decay)
        own *= ~layout.is_choice  # whose values the critic tells apart too noisily
        judged = jnp.concatenate([action + (own - 1) * perturbation, last_action[None]])
        value = q(critic, jnp.concatenate([state, reached[None]]), judged)

        def back(later: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
            gain, ends, value = inputs
            target = gain + hyper.gamma * (1 - ends) * later
            return value + hyper.trace_decay * (target - value), target

        first, target = jax.lax.scan(back, value[-1], (gain, ends, value[:-1]), reverse=True)
        return first.sum(), Rollout(state, action, value[:-1], target, ends, reached)

    def actor_loss(weights: Array, rollout: Rollout, gradient: Array) -> Array:
        """A surrogate loss, which moves the action in each state along its action gradient."""
        # Undoing the trace makes every step count alike, each on the scale of its own value.
        time = jnp.arange(config.horizon)[:, None]
        gradient /= (hyper.trace_decay**time * symexp_slope(rollout.value, VALUE_KNEE))[..., None]
        gradient = layout.centred(gradient)
        # A limit on its length keeps one chaotic contact from deciding the update.
        length = jnp.linalg.norm(gradient, axis=-1, keepdims=True)
        gradient /= length + GRADIENT_LIMIT * length.mean() + 1e-12
        # The later a step, the more its gradient rests on the last value alone.
        gradient *= (1 - LATE_DISCOUNT * time / config.horizon)[..., None]
        gradient /= jnp.abs(gradient).mean() + 1e-12
        preferred = config.preference(config.actor.layers(weights), rollout.state)
        mean = layout.mean(layout.restricted(preferred, shared.allowed(rollout.state)))
        if layout.choices:
            gradient -= ENTROPY * layout.is_choice * jnp.log(jnp.abs(stop_gradient(mean)) + 1e-9)
        # A saturated output has no gradient left with which to change its mind.
        saturation = SATURATION_COST * jax.nn.relu(jnp.abs(preferred) - UNSATURATED) ** 2
        return jnp.mean(saturation - mean * gradient)

    def imitation_loss(weights: Array, shown: Steps) -> Array:
        preferred = config.preference(config.actor.layers(weights), shown.state)
        mean = layout.mean(layout.restricted(preferred, shared.allowed(shown.state)))
        return hyper.anchor * surrogate_loss(preferred, mean - shown.action).mean()

    def critic_loss(weights: Array, *rows: Array) -> tuple[Array, Array]:
        state, action, target, share = rows
        output = config.critic_output(config.critic.layers(weights), state, action)
        error = output - symlog(target, VALUE_KNEE)
        loss = surrogate_loss(output, error, CRITIC_ERROR_LIMIT)
        return jnp.sum(share * loss), jnp.sum(share * jnp.abs(error))

    def improve(update: Array, carry: tuple[ActorCritic, Array, Array]) -> tuple[Array, ...]:
        (actor, critic, average_actor, target_critic), starts, mean_error = carry
        networks = config.actor.layers(actor.weights), config.critic.layers(target_critic)
        slowing = 1 - ANNEALING * update / updates

        # Planning: the actor follows the gradient of an imagined return.
        zero = jnp.zeros((config.horizon, ROLLOUTS, config.actions))
        action_gradient, rollout = jax.grad(imagine, has_aux=True)(zero, *networks, starts, update)
        gradient = jax.grad(actor_loss)(actor.weights, rollout, action_gradient)
        if batch.real.shown is not None:
            shown = minibatch(batch.real.shown, update, REAL_BATCH)
            gradient += jax.grad(imitation_loss)(actor.weights, shown)
        actor = adamw_step(actor, gradient, slowing * hyper.actor_rate, ACTOR_MOMENTUM)

        # Direct RL: the critic learns one-step targets of real steps, beside the imagined returns.
        # They count for more, the less the model is trusted.
        real = minibatch(batch.real.steps, update, REAL_BATCH)
        if config.known_reward is not None:  # one objective, for real and imagined steps alike
            real = real._replace(reward=shared.outcome(real.state, real.action, real.next_state)[0])
        noise = minibatch(batch.normal, update + 1, REAL_BATCH, config.actions)
        future = q(networks[1], real.next_state, act(networks[0], real.next_state, noise))
        target = worth(real.reward, real.terminated, real.next_state)
        target += hyper.gamma * (1 - real.terminated) * future
        share = hyper.real_share * (1 + REAL_BOOST * (1 - trust) ** 2) / REAL_BATCH
        real_rows = real.state, real.action, target, jnp.full(REAL_BATCH, share)
        alive = jnp.cumprod(jnp.concatenate([jnp.ones((1, ROLLOUTS)), 1 - rollout.ends]), axis=0)
        share = alive[:-1] / rollout.ends.size
        imagined_rows = rollout.state, rollout.action, rollout.target, share
        rows = (
            jnp.concatenate([imagined.reshape(-1, *real.shape[1:]), real])
            for imagined, real in zip(imagined_rows, real_rows, strict=True)
        )
        gradient, error = jax.grad(critic_loss, has_aux=True)(critic.weights, *rows)
        critic = adamw_step(critic, gradient, slowing * hyper.critic_rate, decay=CRITIC_DECAY)

        # Search control: some rollouts go on, to states not yet visited.
        chance = CONTINUED_SHARE * trust * alive[-1]
        goes_on = minibatch(batch.uniform, update, ROLLOUTS) < chance
        fresh = minibatch(batch.rollout_starts, update + 1, ROLLOUTS)
        starts = jnp.where(goes_on[:, None], rollout.reached, fresh)

        average_actor += AVERAGE_RATE * (actor.weights - average_actor)
        target_critic += TARGET_RATE * (critic.weights - target_critic)
        improved = ActorCritic(actor, critic, average_actor, target_critic)
        return improved, starts, mean_error + error / updates

    first = batch.actor_critic, minibatch(batch.rollout_starts, 0, ROLLOUTS), jnp.zeros(())
    actor_critic, _, error = jax.lax.fori_loop(0, updates, improve, first)
    return actor_critic, error
