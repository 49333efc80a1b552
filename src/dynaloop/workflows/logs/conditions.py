"""What a trial met apart from its controller, and what a controller would cost under that."""

from dataclasses import dataclass, replace

import numpy as np

from dynaloop.models.sysid.member import Equilibrium
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import Goal
from dynaloop.planning.pid.closed_loop import run_loop
from dynaloop.planning.pid.controller import Controller
from dynaloop.workflows.logs.trials import Trial, replay

PROBE = 0.02  # of an input's range
LOAD_ITERATIONS = 3


@dataclass(frozen=True, eq=False)
class Conditions:
    """A trial's start, measured disturbances and bad readings, and a steady unmeasured load.

    Attributes:
        starts: Each member's, at rest at the trial's first readings.
        noise: What is added to each reading: sensor noise, and the faults that were acted on.
        load: What is added to each input. It stands for the room, the supply and the like.
    """

    model: PlantModel
    goal: Goal
    trial: Trial
    starts: list[Equilibrium]
    noise: np.ndarray
    load: np.ndarray

    @classmethod
    def of(cls, model: PlantModel, goal: Goal, trial: Trial, ran: Controller) -> "Conditions":
        """The load is the one under which the model best repeats what the controller did."""
        readings = trial.readings
        noise = model.white_noise * np.random.default_rng(0).normal(size=readings.shape)
        faults = replay(trial, ran, goal)[1] - readings
        starts = model.equilibria(readings[0], trial.disturbances[0])
        found = cls(model, goal, trial, starts, noise + faults, np.zeros(len(goal.inputs)))
        spans = np.ptp(goal.input_limits, axis=0)
        spreads = np.array([each.spread for each in model.outputs + model.inputs])

        def residual(load: np.ndarray) -> np.ndarray:
            runs = np.concatenate(replace(found, load=load).imagine(ran), axis=-1)
            return np.ravel((np.hstack([readings, trial.inputs]) - np.median(runs, 0)) / spreads)

        load, probes = found.load, np.diag(PROBE * spans)
        for _ in range(LOAD_ITERATIONS):  # Gauss-Newton, with strides that rounding cannot hide
            now = residual(load)
            slopes = np.column_stack([now - residual(load + probe) for probe in probes])
            load = (load + np.linalg.lstsq(slopes, now)[0] @ probes).clip(-spans, spans)
        return replace(found, load=load)

    def imagine(self, controller: Controller) -> tuple[np.ndarray, np.ndarray]:
        """The readings and the inputs, with the axes (member, step, signal)."""
        model, trial, (steps, count) = self.model, self.trial, self.trial.inputs.shape
        loads = np.tile(model.drives.mean[:count] + self.load, (steps, 1))
        drives = model.drives.standard(np.hstack([loads, trial.disturbances]))
        schedule = self.goal.set_points(np.arange(steps) * model.dt), trial.disturbances, drives
        noise = np.tile(self.noise, (len(self.starts), 1, 1))
        readings, applied = run_loop(model, self.goal, controller, self.starts, noise, *schedule)
        return np.array([trial.bridged(each) for each in readings]), applied
