"""Search control: where imagined rollouts begin."""

import jax.numpy as jnp
import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.models.ensemble.constraints import project
from dynaloop.models.ensemble.state import EnsembleConfig, Normaliser

EPISODE_START_SHARE = 0.15
UNVISITED_SHARE = 0.15  # and more while few episodes have begun
RUNAWAY_KEPT = 0.03
CONTINUED_SHARE = 0.7


def favour_recent(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Indices into `count` real steps: half from anywhere, half leaning towards the newest."""
    age = rng.random(size) ** rng.choice([1, 3], size)
    return count - 1 - (age * count).astype(int)


def rollout_starts(
    config: EnsembleConfig,
    visited: np.ndarray,
    runaway: np.ndarray,
    episode_starts: np.ndarray,
    scales: Normaliser,
    rng: np.random.Generator,
) -> np.ndarray:
    """Mostly states really visited, though seldom those where the plant ran away.

    A share is where episodes begin. Another lies in the gaps between visited states, so that
    the policy also copes with starts that the first few episodes happened not to have.
    """
    count, usual = len(visited), visited[~runaway]
    starts = np.resize(visited[~runaway | (rng.random(count) < RUNAWAY_KEPT)], visited.shape)
    unvisited_share = UNVISITED_SHARE + 0.5 / max(len(episode_starts), 2)
    # In many dimensions, nearly all of the gaps are states that cannot occur.
    uniform, unvisited_share = rng.random(count), 0.0 if config.large else unvisited_share
    begins, in_gap = uniform < EPISODE_START_SHARE, uniform > 1 - unvisited_share
    starts[begins] = rng.choice(episode_starts, begins.sum())
    low, high = usual.min(axis=0), usual.max(axis=0)
    if scales.ran_away:  # a plant that drifts one way has left the other side untried
        low, high = np.minimum(low, -high / 2), np.maximum(high, -low / 2)
    unvisited = rng.uniform(low, high, starts[in_gap].shape)
    for _ in range(6):
        unvisited = np.clip(project(unvisited, *scales.constraints, np), scales.low, scales.high)
    starts[in_gap] = unvisited
    return starts


def acceptance_starts(
    visited: np.ndarray, episode_starts: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Where episodes began. While few have, visited states stand in for those yet to come."""
    return np.concatenate([rng.permutation(episode_starts)[:count], visited[:count]])[:count]


def next_starts(reached: Array, alive: Array, fresh: Array, uniform: Array) -> Array:
    """Mostly go on from where a surviving rollout stopped, or else from a fresh start.

    Short rollouts chained this way reach states that the real policy has yet to visit.
    """
    return jnp.where((uniform < CONTINUED_SHARE * alive)[..., None], reached, fresh)
