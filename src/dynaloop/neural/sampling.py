"""One round's draw from real experience. Its size is fixed, however much experience there is."""

import numpy as np

from dynaloop.models.ensemble.normaliser import normalise, runaway_level, termination_oversampling
from dynaloop.models.ensemble.state import ModelSample, Normaliser
from dynaloop.models.ensemble.trend import trend_errors
from dynaloop.neural.acceptance import EPISODES_PER_MEMBER
from dynaloop.neural.experience import Experience
from dynaloop.planning.actor_critic import search_control
from dynaloop.planning.actor_critic.state import PlanningSample, StaticConfig

SAMPLE_ROWS = 8192
SPARE_NOISE = 50_000


def _termination_rows(terminated: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows for the termination network, among which rare terminations are more common."""
    final, rows = np.flatnonzero(terminated), rng.integers(len(terminated), size=SAMPLE_ROWS)
    if extra := (termination_oversampling(len(terminated), len(final)) - 1) * len(final):
        oversampled = rng.random(SAMPLE_ROWS) < extra / (len(terminated) + extra)
        rows[oversampled] = rng.choice(final, oversampled.sum())
    return rows


def draw_samples(
    experience: Experience, config: StaticConfig, scales: Normaliser, rng: np.random.Generator
) -> tuple[ModelSample, PlanningSample]:
    everything, first_rows = experience.steps(), experience.episode_starts()
    rows = search_control.favour_recent(experience.count, SAMPLE_ROWS, rng)
    steps = normalise(experience.steps(rows), scales)
    runaway = everything.reward[rows] < runaway_level(everything.reward, first_rows)
    beginnings = normalise(experience.steps(first_rows), scales).state
    noise = config.horizon * config.members * config.rollouts * (config.states + config.actions)
    episodes = config.members * EPISODES_PER_MEMBER
    residuals = trend_errors(steps, scales.state_trend, scales.reward_trend)
    held_out_from = rows % (2 * config.members)  # half the rows are held out from nobody
    final = normalise(experience.steps(_termination_rows(everything.terminated, rng)), scales)
    for_model = ModelSample(steps, residuals / scales.residual_spread, held_out_from, final)
    return for_model, PlanningSample(
        steps,
        search_control.rollout_starts(config, steps.state, runaway, beginnings, scales, rng),
        search_control.acceptance_starts(steps.state, beginnings, episodes, rng),
        rng.standard_normal(noise + SPARE_NOISE, np.float32),
        rng.random(SAMPLE_ROWS, np.float32),
    )
