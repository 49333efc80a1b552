"""A controller in engineering units. A PID is the case with one reading for each input."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from dynaloop.core.errors import DynaloopError
from dynaloop.core.settings import Settings
from dynaloop.data.transitions import observation_rows
from dynaloop.planning.goal import Goal, Number
from dynaloop.planning.pid import kernels

Numbers = tuple[float, ...]


class Reading(Settings):
    """A signal that the controller reads.

    Attributes:
        rest: What it is compared with if it has no set point.
        filter: The time constant, in seconds, of a first-order filter on it.
        valid: The sensor's range. A reading outside it is a fault, like NaN.
    """

    name: str
    has_set_point: bool
    rest: float
    filter: Annotated[float, Field(ge=0)] = 0.0
    valid: tuple[Number, Number] = (-kernels.LARGEST_READING, kernels.LARGEST_READING)


class Actuator(Settings):
    """One input of the plant, with a gain of each kind for each reading.

    With e = set point - filtered reading, and before the limits:

        input = bias + kp e + ki (integral of e) - kd (rate of the filtered reading)
                + feedforward (set point - rest)

    Attributes:
        safe: Where the input goes, within its rate limit, while any reading is faulty.
        initial: Where the input is taken to be before the first step.
    """

    name: str
    kp: Numbers
    ki: Numbers
    kd: Numbers
    feedforward: Numbers = Field(alias="ahead")  # its name in files
    bias: float
    min: float
    max: float
    rate_limit: Annotated[float, Field(gt=0)] | None
    safe: float
    initial: float


class Controller(Settings):
    """Runs every `dt` seconds."""

    dt: Annotated[float, Field(gt=0)]
    readings: Annotated[tuple[Reading, ...], Field(min_length=1)]
    actuators: Annotated[tuple[Actuator, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for each in self.actuators:
            sizes = {len(gains) for gains in (each.kp, each.ki, each.kd, each.feedforward)}
            inside = all(each.min <= value <= each.max for value in (each.safe, each.initial))
            if sizes != {len(self.readings)} or not inside:
                raise ValueError(f"The gains or limits of {each.name!r} disagree. Improve again.")
        return self

    @cached_property
    def law(self) -> kernels.Law:
        gains = np.array([(a.kp, a.ki, a.kd, a.feedforward) for a in self.actuators]).swapaxes(0, 1)
        gains = gains * np.array([1, self.dt, 1 / self.dt, 1])[:, None, None]
        limits = [
            (
                a.bias,
                a.min,
                a.max,
                a.rate_limit * self.dt if a.rate_limit else 2 * (a.max - a.min),
                a.safe,
                a.initial,
            )
            for a in self.actuators
        ]
        taps = [
            (each.rest, self.dt / (self.dt + each.filter), *each.valid) for each in self.readings
        ]
        return gains.copy("C"), np.array(limits).T.copy("C"), np.array(taps).T.copy("C")

    @property
    def tracked(self) -> list[int]:
        return [index for index, each in enumerate(self.readings) if each.has_set_point]

    def wiring(self, goal: Goal) -> np.ndarray:
        """Where its readings are among the goal's outputs and disturbances."""
        names = [*goal.outputs, *goal.disturbances]
        return np.array([names.index(reading.name) for reading in self.readings])

    def new_memory(self) -> np.ndarray:
        memory = np.zeros((6, max(len(self.readings), len(self.actuators))))
        memory[kernels.APPLIED, : len(self.actuators)] = self.law[1][kernels.INITIAL]
        return memory

    def targets(self, set_points: np.ndarray) -> np.ndarray:
        """Rows of set points, widened to all the readings."""
        targets = np.tile(self.law[2][kernels.REST], (len(set_points), 1))
        targets[:, self.tracked] = set_points
        return targets

    def replay(self, readings: ArrayLike, set_points: ArrayLike) -> np.ndarray:
        """The inputs that a fresh controller gives for these rows of readings and set points."""
        read, wanted = np.array(readings, float, order="C"), np.array(set_points, float)
        if (read.shape[1:], wanted.shape) != (
            (len(self.readings),),
            (len(read), len(self.tracked)),
        ):
            raise DynaloopError(
                f"Give rows of {len(self.readings)} readings, and as many rows of "
                f"{len(self.tracked)} set points."
            )
        applied = np.empty((len(read), len(self.actuators)))
        kernels.replay(self.law, self.new_memory(), read, self.targets(wanted), applied)
        return applied

    def response(self, z: np.ndarray) -> np.ndarray:
        """Minus the transfer function from readings to inputs, as (z, input, reading)."""
        gains, _, taps = self.law
        change = (1 - 1 / z)[:, None, None]
        smoothing = taps[kernels.SMOOTHING]
        filtered = smoothing / (smoothing + (1 - smoothing) * change)
        return (gains[kernels.P] + gains[kernels.I] / change + gains[kernels.D] * change) * filtered


@dataclass(frozen=True)
class ControllerPolicy:
    """A controller as a `Policy`. Its state holds the filters and integrals.

    An observation begins with the goal's outputs, its disturbances and its set points.
    """

    controller: Controller
    goal: Goal

    @property
    def goal_signals(self) -> str:
        return self.goal.signals(self.controller.dt)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        controller, size = self.controller, self.goal.observed
        rows, fresh = observation_rows(observation, size, or_more=True), controller.new_memory()
        memory = np.tile(fresh, (len(rows), 1, 1)) if state is None else np.array(state, float)
        if memory.shape != (len(rows), *fresh.shape):
            raise DynaloopError("That state does not fit. Pass what the last predict() gave.")
        if episode_start is not None:
            memory[np.broadcast_to(episode_start, len(rows)).astype(bool)] = fresh
        readings = np.ascontiguousarray(rows[:, controller.wiring(self.goal)])
        targets = controller.targets(rows[:, size - len(controller.tracked) : size])
        applied = np.empty((len(rows), 1, len(controller.actuators)))
        for own, read, wanted, out in zip(memory, readings, targets, applied, strict=True):
            kernels.replay(controller.law, own, read[None], wanted[None], out)
        return applied[:, 0] if np.ndim(observation) > 1 else applied[0, 0], memory
