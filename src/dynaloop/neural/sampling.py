"""One round's draw from real experience. Its size is fixed, however much experience there is."""

from typing import Any

import numpy as np

from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.normaliser import RAN_AWAY, normalise, termination_oversampling
from dynaloop.models.ensemble.state import ModelSample, Normaliser, Steps
from dynaloop.neural.acceptance import EPISODES_PER_MEMBER
from dynaloop.neural.dyna import ROLLOUTS, trust_in
from dynaloop.neural.experience import Experience, Rows, Source
from dynaloop.neural.exploration import rarity
from dynaloop.planning.actor_critic import StaticConfig

SAMPLE_ROWS, SAMPLE_NUMBERS = 16_384, 2**21
OVERVIEW_NUMBERS = 2**22
SPARE_NOISE = 100_000
RECENCY = 3  # half the rows lean towards the newest steps, by this power of their age
EPISODE_START_SHARE = 0.1
MIXED_SHARE = 0.25  # under full trust
REWARDED_SHARE = 0.25  # where rewards are rarest
LEAD_UP = 15  # steps before a reward, on average
FORGETFUL_SHARE = 0.25  # of the objective's rows, since users ask it without the past


def overview(count: int, encoding: Encoding) -> Rows:
    """The rows that closed-form fits see: all, or as many as are quick."""
    return slice(None, None, -(-count * (encoding.size + 32) // OVERVIEW_NUMBERS))


def _outcome_rows(rows: np.ndarray, terminated: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows for the objective's network, among which rare terminations are more common."""
    final, rows = np.flatnonzero(terminated), rows.copy()
    if extra := (termination_oversampling(len(terminated), len(final)) - 1) * len(final):
        oversampled = rng.random(len(rows)) < extra / (len(terminated) + extra)
        rows[oversampled] = rng.choice(final, oversampled.sum())
    return rows


def _before_rewards(rewards: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` rows that led up to rare rewards. There are none where rewards are common."""
    excess = np.maximum(rewards - np.median(rewards), 0)
    if not excess.any():
        return np.zeros(0, int)
    rows = rng.choice(len(rewards), int(count * rarity(rewards)), p=excess / excess.sum())
    return np.maximum(rows + 1 - rng.geometric(1 / LEAD_UP, len(rows)), 0)


def _rollout_starts(
    visited: np.ndarray, beginnings: np.ndarray, trust: float, rng: np.random.Generator
) -> np.ndarray:
    """Search control: mostly states really visited, and some where episodes began.

    In a model that is trusted, others take a few numbers from a second state, so that the policy
    also copes with starts and goals that the first few episodes happened not to have.
    """
    starts, uniform = visited.copy(), rng.random(len(visited))
    begins, mixes = uniform < EPISODE_START_SHARE, uniform > 1 - MIXED_SHARE * trust
    starts[begins], mixed = rng.choice(beginnings, begins.sum()), visited[mixes]
    swapped = rng.random(mixed.shape) < min(0.5, 2 / visited.shape[1])
    starts[mixes] = np.where(swapped, mixed[::-1], mixed)
    return starts


def draw_samples(
    experience: Experience,
    config: StaticConfig,
    scales: Normaliser,
    rng: np.random.Generator,
    modelled: Steps | None,
    masked: bool,
    anchored: bool,
    model_error: float,
) -> dict[str, Any]:
    """The fields of a `Batch` that are drawn at random."""
    encoding, size = config.encoding, min(max(SAMPLE_NUMBERS // config.states, 2048), SAMPLE_ROWS)

    def normalised(rows: np.ndarray) -> Steps:
        return normalise(experience.steps(rows, encoding), scales)

    age = rng.random(size) ** rng.choice([1, RECENCY], size)
    rows = moves = experience.count - 1 - (age * experience.count).astype(int)
    outcome_rows = _outcome_rows(rows, experience.steps().terminated, rng)
    starts = experience.episode_starts()[-size:]
    steps, outcomes, openings = map(normalised, (rows, outcome_rows, starts))
    if encoding.history:
        forgetful = rng.random(size) < FORGETFUL_SHARE
        outcomes.state[forgetful, encoding.present_size :] = 0
        outcomes.next_state[forgetful, encoding.present_size + encoding.step_size :] = 0
    if modelled is not None:
        moves = rng.integers(len(modelled.state), size=size)
        modelled = normalise(Steps(*(column[moves] for column in modelled)), scales)
    masks = experience.masks[experience.usable(rows)] if masked else None
    shown = np.flatnonzero(experience.sources != Source.AGENT)
    # While few episodes have begun, visited states stand in for the starts yet to come.
    episodes = config.members * EPISODES_PER_MEMBER
    episode_starts = np.concatenate([rng.permutation(openings.state), steps.state[:episodes]])
    # Rollouts from where a plant ran away would take most of the learning, so few begin there.
    kept = (steps.reward > RAN_AWAY) | (steps.terminated > 0) | (np.arange(size) % 30 == 0)
    visited = np.resize(steps.state[kept], steps.state.shape)
    rewarded = _before_rewards(experience.steps().reward, int(REWARDED_SHARE * size), rng)
    visited[rng.permutation(size)[: len(rewarded)]] = normalised(rewarded).state
    noise = (config.horizon + 1) * ROLLOUTS * (config.states + config.actions)
    return {
        "real": ModelSample(
            steps,
            moves % (2 * config.members),  # half are never held out
            outcomes,
            masks,
            modelled,
            normalised(rng.choice(shown, size)) if anchored else None,
        ),
        "rollout_starts": _rollout_starts(visited, openings.state, trust_in(model_error), rng),
        "episode_starts": episode_starts[:episodes],
        "normal": rng.standard_normal(noise + SPARE_NOISE, np.float32),
        "uniform": rng.random(SAMPLE_ROWS, np.float32),
    }
