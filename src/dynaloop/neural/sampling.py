"""One round's draw from real experience. Its size is fixed, however much experience there is."""

import numpy as np

from dynaloop.models.ensemble.normaliser import ending_boost, runaway_level, to_learner
from dynaloop.models.ensemble.state import Design, Sample, Units
from dynaloop.models.ensemble.trend import trend_errors
from dynaloop.neural.acceptance import EPISODES_PER_MEMBER
from dynaloop.neural.experience import Experience
from dynaloop.planning.actor_critic.search_control import (
    audition_starts,
    favour_recent,
    rollout_starts,
)

SAMPLE_ROWS = 8192
SPARE_NOISE = 50_000


def _ending_rows(ended: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows for the ending network, among which rare endings are more common."""
    final, rows = np.flatnonzero(ended), rng.integers(len(ended), size=SAMPLE_ROWS)
    if extra := (ending_boost(len(ended), len(final)) - 1) * len(final):
        boosted = rng.random(SAMPLE_ROWS) < extra / (len(ended) + extra)
        rows[boosted] = rng.choice(final, boosted.sum())
    return rows


def draw_sample(
    experience: Experience, design: Design, units: Units, rng: np.random.Generator
) -> Sample:
    everything, first_rows = experience.steps(), experience.episode_starts()
    rows = favour_recent(experience.count, SAMPLE_ROWS, rng)
    steps = to_learner(experience.steps(rows), units)
    runaway = everything.reward[rows] < runaway_level(everything.reward, first_rows)
    beginnings = to_learner(experience.steps(first_rows), units).state
    noise = design.horizon * design.members * design.rollouts * (design.states + design.actions)
    auditions = design.members * EPISODES_PER_MEMBER
    return Sample(
        steps=steps,
        residuals=trend_errors(steps, units.state_trend, units.reward_trend)
        / units.residual_spread,
        held_out_from=rows % (2 * design.members),  # half the rows are held out from nobody
        endings=to_learner(experience.steps(_ending_rows(everything.ended, rng)), units),
        starts=rollout_starts(design, steps.state, runaway, beginnings, units, rng),
        episode_starts=audition_starts(steps.state, beginnings, auditions, rng),
        normal=rng.standard_normal(noise + SPARE_NOISE, np.float32),
        uniform=rng.random(SAMPLE_ROWS, np.float32),
    )
