"""The policy acceptance test: whole imagined episodes, of a new policy and the one in use."""

import jax
import jax.numpy as jnp
import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.descent import minibatch
from dynaloop.models.ensemble.dynamics import DynamicsModel
from dynaloop.planning.actor_critic import LIMIT_COST, PolicyParams, StaticConfig

EPISODES_PER_MEMBER = 4


def imagined_returns(
    config: StaticConfig,
    model: DynamicsModel,
    policies: PolicyParams,
    starts: Array,
    normal: Array,
    length: Array,
    longest: Array,
) -> Array:
    """Undiscounted returns in the user's units, and what passing limits would take off them.

    Each of the two is shaped (policies, members, episodes).

    `policies` is a stack, and all of them meet the same starts and the same noise. The loop runs
    for `longest` steps, a number that seeds in one batch share; only `length` of them count.
    """
    scales, shape = model.scales, (config.members, EPISODES_PER_MEMBER)

    def episode(policy: PolicyParams) -> Array:
        actor = config.actor.layers(policy.weights)

        def step(time: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            state, alive, total = carry
            seen = (state * scales.spread + (scales.centre - policy.centre)) / policy.spread
            allowed = model.allowed(state)
            action = config.layout.sample(config.mean_action(actor, seen, allowed), 0.0, allowed)
            noise = minibatch(normal, time, *model.present(state).shape)
            next_state = model.planned_step(state, action, noise)[0]
            reward, ends = model.outcome(state, action, next_state)
            cost = scales.reward_spread * LIMIT_COST * model.excess(next_state) + 0 * reward
            reward = scales.reward_centre + scales.reward_spread * reward
            total += alive * jnp.stack([reward, cost]) * (time < length)
            return next_state, alive * (1 - ends), total

        first = (starts.reshape(*shape, -1), jnp.ones(shape), jnp.zeros((2, *shape)))
        return jax.lax.fori_loop(0, longest, step, first)[2]

    return jax.vmap(episode, out_axes=1)(policies)


def _clearly_below(values: np.ndarray, bar: np.ndarray | float) -> bool:
    gain = (values - bar).ravel()
    return bool(gain.mean() + 2 * gain.std() / np.sqrt(gain.size) < 0)


def passes(challenger: np.ndarray, incumbent: np.ndarray, recent_best: float) -> bool:
    """Whether the new policy takes over, given paired imagined returns.

    A tie goes to the new policy, unless both fall short of the `recent_best`. Then the
    model has changed its mind, and may just have had a bad round.
    """
    if np.isfinite(recent_best) and _clearly_below(challenger, recent_best):
        return _clearly_below(incumbent, challenger)
    return not _clearly_below(challenger, incumbent)
