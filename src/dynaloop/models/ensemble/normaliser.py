"""Make the user's units irrelevant, with scales that a heavy tail cannot spoil.

Everything is refitted each round, in float64, so the scales follow the data as the policy moves
from wild excursions to fine control.
"""

import numpy as np

from dynaloop.models.ensemble.constraints import fit_constraints
from dynaloop.models.ensemble.state import Normaliser, Steps
from dynaloop.models.ensemble.trend import fit_trends, trend_errors

RUNAWAY = 30.0  # times the cost of the worst start
NEVER_TERMINATES = 1e4  # a logit offset that rules termination out until one has been seen


def centre_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median, and a standard deviation that a heavy tail cannot inflate. 0 if constant."""
    low, centre, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
    spread, deviation = (high - low) / 2.56, values.std(axis=0)
    spread = np.where(spread > 1e-4 * deviation, np.maximum(spread, 0.01 * deviation), deviation)
    return centre, np.where(deviation > 1e-7 * np.abs(centre), spread, 0.0)


def normalise(raw: Steps, scales: Normaliser) -> Steps:
    return Steps(
        (raw.state - scales.centre) / scales.spread,
        raw.action,
        (raw.reward - scales.reward_centre) / scales.reward_spread,
        (raw.next_state - scales.centre) / scales.spread,
        raw.terminated,
    )


def runaway_level(rewards: np.ndarray, episode_starts: np.ndarray) -> float:
    """The reward below which a plant has run away, far beyond anything that episodes begin with.

    Such steps teach the model, but would make the scales too coarse for the task itself.
    """
    opening = np.minimum(episode_starts[:, None] + np.arange(5), len(rewards) - 1)
    level = rewards.max() - RUNAWAY * (rewards.max() - rewards[opening].min())
    return float(min(level, np.quantile(rewards, 0.9), np.sort(rewards)[-10:][0]))


def termination_oversampling(steps: int, terminations: int) -> float:
    """How many times more often than they happened rare terminations are sampled."""
    return float(np.clip(0.15 * steps / max(terminations, 1), 1, 30))


def fit_normaliser(
    raw: Steps,
    everything: Steps,
    runaway_below: float,
    bounds: tuple[np.ndarray, np.ndarray],
    action_scale: tuple[np.ndarray, np.ndarray],
    gamma: float,
    large: bool,
) -> Normaliser:
    """Fit scales and trends to steps in the user's units.

    `raw` is a sample of `everything`, which gives the extremes and the rare terminations.
    """
    least = np.minimum(everything.state.min(axis=0), everything.next_state.min(axis=0))
    most = np.maximum(everything.state.max(axis=0), everything.next_state.max(axis=0))
    extent = most - least
    centre, spread = centre_and_spread(raw.next_state[raw.reward >= runaway_below])
    spread = np.where(spread > 0, spread, np.where(extent > 0, extent, 1.0))
    low, high = np.maximum(least - extent / 2, bounds[0]), np.minimum(most + extent / 2, bounds[1])
    low, high = np.minimum(low, least), np.maximum(high, most)

    going = raw.terminated == 0
    final_rewards = everything.reward[everything.terminated == 1]
    rewards = everything.reward[everything.terminated == 0] if going.any() else raw.reward
    usual = rewards[rewards >= min(runaway_below, rewards.max())]
    # Measured from a good reward, values are smallest, and so finest, where the policy does well.
    reward_centre, variation = np.quantile(usual, 0.9), centre_and_spread(usual)[1]
    final_centre = final_rewards.mean() if len(final_rewards) else reward_centre
    final_spread = final_rewards.std() if len(final_rewards) else 0.0
    # What terminating is worth against going on, per step of the horizon.
    stake = np.abs((1 - gamma) * final_centre - reward_centre) + (1 - gamma) * final_spread
    stake *= len(final_rewards) > 0
    reward_spread = variation or stake or 1.0

    state, next_state = (raw.state - centre) / spread, (raw.next_state - centre) / spread
    reward = (raw.reward - reward_centre) / reward_spread
    steps = Steps(state, raw.action, reward, next_state, raw.terminated)
    state_trend, reward_trend = fit_trends(steps)
    errors = trend_errors(steps, state_trend, reward_trend)
    typical = np.append(np.std(next_state - state, axis=0), 1.0)
    residual_spread = np.maximum(np.sqrt(np.mean(errors**2, axis=0)), 1e-3 * typical + 1e-6)

    # Where survival is all that pays, every safe policy ties, and one may drift towards a
    # termination that has not been seen. A slight cost on unusual states breaks the tie.
    termination_hurts = len(final_rewards) > 0 and (1 - gamma) * final_centre < reward_centre
    penalty = termination_hurts * stake / (stake + 5 * variation or 1.0) * 4 / len(extent)
    ran_away = (rewards < runaway_below).any() and not len(final_rewards)
    # Excursions inflate the rewards' spread, and would hide the small values near the goal.
    value_spread = (0.03 if ran_away else 0.15) * (max(variation, stake) or 1.0)
    oversampling = termination_oversampling(len(everything.terminated), len(final_rewards))
    lowest, highest = (np.array([rewards.min(), rewards.max()]) - reward_centre) / reward_spread
    return Normaliser(
        centre=centre,
        spread=spread,
        action_centre=action_scale[0],
        action_spread=action_scale[1],
        reward_centre=reward_centre,
        reward_spread=reward_spread,
        extent=extent,
        ran_away=ran_away,
        state_penalty=penalty * (spread / np.where(extent > 0, extent, 1.0)) ** 2,
        low=(low - centre) / spread,
        high=(high - centre) / spread,
        constraints=fit_constraints(next_state, large),
        reward_low=lowest - (highest - lowest),
        reward_high=highest + 0.1 * (highest - lowest),
        state_trend=state_trend,
        reward_trend=reward_trend,
        residual_spread=residual_spread,
        final_reward_centre=(final_centre - reward_centre) / reward_spread,
        final_reward_spread=max(final_spread / reward_spread, 1e-6),
        termination_offset=np.log(oversampling) if len(final_rewards) else NEVER_TERMINATES,
        value_spread=value_spread / reward_spread / (1 - gamma),
    )
