"""A goal played out in imagination, on every member of the ensemble, with sensor noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynaloop.models.sysid.member import Equilibrium
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import Goal, travel
from dynaloop.planning.pid import kernels
from dynaloop.planning.pid.controller import Controller
from dynaloop.planning.pid.margins import Linearised, LoadRejection, Margins
from dynaloop.planning.pid.reaction import Reactions, delayed, response_time
from dynaloop.planning.pid.sensors import valid_ranges

LOAD = 0.05  # of each input's range
SETTLING = 6  # times the plant's response time, for rejecting a load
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
        beyond_limits: How far each output passes its limits, on the worst member.
    """

    costs: np.ndarray
    travel: np.ndarray
    beyond_limits: np.ndarray
    runs: Runs


def run_loop(
    model: PlantModel,
    goal: Goal,
    controller: Controller,
    starts: list[Equilibrium],
    noise: np.ndarray,
    set_points: np.ndarray,
    disturbances: np.ndarray,
    drives: np.ndarray,
) -> Runs:
    """Each member from its start, with its `noise`. `drives` are the loads, in standard units."""
    outputs, shape = len(model.outputs), (len(starts), len(drives))
    signals = np.empty((*shape, outputs + disturbances.shape[1]))
    signals[..., outputs:] = disturbances
    applied, targets = np.empty((*shape, len(model.inputs))), controller.targets(set_points)
    scale = np.array([(s.mean, s.spread) for s in model.outputs + model.inputs]).T.copy()
    for index, (member, start) in enumerate(zip(model.members, starts, strict=True)):
        kernels.closed_loop(
            controller.law,
            controller.new_memory(),
            controller.wiring(goal),
            targets,
            member.packed,
            start.states.copy(),
            member.scratch(),
            (np.zeros(outputs), model.clips, noise[index], model.resolution),
            scale,
            np.vstack([start.inputs, drives]),
            signals[index],
            applied[index],
        )
    return Runs(signals[..., :outputs], applied)


class ClosedLoop:
    """Runs the goal's schedule, and analyses the loop at its set points.

    The goal must list every signal, in the model's order. All controllers meet the same noise.

    Args:
        logged_late: For each input, the seconds by which the log may have shown its changes late.
            The plant's dead time is then longer than the model's by as much.
    """

    def __init__(
        self,
        model: PlantModel,
        goal: Goal,
        found: Reactions,
        logged_late: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.goal, self.steps_taken = model, goal, 0
        self.extra_delays = logged_late + (model.dt if goal.latency is None else goal.latency)
        self.reactions = delayed(found, self.extra_delays)
        self.response_time = response_time(goal, self.reactions)
        self.steps = goal.steps(model.dt)
        settling = SETTLING * self.response_time / model.dt
        self.settling = int(np.clip(settling, 50, MAX_SETTLING_STEPS))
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
            (member, rests[index])
            for index, member in enumerate(model.members)
            for rests in list(self.operating_points.values())[: None if member.curved else 1]
        ]
        delays = (self.extra_delays / model.dt).round(6)
        self.linearised = Linearised(model, points, len(times), self.settling // SETTLING, delays)
        unloaded = np.tile(model.drives.mean[: len(self.low)], (len(times), 1))
        self.drives = model.drives.standard(np.hstack([unloaded, self.disturbances]))
        self.redraw_noise(rng)

    def redraw_noise(self, rng: np.random.Generator) -> None:
        shape = len(self.model.members), len(self.set_points), len(self.model.outputs)
        self.noise = self.model.white_noise * rng.normal(size=shape)

    def _at_set_points(self, row: int) -> list[Equilibrium]:
        outputs = np.full(len(self.model.outputs), np.nan)
        outputs[self.tracked] = self.set_points[row]
        return self.model.equilibria(outputs, self.disturbances[row])

    def _feedback(self, controller: Controller) -> np.ndarray:
        z, outputs = self.linearised.z, len(self.model.outputs)
        feedback = np.zeros((len(z), len(self.low), outputs + self.disturbances.shape[1]), complex)
        feedback[..., controller.wiring(self.goal)] = controller.response(z)
        return feedback[..., :outputs]

    def margins(self, controller: Controller) -> Margins:
        with np.errstate(all="ignore"):
            return self.linearised.margins(self._feedback(controller))

    def load_rejection(self, controller: Controller) -> LoadRejection:
        """For the outputs that have set points, with time in seconds."""
        found = self.linearised.load_rejection(self._feedback(controller), self.high - self.low)
        return LoadRejection(*(part[:, self.tracked] * self.model.dt for part in found))

    def _run(self, controller: Controller, drives: np.ndarray) -> Runs:
        """For as many steps as `drives` has rows."""
        self.steps_taken += len(self.starts) * len(drives)
        schedule = self.set_points, self.disturbances[: len(drives)], drives
        return run_loop(self.model, self.goal, controller, self.starts, self.noise, *schedule)

    def imagine(self, controller: Controller) -> Imagined:
        runs = self._run(controller, self.drives[: self.steps])
        return Imagined(
            self.goal.cost(*runs, self.model.dt),
            travel(runs.inputs).mean(axis=0),
            self.goal.beyond_limits(runs.readings).max(axis=(0, 1)),
            runs,
        )

    def offsets(self, controller: Controller) -> np.ndarray:
        """What is left of a load that comes after the schedule, in the worse direction."""
        holding = self.model.holding_inputs(self._at_set_points(-1)).clip(self.low, self.high)
        most, offsets = LOAD * (self.high - self.low), []
        for limit in (self.low, self.high):
            drives, count = self.drives.copy(), len(limit)
            load = ((holding - limit) / 2).clip(-most, most)  # one that the inputs can cancel
            drives[self.steps :, :count] += load / self.model.drives.spread[:count]
            settled = self._run(controller, drives).readings[:, -(self.settling // 5) :]
            offsets.append(settled[..., self.tracked].mean(axis=1) - self.set_points[-1])
        return np.abs(offsets).max(axis=(0, 1))

    @cached_property
    def valid_ranges(self) -> dict[str, tuple[float, float]]:
        return valid_ranges(self.model, self.goal, self.reactions)

    @property
    def offsets_allowed(self) -> np.ndarray:
        """A tenth of the tolerance, and what noise alone leaves in a mean."""
        tolerances = np.array([self.goal.outputs[name].tolerance for name in self.goal.tracked])
        noise = self.model.reading_noise[self.tracked]
        return 0.1 * tolerances + 3 * noise / np.sqrt(self.settling // 5)
