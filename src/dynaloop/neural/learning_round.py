"""One round of Dyna, as one compiled call: learn the model, plan in it, test the result."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dynaloop.core.internals.xla import quick_compile_options
from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.dynamics import DynamicsModel, learn_model
from dynaloop.models.ensemble.state import EnsembleParams, ModelSample, Normaliser
from dynaloop.neural.acceptance import imagined_returns
from dynaloop.neural.compilation import compile_cached, compiled_context, single_precision
from dynaloop.planning.actor_critic.planning import plan
from dynaloop.planning.actor_critic.state import (
    ActorCritic,
    Hyperparameters,
    PlanningSample,
    PolicyParams,
    StaticConfig,
)


class Batch(NamedTuple):
    """What one seed brings to a round."""

    params: EnsembleParams
    actor_critic: ActorCritic
    incumbent: PolicyParams
    scales: Normaliser
    model_sample: ModelSample
    planning_sample: PlanningSample
    hyper: Hyperparameters
    episode_length: Array


class RoundResult(NamedTuple):
    params: EnsembleParams
    actor_critic: ActorCritic
    returns: Array  # imagined, of the new policy and then of the incumbent
    model_error: Array
    critic_error: Array


def _round(config: StaticConfig, batch: Batch, *counts: Array) -> RoundResult:
    model_updates, planning_updates, longest = counts
    params, actor_critic, incumbent, scales, real, sample, hyper, length = batch
    params, model_error = learn_model(config, params, real, scales, hyper.model_rate, model_updates)
    model = DynamicsModel.of(config, scales, params)
    actor_critic, critic_error = plan(config, model, actor_critic, sample, hyper, planning_updates)
    challenger = PolicyParams(actor_critic.average_actor, scales.centre, scales.spread)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), challenger, incumbent)
    returns = imagined_returns(config, model, both, sample, length, longest)
    return RoundResult(params, actor_critic, returns, model_error, critic_error)


def _rounds(config: StaticConfig, stacked: Batch, *counts: Array) -> RoundResult:
    return jax.vmap(lambda batch: _round(config, batch, *counts))(stacked)


@cache
def _compiled(function: Callable[..., RoundResult], config: StaticConfig, *shapes: Any) -> Any:
    """A small task's run is over in seconds, so compiling quickly matters more than optimising."""
    program = jax.jit(function, static_argnums=0).lower(config, *shapes)
    return compile_cached(program, {} if config.large else quick_compile_options())


def _run(function: Callable[..., RoundResult], config: StaticConfig, *given: Any) -> RoundResult:
    given = single_precision(given)
    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), given)
    with compiled_context():
        return jax.device_get(_compiled(function, config, *shapes)(*given))


def run_round(config: StaticConfig, batches: Sequence[Batch], *updates: int) -> list[RoundResult]:
    """Run a round for each seed: side by side on an accelerator, in turn on a CPU."""
    if len(batches) == 1 or not batches_seeds():
        return [_run(_round, config, batch, *updates, batch.episode_length) for batch in batches]
    stacked = jax.tree.map(lambda *seeds: np.stack(seeds), *batches)
    results = _run(_rounds, config, stacked, *updates, stacked.episode_length.max())
    return [jax.tree.map(itemgetter(seed), results) for seed in range(len(batches))]


def batches_seeds() -> bool:
    """A CPU gains nothing from a batch of seeds, and would have to compile for each size."""
    return jax.default_backend() != "cpu"
