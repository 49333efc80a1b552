"""The value of an improved policy, estimated on episodes that it was not planned on."""

import numpy as np

from dynaloop.core.contracts import Progress
from dynaloop.data.decisions import Steps
from dynaloop.tabular.offline.counts import CountModel, usable

FOLDS = 20  # each plans on nearly all the episodes, as the policy that is handed over does


def episode_values(
    model: CountModel,
    planned_on: int,
    policy: np.ndarray,
    gamma: float,
    steps: Steps,
    kept: np.ndarray,
) -> np.ndarray:
    """One estimate of the policy's value for each episode of `steps`, which `model` has not seen.

    It is the model's value plus the surprises on these episodes, each weighted by how much more
    often the policy would be there than the log was: the doubly robust estimate with marginal
    weights (Kallus and Uehara, 2020). So the luck that planning seized on is taken out again.
    """
    values, q = model.values(policy, gamma)
    logged, seen = model.logged, model.visits.sum(axis=1)
    by_state = np.where(
        seen > 0, model.occupancy(policy, gamma) * planned_on / seen.clip(1), gamma == 1
    )
    by_action = np.divide(policy, logged, out=np.ones_like(policy), where=logged > 0)
    future = np.where(steps.next_state >= 0, values[steps.next_state.clip(0)], 0)
    surprises = (steps.reward + gamma * future - q[steps.state, steps.action]) * kept
    weights = by_state[steps.state] * by_action[steps.state, steps.action]
    corrections = np.add.reduceat(weights * surprises, steps.firsts)
    return values[steps.state[steps.firsts]] + corrections


def cross_fitted(
    steps: Steps,
    shape: tuple[int, int],
    gamma: float,
    min_visits: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates for the logged and the improved policy, in pairs: one for each episode."""
    episodes = len(steps.firsts)
    folds, kept = rng.permutation(episodes) % FOLDS, usable(steps, shape[0])
    estimates = np.empty((2, episodes))
    for fold in range(FOLDS):
        progress(fold, FOLDS)
        held = folds[steps.episode] == fold
        model = CountModel.fit(steps.where(~held), *shape)
        improved, _ = model.improve(gamma, min_visits)
        for row, policy in zip(estimates, (model.logged, improved), strict=True):
            row[folds == fold] = episode_values(
                model, int(np.sum(folds != fold)), policy, gamma, steps.where(held), kept[held]
            )
    return estimates[0], estimates[1]
