"""A logged trial of a controller, and whether that controller can have made it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.log import Episode
from dynaloop.planning.goal import Goal
from dynaloop.planning.pid.controller import Controller

LEAST_COVERED = 0.95  # of the goal's duration
BLOCKS = 30
MAX_MISMATCH = 0.35
LEAST_MOVE = 0.02  # of an input's range: less than this in a whole trial identifies nothing


@dataclass(frozen=True, eq=False)
class Trial:
    """Rows on the controller's clock, with the goal's signals in the goal's order.

    Attributes:
        logged: The readings as written, bad ones too.
        valid: Which of them are good.
    """

    source: str
    logged: np.ndarray
    valid: np.ndarray
    inputs: np.ndarray
    disturbances: np.ndarray

    @classmethod
    def of(cls, raw: Episode, checked: Episode, goal: Goal, steps: int) -> "Trial":
        valid = np.isfinite(checked.outputs[:steps])
        logged = np.where(valid, checked.outputs[:steps], raw.outputs[:steps])
        drives = np.hsplit(checked.inputs[:steps], [len(goal.inputs)])
        return cls(checked.source, logged, valid, *drives)

    @cached_property
    def readings(self) -> np.ndarray:
        return self.bridged(self.logged)

    def bridged(self, readings: np.ndarray) -> np.ndarray:
        """These readings, interpolated wherever the trial's own are bad."""
        rows, pairs = np.arange(len(readings)), zip(readings.T, self.valid.T, strict=True)
        return np.column_stack([np.interp(rows, rows[good], y[good]) for y, good in pairs])


def common_steps(episodes: list[Episode], goal: Goal, dt: float) -> int:
    """How many steps of the goal every trial covers."""
    steps = min(goal.steps(dt), *(len(each.times) for each in episodes))
    for each in episodes:
        seconds = len(each.times) * dt
        if seconds < LEAST_COVERED * goal.duration:
            raise DynaloopError(
                f"{each.source} has a run of only {seconds:g} s without a gap, and a trial "
                f"of this goal takes {goal.duration:g} s. Give whole trials, from their first row."
            )
        if np.isnan(each.outputs[:steps]).all(axis=0).any():
            raise DynaloopError(f"{each.source} has a trial with no good reading. Leave it out.")
    return steps


def block_sums(rows: np.ndarray, blocks: int) -> np.ndarray:
    return np.add.reduceat(rows, np.unique(np.arange(blocks) * len(rows) // blocks))


def replay(trial: Trial, controller: Controller, goal: Goal) -> tuple[float, np.ndarray]:
    """The share of the inputs' movement that the controller does not explain, and what it read.

    Movement from block to block is compared, so that a logger's rounding and timing, or another
    start of the integral, matter little. A bad reading may or may not have reached the controller.
    """
    set_points = goal.set_points(np.arange(len(trial.inputs)) * controller.dt)
    initial = [each.initial for each in controller.actuators]
    least = LEAST_MOVE * np.ptp(goal.input_limits, axis=0)

    def mismatch(replayed: np.ndarray, logged: np.ndarray) -> float:
        sizes = block_sums(np.ones_like(logged), BLOCKS)
        means = [block_sums(inputs, BLOCKS) / sizes for inputs in (replayed, logged)]
        moves = np.diff([[initial, *each] for each in means], axis=1)
        missed = np.abs(moves[0] - moves[1]).sum(axis=0)
        return float(np.max(missed / (np.abs(moves).sum(axis=1).mean(axis=0) + least)))

    bridged, found = trial.readings, []
    with_faults = np.where(np.isnan(trial.logged), bridged, trial.logged), trial.logged
    for read in (bridged,) if trial.valid.all() else (bridged, *with_faults):
        signals = np.hstack([read, trial.disturbances])[:, controller.wiring(goal)]
        replayed = controller.replay(signals, set_points)
        late = mismatch(replayed[:-1], trial.inputs[1:])  # logged beside the reading that followed
        found.append((min(mismatch(replayed, trial.inputs), late), read))
    return min(found, key=lambda each: each[0])


def identity_notes(
    trials: dict[str, list[Trial]], controllers: dict[str, Controller], goal: Goal
) -> list[str]:
    """One for each trial that was not made by the controller that it is given for."""
    notes = []
    for role, other in (("old", "new"), ("new", "old")):
        for trial in trials[role]:
            own, rival = (replay(trial, controllers[each], goal)[0] for each in (role, other))
            if rival < min(0.5 * own, MAX_MISMATCH):
                notes.append(
                    f"{trial.source} is given as {role}, but its inputs are those of the "
                    f"{other} controller. Check which log is which."
                )
            elif own > MAX_MISMATCH:
                notes.append(
                    f"The inputs in {trial.source} are not what the {role} controller gives "
                    "for its readings and the goal's set points. Check its gains against the "
                    "goal, and that the trial starts at the log's first row."
                )
    return list(dict.fromkeys(notes))[:10]
