"""The actor and the critic, as functions of their weights."""

from typing import Any

from dynaloop.models.ensemble.network import Array, Layers, squash
from dynaloop.models.ensemble.state import Design


def preference(design: Design, actor: Layers, state: Array, xp: Any) -> Array:
    """The actor's output: logits of discrete actions, or continuous ones before their tanh."""
    return design.actor.apply(actor, squash(state, xp), xp)


def best_action(design: Design, preferred: Array, xp: Any) -> Array:
    """The deterministic action: one-hot, or in [-1, 1]."""
    if design.discrete:
        return xp.eye(design.actions, dtype=preferred.dtype)[preferred.argmax(-1)]
    return xp.tanh(preferred)


def critic_output(design: Design, critic: Layers, state: Array, action: Array, xp: Any) -> Array:
    """Q(state, action) before `stretch`."""
    if design.discrete:
        heads = design.critic.apply(critic, squash(state, xp), xp)
        return heads[..., 0] + 0.2 * (heads[..., 1:] * action).sum(-1)
    inputs = xp.concatenate([squash(state, xp), action], axis=-1)
    return design.critic.apply(critic, inputs, xp)[..., 0]
