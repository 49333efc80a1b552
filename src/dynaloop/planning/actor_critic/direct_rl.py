"""Direct RL: the critic's one-step targets from real transitions."""

import jax
import jax.numpy as jnp

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.network import Layers, symexp
from dynaloop.models.ensemble.state import Normaliser, Steps
from dynaloop.planning.actor_critic.policy import critic_output, preference
from dynaloop.planning.actor_critic.state import Hyperparameters, StaticConfig


def step_value(
    reward: Array, next_state: Array, ends: Array, scales: Normaliser, hyper: Hyperparameters
) -> Array:
    """A step's worth in the critic's units. The explorer sees none.

    Rewards are centred, so terminating has to give back the centre for all the steps it cuts off.
    """
    forgone = hyper.gamma / (1 - hyper.gamma) * scales.reward_centre / scales.reward_spread
    penalty = (1 - hyper.gamma) * jnp.sum(scales.state_penalty * next_state**2, axis=-1)
    return (hyper.curiosity == 0) * ((reward - ends * forgone) / scales.value_spread - penalty)


def real_targets(
    config: StaticConfig,
    actor: Layers,
    critic: Layers,
    steps: Steps,
    scales: Normaliser,
    hyper: Hyperparameters,
) -> Array:
    """R + gamma * Q(S', policy(S'))."""
    preferred = preference(config, actor, steps.next_state, jnp)
    action = jax.nn.softmax(preferred) if config.discrete else jnp.tanh(preferred)
    future = symexp(critic_output(config, critic, steps.next_state, action, jnp), jnp)
    value = step_value(steps.reward, steps.next_state, steps.terminated, scales, hyper)
    return value + hyper.gamma * (1 - steps.terminated) * future
