"""The actor and the critic, as functions of their weights."""

from typing import Any

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.network import Layers, symlog
from dynaloop.planning.actor_critic.state import StaticConfig


def preference(config: StaticConfig, actor: Layers, state: Array, xp: Any) -> Array:
    """The actor's output: logits of discrete actions, or continuous ones before their tanh."""
    return config.actor.apply(actor, symlog(state, xp), xp)


def best_action(config: StaticConfig, preferred: Array, xp: Any) -> Array:
    """The deterministic action: one-hot, or in [-1, 1]."""
    if config.discrete:
        return xp.eye(config.actions, dtype=preferred.dtype)[preferred.argmax(-1)]
    return xp.tanh(preferred)


def critic_output(
    config: StaticConfig, critic: Layers, state: Array, action: Array, xp: Any
) -> Array:
    """Q(state, action) before `symexp`."""
    if config.discrete:
        heads = config.critic.apply(critic, symlog(state, xp), xp)
        return heads[..., 0] + 0.2 * (heads[..., 1:] * action).sum(-1)
    inputs = xp.concatenate([symlog(state, xp), action], axis=-1)
    return config.critic.apply(critic, inputs, xp)[..., 0]
