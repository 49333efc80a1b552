"""What an engineer wants of a controller, in engineering units, and what a run then costs."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from dynaloop.core.settings import Settings

LIMIT_PRICE = 100  # a reading beyond a limit costs this many times an error of the same size

Number = Annotated[float, Field(ge=-1e30, le=1e30)]
Positive = Annotated[float, Field(ge=1e-30, le=1e30)]
Price = Annotated[float, Field(ge=0, le=1e30)]


def _as_schedule(value: Any) -> Any:
    return value if isinstance(value, list | tuple | np.ndarray) else [(0, value)]


Schedule = Annotated[
    tuple[tuple[Number, Number], ...], BeforeValidator(_as_schedule), Field(min_length=1)
]
"""Pairs of (seconds, value), each held until the next. One number is a constant."""


def values_at(schedule: Schedule, times: np.ndarray) -> np.ndarray:
    starts, values = np.array(schedule).T
    return values[np.searchsorted(starts, times * (1 + 1e-12), side="right") - 1]


class _Measured(Settings):
    """`valid` is the sensor's range. A reading outside it is a fault."""

    valid: tuple[Number, Number] | None = None

    @property
    def levels(self) -> list[float]:
        """The values that the goal expects it to take."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _readable(self) -> Self:
        low, high = self.valid or (-np.inf, np.inf)
        if low >= high:
            raise ValueError(f"valid is [{low:g}, {high:g}]. Give the lower reading first.")
        for value in self.levels:
            if not low <= value <= high:
                raise ValueError(f"valid leaves out {value:g}, which a trial reaches. Widen it.")
        return self

    @field_validator("set_points", "values", check_fields=False)
    @classmethod
    def _in_order(cls, schedule: Schedule | None, info: Any) -> Schedule | None:
        times = [time for time, _ in schedule or [(0, 0)]]
        if times[0] != 0 or times != sorted(set(times)):
            raise ValueError(
                f"The times in {info.field_name} must start at 0 and rise. Reorder them."
            )
        return schedule


class OutputGoal(_Measured):
    """`tolerance` is the error that costs 1."""

    set_points: Schedule | None = None
    start: Number | None = None
    tolerance: Positive = 1.0
    min: Number | None = None
    max: Number | None = None

    @property
    def levels(self) -> list[float]:
        start = [] if self.start is None else [self.start]
        return start + [value for _, value in self.set_points or ()]

    @property
    def limits(self) -> tuple[float, float]:
        return -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max

    @model_validator(mode="after")
    def _possible(self) -> Self:
        low, high = self.limits
        if low >= high:
            raise ValueError(f"min is {low:g}, which is not below max. Correct one of them.")
        for _, value in self.set_points or ():
            if not low <= value <= high:
                raise ValueError(f"set_points has {value:g}, outside min and max. Change either.")
        return self


class InputGoal(Settings):
    """`controls` names the output that this input's PID reads.

    `logged_late` is how many seconds late the log may show its changes, if not as `fit` found.
    """

    min: Number
    max: Number
    rate_limit: Positive | None = None
    safe: Number | None = None
    effort_price: Price = 0.0
    travel_price: Price = 0.0
    controls: str | None = None
    logged_late: Price | None = None

    @property
    def fallback(self) -> float:
        return min(max(0.0, self.min), self.max) if self.safe is None else self.safe

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min is {self.min:g}, which is not below max. Correct one of them.")
        if not self.min <= self.fallback <= self.max:
            raise ValueError(f"safe is {self.safe:g}, outside min and max. Put it between them.")
        return self


class DisturbanceGoal(_Measured):
    values: Schedule

    @property
    def levels(self) -> list[float]:
        return [value for _, value in self.values]


class Pid(Settings):
    """In parallel form, with times in seconds. With no gains, the input stays at `bias`."""

    kp: Number = 0.0
    ki: Number = 0.0
    kd: Number = 0.0
    filter: Price = 0.0
    bias: Number | None = None


class Goal(Settings):
    """`baseline` is a PID for each input, or the folder of an earlier improvement."""

    format: Literal[1] = 1
    duration: Positive
    policy: Annotated[Literal["pid", "linear"], BeforeValidator(lambda name: str(name).lower())] = (
        "pid"
    )
    phase_margin: Annotated[float, Field(ge=0, le=120)] = 45.0
    gain_margin: Annotated[float, Field(ge=1, le=100)] = 2.0
    max_sensitivity: Annotated[float, Field(gt=1, le=100)] | None = None
    latency: Price | None = None
    max_travel: Positive = 2.0
    outputs: dict[str, OutputGoal]
    inputs: dict[str, InputGoal]
    disturbances: dict[str, DisturbanceGoal] = Field(default_factory=dict)
    baseline: dict[str, Pid] | str

    @property
    def sensitivity_limit(self) -> float:
        """By default 2, or what a loop has at the goal's margins if they are looser than that."""
        distance = min(0.5, 1 - 1 / self.gain_margin, 2 * np.sin(np.radians(self.phase_margin) / 2))
        return self.max_sensitivity or float(1 / max(distance, 0.01))

    @property
    def tracked(self) -> list[str]:
        return [name for name, wish in self.outputs.items() if wish.set_points]

    def steps(self, dt: float) -> int:
        """In one trial."""
        return round(self.duration / dt)

    def set_points(self, times: np.ndarray) -> np.ndarray:
        schedules = [wish.set_points for wish in self.outputs.values() if wish.set_points]
        return np.column_stack([values_at(schedule, times) for schedule in schedules])

    def disturbance_values(self, times: np.ndarray) -> np.ndarray:
        values = [values_at(wish.values, times) for wish in self.disturbances.values()]
        return np.array(values).reshape(-1, len(times)).T

    @property
    def start(self) -> np.ndarray:
        return np.array([wish.start for wish in self.outputs.values()], dtype=float)

    @property
    def input_limits(self) -> np.ndarray:
        return np.array([(wish.min, wish.max) for wish in self.inputs.values()]).T

    @property
    def observed(self) -> int:
        """How many outputs, disturbances and set points there are."""
        return len(self.outputs) + len(self.disturbances) + len(self.tracked)

    def signals(self, dt: float) -> str:
        """What its controller reads and sets, in order, and how often."""
        read = [*self.outputs, *self.disturbances, *(f"set point of {n}" for n in self.tracked)]
        return f"[{', '.join(read)}] to [{', '.join(self.inputs)}] every {dt:g} s"

    def beyond_limits(self, readings: np.ndarray) -> np.ndarray:
        low, high = np.array([wish.limits for wish in self.outputs.values()]).T
        outputs = readings[..., : len(low)]
        return np.abs(outputs - outputs.clip(low, high))

    def step_costs(self, readings: np.ndarray, inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The cost of each step, apart from travel."""
        total = np.abs(inputs) @ [wish.effort_price for wish in self.inputs.values()]
        for index, wish in enumerate(self.outputs.values()):
            read = readings[..., index]
            if wish.set_points:
                total += ((read - values_at(wish.set_points, times)) / wish.tolerance) ** 2
            if wish.min is not None or wish.max is not None:
                total += LIMIT_PRICE * ((read - read.clip(*wish.limits)) / wish.tolerance) ** 2
        return total

    def travel_cost(self, moved: np.ndarray) -> np.ndarray:
        return moved @ [wish.travel_price for wish in self.inputs.values()] / self.duration

    def cost(self, readings: np.ndarray, inputs: np.ndarray, dt: float) -> np.ndarray:
        """Of runs with the axes (..., step, signal), imagined or measured alike."""
        each = self.step_costs(readings, inputs, np.arange(readings.shape[-2]) * dt)
        return each.mean(axis=-1) + self.travel_cost(travel(inputs))


def travel(inputs: np.ndarray) -> np.ndarray:
    """How far each input moved in all, up and down."""
    return np.abs(np.diff(inputs, axis=-2)).sum(axis=-2)
