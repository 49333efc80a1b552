"""A goal played out in imagination, on every member of the ensemble, with sensor noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynaloop.models.sysid.member import Equilibrium
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import Goal, travel
from dynaloop.planning.pid import kernels
from dynaloop.planning.pid.controller import Controller
from dynaloop.planning.pid.margins import Linearised, Margins

LOAD = 0.05  # of each input's range
MAX_SETTLING_STEPS = 5000


class Runs(NamedTuple):
    """Both have the axes (member, step, signal)."""

    readings: np.ndarray
    inputs: np.ndarray


@dataclass(frozen=True, eq=False)
class Imagined:
    """How a controller does on the ensemble.

    Attributes:
        costs: One for each member.
        travel: Of each input, as the members' mean.
        offsets: Of each output with a set point, once a load has come and had time to be rejected.
        beyond_limits: How far each output passes its limits, on the worst member.
    """

    costs: np.ndarray
    travel: np.ndarray
    offsets: np.ndarray
    beyond_limits: np.ndarray
    runs: Runs


class ClosedLoop:
    """Runs the goal's schedule, then holds its last set points against an unmeasured load.

    The goal must list every signal, in the model's order. All controllers meet the same noise.
    """

    def __init__(
        self, model: PlantModel, goal: Goal, settling: float, rng: np.random.Generator
    ) -> None:
        self.model, self.goal, self.steps_taken = model, goal, 0
        self.steps = round(goal.duration / model.dt)
        self.settling = int(np.clip(settling / model.dt, 50, MAX_SETTLING_STEPS))
        times = np.arange(self.steps + self.settling).clip(0, self.steps - 1) * model.dt
        self.set_points = goal.set_points(times)
        self.tracked = [list(goal.outputs).index(name) for name in goal.tracked]
        self.disturbances = goal.disturbance_values(times)
        self.low, self.high = goal.input_limits

        self.starts = model.equilibria(goal.start, self.disturbances[0])
        self.initial = model.holding_inputs(self.starts).clip(self.low, self.high)
        conditions = np.hstack([self.set_points, self.disturbances])
        rows = np.unique(conditions, axis=0, return_index=True)[1]
        rows = np.unique(
            [
                *rows[np.linspace(0, len(rows) - 1, 4).astype(int)],
                *conditions.argmin(0),
                *conditions.argmax(0),
            ]
        )
        self.operating_points = {int(row): self._at_set_points(row) for row in rows}
        points = [
            (member, points[index])
            for index, member in enumerate(model.members)
            for points in list(self.operating_points.values())[: None if member.curved else 1]
        ]
        self.linearised = Linearised(model, points, len(times))

        # The load pushes each input towards the middle of its range, so that it can be rejected.
        upper = model.holding_inputs(self._at_set_points(-1)) > (self.low + self.high) / 2
        loads = np.zeros((len(times), len(self.low)))
        loads[self.steps :] = np.where(upper, LOAD, -LOAD) * (self.high - self.low)
        self.drives = model.drives.standard(
            np.hstack([loads + model.drives.mean[: len(upper)], self.disturbances])
        )
        self.redraw_noise(rng)

    def redraw_noise(self, rng: np.random.Generator) -> None:
        shape = len(self.model.members), len(self.set_points), len(self.model.outputs)
        self.noise = self.model.white_noise * rng.normal(size=shape)

    def _at_set_points(self, row: int) -> list[Equilibrium]:
        outputs = np.full(len(self.model.outputs), np.nan)
        outputs[self.tracked] = self.set_points[row]
        return self.model.equilibria(outputs, self.disturbances[row])

    def margins(self, controller: Controller) -> Margins:
        z, outputs = self.linearised.z, len(self.model.outputs)
        feedback = np.zeros((len(z), len(self.low), outputs + self.disturbances.shape[1]), complex)
        feedback[..., controller.wiring(self.goal)] = controller.response(z)
        with np.errstate(all="ignore"):
            return self.linearised.margins(feedback[..., :outputs])

    def _run(self, controller: Controller) -> Runs:
        model, outputs, count = self.model, len(self.model.outputs), len(self.low)
        shape = self.noise.shape[:2]
        signals = np.empty((*shape, outputs + self.disturbances.shape[1]))
        signals[..., outputs:] = self.disturbances
        applied, targets = np.empty((*shape, count)), controller.targets(self.set_points)
        scale = np.array(
            [(each.mean, each.spread) for each in model.outputs + model.inputs]
        ).T.copy()
        for index, (member, start) in enumerate(zip(model.members, self.starts, strict=True)):
            kernels.closed_loop(
                controller.law,
                controller.new_memory(),
                controller.wiring(self.goal),
                targets,
                member.packed,
                start.states.copy(),
                member.scratch(),
                (np.zeros(outputs), model.clips, self.noise[index], model.resolution),
                scale,
                np.vstack([start.inputs, self.drives]),
                signals[index],
                applied[index],
            )
            self.steps_taken += shape[1]
        return Runs(signals[..., :outputs], applied)

    def imagine(self, controller: Controller) -> Imagined:
        whole = self._run(controller)
        runs = Runs(*(part[:, : self.steps] for part in whole))
        settled = whole.readings[:, -(self.settling // 5) :, self.tracked].mean(axis=1)
        return Imagined(
            self.goal.cost(*runs, self.model.dt),
            travel(runs.inputs).mean(axis=0),
            np.abs(settled - self.set_points[-1]).max(axis=0),
            self.goal.beyond_limits(runs.readings).max(axis=(0, 1)),
            runs,
        )

    @property
    def offsets_allowed(self) -> np.ndarray:
        """A tenth of the tolerance, and what noise alone leaves in a mean."""
        tolerances = np.array([self.goal.outputs[name].tolerance for name in self.goal.tracked])
        noise = self.model.reading_noise[self.tracked]
        return 0.1 * tolerances + 3 * noise / np.sqrt(self.settling // 5)
