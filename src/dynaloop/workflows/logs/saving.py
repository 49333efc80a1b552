"""What the new controller saves over the old, once the trials' conditions are allowed for."""

from dataclasses import dataclass, replace

import numpy as np

from dynaloop.evaluation.intervals import Estimate, student, welch
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import Goal
from dynaloop.planning.pid.controller import Controller
from dynaloop.workflows.logs.conditions import Conditions
from dynaloop.workflows.logs.trials import Trial, block_sums

LEAST_SHARE = 0.1  # of the cost: the least difference that two single trials can show
BLOCKS = 10
DOUBT = 0.2  # the share of an allowance that may be wrong


@dataclass(frozen=True, eq=False)
class Costs:
    """Of one controller, with the axes (trial, block of time).

    Attributes:
        imagined: What the model expects of each trial, in that trial's conditions.
        anywhere: The whole cost that it expects in the conditions of each trial, old and new.
    """

    measured: np.ndarray
    imagined: np.ndarray
    anywhere: np.ndarray

    @property
    def allowances(self) -> np.ndarray:
        """What each trial's conditions cost beyond the average ones."""
        return self.imagined.sum(axis=1) - self.anywhere.mean()

    @property
    def adjusted(self) -> np.ndarray:
        return self.measured.sum(axis=1) - self.allowances

    @property
    def unexplained(self) -> np.ndarray:
        """By block, as a share of the whole cost, so that a bad model cannot make it large."""
        measured, imagined = self.measured.mean(axis=0), self.imagined.mean(axis=0)
        return (measured - imagined) / (max(measured.sum(), imagined.sum()) or 1)


def _block_costs(readings: np.ndarray, inputs: np.ndarray, goal: Goal, dt: float) -> np.ndarray:
    """Each block's part of the cost, as the median of runs with the axes (run, step, signal)."""
    steps = inputs.shape[1]
    moves = np.abs(np.diff(inputs, axis=1, prepend=inputs[:, :1]))
    each = goal.step_costs(readings, inputs, np.arange(steps) * dt) / steps
    return np.median(block_sums((each + goal.travel_cost(moves)).T, BLOCKS), axis=1)


def costs(
    trials: dict[str, list[Trial]],
    controllers: dict[str, Controller],
    goal: Goal,
    model: PlantModel | None,
) -> dict[str, Costs]:
    """Without a model, nothing is imagined and nothing allowed for."""
    dt, found = controllers["new"].dt, {}
    roles = np.array([role for role, each in trials.items() for _ in each])
    met = [
        Conditions.of(model, goal, trial, controllers[role])
        for role, each in trials.items()
        for trial in each
        if model
    ]
    for role, each in trials.items():
        measured = np.array(
            [_block_costs(t.readings[None], t.inputs[None], goal, dt) for t in each]
        )
        imagined = np.zeros((len(roles), measured.shape[1]))
        for row, conditions in enumerate(met):
            imagined[row] = _block_costs(*conditions.imagine(controllers[role]), goal, dt)
        found[role] = Costs(measured, imagined[roles == role], imagined.sum(axis=1))
    return found


def saving(old: Costs, new: Costs) -> tuple[Estimate, bool]:
    """With its interval, and whether repeated trials gave that."""
    found = welch(old.adjusted, new.adjusted)
    # Copies of one log, or a noiseless simulator, show no spread, which is no proof of having none.
    repeated = any(np.ptp(each.measured, axis=0).any() for each in (old, new))
    if repeated and found.high is not None:
        chance = found.high - found.mean
    else:  # blocks of time stand in for repeats, and bound the ratio of the costs
        shares = old.unexplained - new.unexplained
        whole = student(shares * len(shares))
        ratio = np.expm1((whole.high or 0) - whole.mean)
        cheaper = min(each.measured.sum(axis=1).mean() for each in (old, new))
        chance = max(ratio, LEAST_SHARE) * cheaper
    half = float(np.hypot(chance, DOUBT * (old.allowances.mean() - new.allowances.mean())))
    return replace(found, low=found.mean - half, high=found.mean + half, constant=False), repeated
