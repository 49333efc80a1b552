"""The value of an improved policy, estimated on episodes that it was not planned on."""

from itertools import pairwise

import numpy as np

from dynaloop.core.protocols import Progress
from dynaloop.data.decisions import Steps
from dynaloop.tabular.offline.counts import CountModel, usable

FOLDS = 20  # each plans on nearly all the episodes, as the policy that is handed over does
STAGES = (8, 12, 16, FOLDS)  # the folds at which sequential estimates plan again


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


def held_out_values(
    steps: Steps,
    shape: tuple[int, int],
    gamma: float,
    min_visits: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray]:
    """Cross-fitted and sequential estimates. Each has a row for the logged and the improved policy.

    Cross-fitting plans on all folds but one, so it is about nearly the policy that is handed over.
    But each fold's luck then shapes the policy for every other, and the estimates vary together.
    Sequential ones plan on earlier folds only, so their spread is honest even where no action
    matters (Luedtke and van der Laan, 2016), but they are about policies with less data.
    """
    folds, kept = rng.permutation(len(steps.firsts)) % FOLDS, usable(steps, shape[0])
    splits = [(folds != fold, folds == fold) for fold in range(FOLDS)]
    splits += [(folds < first, (first <= folds) & (folds < end)) for first, end in pairwise(STAGES)]
    estimates: list[list[np.ndarray]] = []
    for planned, held in splits:
        progress(len(estimates), len(splits))
        model, rows = (
            CountModel.fit(steps.where(planned[steps.episode]), *shape),
            held[steps.episode],
        )
        estimates.append(
            [
                episode_values(model, planned.sum(), policy, gamma, steps.where(rows), kept[rows])
                for policy in (model.logged, model.improve(gamma, min_visits)[0])
            ]
        )
    return np.hstack(estimates[:FOLDS]), np.hstack(estimates[FOLDS:])
