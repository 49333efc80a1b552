"""Make the user's units irrelevant. Everything is refitted each round, in float64."""

from typing import Any

import numpy as np

from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.state import Normaliser, Steps
from dynaloop.models.ensemble.trend import (
    MAX_NUMBERS,
    reward_features,
    ridge,
    state_features,
    trend,
)

FIT_ROWS = 4096
RUNAWAY = 2.0  # times the cost of the worst start
RAN_AWAY = -100.0  # a normalised reward that only a plant out of control earns
SPARSE_SPREAD = 0.25  # of the range: a rare reward is otherwise many deviations out
MAX_OVERSAMPLING = 30
MARGIN, MAX_MARGIN = 3.0, 0.25  # inside a limit: in errors of the trend, and in spreads
BEYOND_LIMITS = 5.0  # spreads that imagination can go, or it would not see what it must avoid
NEVER_TERMINATES = 1e4  # a logit offset that rules termination out until one has been seen

Bounds = tuple[np.ndarray, np.ndarray] | np.ndarray


def normalise(raw: Steps, scales: Normaliser) -> Steps:
    return Steps(
        (raw.state - scales.centre) / scales.spread,
        raw.action,
        (raw.reward - scales.reward_centre) / scales.reward_spread,
        (raw.next_state - scales.centre) / scales.spread,
        raw.terminated,
    )


def usual_steps(rewards: np.ndarray, episode_starts: np.ndarray) -> np.ndarray:
    """Flags the steps that set the scales: the better half, and all that are not far below a start.

    A plant that has run away teaches the model, but would make the scales too coarse for the task.
    """
    opening = np.minimum(episode_starts[:, None] + np.arange(5), len(rewards) - 1)
    cost = rewards.max() - rewards[opening].min() or np.inf
    return rewards >= min(rewards.max() - RUNAWAY * cost, np.median(rewards))


def sparsity(rewards: np.ndarray) -> float:
    """The share of rewards that are about the least."""
    return float(np.mean(rewards <= rewards.min() + 0.02 * np.ptp(rewards)))


def termination_oversampling(steps: int, terminations: int) -> float:
    """How many times more often than they happened rare terminations are sampled."""
    return float(np.clip(0.15 * steps / max(terminations, 1), 1, MAX_OVERSAMPLING))


def _deviation(values: np.ndarray) -> np.ndarray:
    """The standard deviation, or 0 where that is only rounding."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-7 * np.abs(values.mean(axis=0)), deviation, 0.0)


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=0))


def _evenly_spaced(steps: Steps) -> Steps:
    """These keep the trends steady from one round to the next."""
    rows = np.linspace(0, len(steps.state) - 1, min(len(steps.state), FIT_ROWS)).astype(int)
    return Steps(*(column[rows] for column in steps))


def _nearness(state: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(1 + np.mean(state**2, axis=1) / 4)


def _state_scales(
    moves: Steps, visited: np.ndarray, encoding: Encoding, bounds: Bounds, limits: Bounds | None
) -> dict[str, Any]:
    size = encoding.present_size
    before, after, visited = (each[:, :size] for each in (moves.state, moves.next_state, visited))
    least = np.minimum(before.min(axis=0), after.min(axis=0))
    most = np.maximum(before.max(axis=0), after.max(axis=0))
    extent, centre, spread = most - least, visited.mean(axis=0), _deviation(visited)
    spread = np.where(spread > 0, spread, np.where(extent > 0, extent, 1.0))
    low = np.minimum(np.maximum(least - extent / 4, bounds[0]), least)
    high = np.maximum(np.minimum(most + extent / 4, bounds[1]), most)

    moves = _evenly_spaced(moves)
    change = (moves.next_state - moves.state)[:, :size] / spread
    change_spread = change.std(axis=0) + 1e-6
    # Memory is not centred, so that it shifts along unchanged, and 0 stays "before the start".
    step_spread = np.append(spread * change_spread, np.ones(encoding.actions + 1))
    centres = np.pad(centre, (0, encoding.size - size))
    spreads = np.append(spread, np.tile(step_spread, encoding.history))
    step, state_trend = ((moves.state - centres) / spreads, moves.action), None
    if encoding.size + encoding.actions <= MAX_NUMBERS:
        state_trend = ridge(state_features(*step), change, _nearness(step[0]))
    residual_spread = _root_mean_square(change - trend(state_features, state_trend, *step))
    low, high = (low - centre) / spread, (high - centre) / spread
    if limits is not None:
        limits = (np.array(limits) - centre) / spread
        given = np.isfinite(limits)
        # The model knows little far beyond its data, so that edge stands in for a further limit.
        edges, margin = np.array([low, high]), np.minimum(MARGIN * residual_spread, MAX_MARGIN)
        limits += np.outer([1, -1], np.minimum(margin, np.ptp(limits, axis=0) / 4))
        limits = np.where(given, np.clip(limits, low, high), [[-1e30], [1e30]])
        low, high = edges + given * [[-BEYOND_LIMITS], [BEYOND_LIMITS]]
    return {
        "centre": centres,
        "spread": spreads,
        "low": low,
        "high": high,
        "change_spread": change_spread,
        "state_trend": state_trend,
        "residual_spread": np.maximum(residual_spread, 1e-3 * change_spread),
        "limits": limits,
    }


def _reward_scales(raw: Steps, usual: np.ndarray, gamma: float) -> dict[str, Any]:
    # A final reward can be of another size than the rest, so it has scales of its own.
    going = raw.terminated == 0
    final_rewards = raw.reward[~going]
    rewards = raw.reward[going] if going.any() else raw.reward
    usual_rewards = raw.reward[usual & going] if (usual & going).any() else rewards
    # Measured from a good reward, values are smallest, and so finest, where the policy does well.
    reward_centre, variation = np.quantile(usual_rewards, 0.9), float(_deviation(usual_rewards))
    variation = max(variation, SPARSE_SPREAD * sparsity(usual_rewards) * np.ptp(usual_rewards))
    final_centre, final_spread, stake = reward_centre, 0.0, 0.0
    if len(final_rewards):
        final_centre, final_spread = final_rewards.mean(), final_rewards.std()
        stake = np.abs((1 - gamma) * final_centre - reward_centre) + (1 - gamma) * final_spread
    reward_spread = variation or stake or float(_deviation(rewards)) or 1.0
    lowest, highest = (np.array([rewards.min(), rewards.max()]) - reward_centre) / reward_spread
    oversampling = termination_oversampling(len(going), len(final_rewards))
    resolution = 0.05 if lowest < RAN_AWAY else 0.15  # or excursions hide the small values
    return {
        "reward_centre": reward_centre,
        "reward_spread": reward_spread,
        "reward_low": lowest - (highest - lowest) / 2,
        "reward_high": highest,
        "final_reward_centre": (final_centre - reward_centre) / reward_spread,
        "final_reward_spread": max(final_spread / reward_spread, 1e-6),
        "stake": stake,
        "termination_offset": np.log(oversampling) if len(final_rewards) else NEVER_TERMINATES,
        "value_spread": resolution * max(stake / reward_spread, 1) / (1 - gamma),
    }


def _with_reward_trend(scales: Normaliser, raw: Steps) -> Normaliser:
    state, action, reward, next_state, terminated = normalise(_evenly_spaced(raw), scales)
    if scales.state_trend is not None:
        features = reward_features(state, action, next_state)
        weights = _nearness(state) ** 2 * (1 - terminated) + 1e-9
        fitted = ridge(features, reward[:, None], weights)[:, 0]
        # The network has to undo a wrong parabola, so one fades unless it explains nearly all.
        unexplained = weights @ (reward - features @ fitted) ** 2
        total = weights @ (reward - np.average(reward, weights=weights)) ** 2
        fitted *= max(1 - unexplained / (total + 1e-20), 0) ** 4
        scales, reward = scales._replace(reward_trend=fitted), reward - features @ fitted
    spread = float(_root_mean_square(reward * (1 - terminated)))
    return scales._replace(reward_residual_spread=max(spread, 1e-3))


def fit_normaliser(
    raw: Steps,
    usual: np.ndarray,
    moves: Steps,
    encoding: Encoding,
    bounds: Bounds,
    limits: Bounds | None,
    gamma: float,
) -> Normaliser:
    """Fit scales and trends to real steps in the user's units, of which some are `usual_steps`.

    Args:
        moves: What the ensemble is to fit: those same steps, or a user's model's.
    """
    states = _state_scales(moves, raw.next_state[usual], encoding, bounds, limits)
    rewards = _reward_scales(raw, usual, gamma)
    scales = Normaliser(**states, **rewards, reward_trend=None, reward_residual_spread=1.0)
    return _with_reward_trend(scales, raw)
