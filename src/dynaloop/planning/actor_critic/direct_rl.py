"""Direct RL: the critic's one-step targets from real transitions."""

import jax
import jax.numpy as jnp

from dynaloop.models.ensemble.network import Array, Layers, stretch
from dynaloop.models.ensemble.state import Design, Rates, Steps, Units
from dynaloop.planning.actor_critic.policy import critic_output, preference


def step_value(reward: Array, next_state: Array, ends: Array, units: Units, rates: Rates) -> Array:
    """A step's worth in the critic's units. A curious planner sees none.

    Rewards are centred, so ending has to give back the centre for all the steps it cuts off.
    """
    forgone = rates.gamma / (1 - rates.gamma) * units.reward_centre / units.reward_spread
    straying = (1 - rates.gamma) * jnp.sum(units.straying_cost * next_state**2, axis=-1)
    return (rates.curiosity == 0) * ((reward - ends * forgone) / units.value_spread - straying)


def real_targets(
    design: Design, actor: Layers, critic: Layers, steps: Steps, units: Units, rates: Rates
) -> Array:
    """R + gamma * Q(S', policy(S'))."""
    preferred = preference(design, actor, steps.next_state, jnp)
    action = jax.nn.softmax(preferred) if design.discrete else jnp.tanh(preferred)
    future = stretch(critic_output(design, critic, steps.next_state, action, jnp), jnp)
    value = step_value(steps.reward, steps.next_state, steps.ended, units, rates)
    return value + rates.gamma * (1 - steps.ended) * future
