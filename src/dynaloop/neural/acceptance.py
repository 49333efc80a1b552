"""Whole imagined episodes, which decide whether a new policy replaces the one in use."""

import jax
import jax.numpy as jnp
import numpy as np

from dynaloop.models.ensemble.descent import window
from dynaloop.models.ensemble.dynamics import World
from dynaloop.models.ensemble.network import Array
from dynaloop.models.ensemble.state import Policy, Sample
from dynaloop.planning.actor_critic.policy import best_action, preference

EPISODES_PER_MEMBER = 4


def imagined_returns(
    world: World, policies: Policy, sample: Sample, length: Array, longest: Array
) -> Array:
    """Undiscounted returns in the user's units, shaped (policies, members, episodes).

    `policies` is a stack, and all of them meet the same starts and the same noise. The loop runs
    for `longest` steps, a number that seeds in one batch share; only `length` of them count.
    """
    design, units = world.design, world.units
    shape = (design.members, EPISODES_PER_MEMBER)

    def episode(policy: Policy) -> Array:
        actor = design.actor.layers(policy.weights)

        def step(time: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            state, alive, total = carry
            seen = (state * units.spread + (units.centre - policy.centre)) / policy.spread
            action = best_action(design, preference(design, actor, seen, jnp), jnp)
            noise = window(sample.normal, time, *shape, design.states)
            next_state, mean = world.step(state, action, noise)
            reward, ends = world.outcome(state, action, next_state, mean)
            reward = units.reward_centre + units.reward_spread * reward
            return next_state, alive * (1 - ends), total + alive * reward * (time < length)

        first = (window(sample.episode_starts, 0, *shape), jnp.ones(shape), jnp.zeros(shape))
        return jax.lax.fori_loop(0, longest, step, first)[2]

    return jax.vmap(episode)(policies)


def _clearly_below(values: np.ndarray, bar: np.ndarray | float) -> bool:
    gain = (values - bar).ravel()
    return bool(gain.mean() + 2 * gain.std() / np.sqrt(gain.size) < 0)


def passes(challenger: np.ndarray, incumbent: np.ndarray, lately: float) -> bool:
    """Whether the new policy takes over, given paired imagined returns.

    A tie goes to the new policy, unless both fall short of what was imagined `lately`. Then the
    model has changed its mind, and may just have had a bad round.
    """
    if np.isfinite(lately) and _clearly_below(challenger, lately):
        return _clearly_below(incumbent, challenger)
    return not _clearly_below(challenger, incumbent)
