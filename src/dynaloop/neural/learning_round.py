"""One round of Dyna, as one compiled call: learn the model, plan in it, audition the result."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dynaloop.models.ensemble.dynamics import World, learn_model
from dynaloop.models.ensemble.network import Array
from dynaloop.models.ensemble.state import Design, Model, Planner, Policy, Rates, Sample, Units
from dynaloop.neural.acceptance import imagined_returns
from dynaloop.neural.compilation import QUICK_COMPILE, compiled_context, single_precision
from dynaloop.planning.actor_critic.planning import plan


class Lesson(NamedTuple):
    """What one seed brings to a round."""

    model: Model
    planner: Planner
    incumbent: Policy
    units: Units
    sample: Sample
    rates: Rates
    episode_length: Array


class Learned(NamedTuple):
    model: Model
    planner: Planner
    returns: Array  # imagined, of the new policy and then of the incumbent
    model_error: Array
    critic_error: Array


def _round(
    design: Design, lesson: Lesson, model_updates: Array, planning_updates: Array, longest: Array
) -> Learned:
    model, planner, incumbent, units, sample, rates, length = lesson
    model, model_error = learn_model(design, model, sample, units, rates, model_updates)
    world = World.of(design, units, model)
    planner, critic_error = plan(world, planner, sample, rates, planning_updates)
    challenger = Policy(planner.average_actor, units.centre, units.spread)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), challenger, incumbent)
    returns = imagined_returns(world, both, sample, length, longest)
    return Learned(model, planner, returns, model_error, critic_error)


def _rounds(design: Design, stacked: Lesson, *counts: Array) -> Learned:
    return jax.vmap(lambda lesson: _round(design, lesson, *counts))(stacked)


@cache
def _compiled(function: Callable[..., Learned], design: Design) -> Callable[..., Learned]:
    """A small task's run is over in seconds, so compiling quickly matters more than optimising."""
    options = None if design.large else QUICK_COMPILE
    return jax.jit(partial(function, design), compiler_options=options)


def run_round(
    design: Design, lessons: Sequence[Lesson], model_updates: int, planning_updates: int
) -> list[Learned]:
    """Run a round for each seed: side by side on an accelerator, in turn on a CPU."""
    lessons, counts = single_precision(list(lessons)), (model_updates, planning_updates)
    lengths = [int(lesson.episode_length) for lesson in lessons]
    with compiled_context():
        if len(lessons) == 1 or not batches_seeds():
            return [
                jax.device_get(_compiled(_round, design)(lesson, *counts, length))
                for lesson, length in zip(lessons, lengths, strict=True)
            ]
        stacked = jax.tree.map(lambda *seeds: np.stack(seeds), *lessons)
        results = jax.device_get(_compiled(_rounds, design)(stacked, *counts, max(lengths)))
    return [jax.tree.map(itemgetter(seed), results) for seed in range(len(lessons))]


def batches_seeds() -> bool:
    """A CPU gains nothing from a batch of seeds, and would have to compile for each size."""
    return jax.default_backend() != "cpu"
