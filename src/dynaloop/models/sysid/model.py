"""A model fitted to logs: an ensemble, with the names, units and ranges of its signals."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dynaloop.core.protocols import Array
from dynaloop.data.checks import Sensor
from dynaloop.data.log import Log
from dynaloop.models.base import BaseModel
from dynaloop.models.sysid.channel import Channel
from dynaloop.models.sysid.member import Equilibrium, Member, Signals
from dynaloop.models.sysid.select import consensus
from dynaloop.models.sysid.system import System


@dataclass(frozen=True)
class Signal:
    """A column of the log. Its standard value is `(value - mean) / spread`."""

    name: str
    mean: float
    spread: float
    low: float
    high: float
    first: float

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "Signal":
        known = values[np.isfinite(values)]
        figures = known.mean(), known.std(), known.min(), known.max(), known[0]
        return cls(name, *map(float, figures))


@dataclass(frozen=True, eq=False)
class Scale:
    """Between engineering units and standard units, for a group of signals."""

    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, signals: tuple[Signal, ...]) -> "Scale":
        return cls(np.array([s.mean for s in signals]), np.array([s.spread for s in signals]))

    def standard(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.spread

    def physical(self, values: np.ndarray) -> np.ndarray:
        return values * self.spread + self.mean


@dataclass(frozen=True, eq=False)
class PlantModel(BaseModel):
    """Its actions are the inputs and then the disturbances, and it steps every `dt` seconds.

    A state holds each member's own states and biases, and then the recent actions. An episode
    starts at rest, and what is observed later corrects the biases.
    """

    dt: float
    inputs: tuple[Signal, ...]
    disturbances: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    sensors: tuple[Sensor, ...]
    members: tuple[Member, ...] = ()

    @cached_property
    def drives(self) -> Scale:
        return Scale.of(self.inputs + self.disturbances)

    @cached_property
    def readings(self) -> Scale:
        return Scale.of(self.outputs)

    @cached_property
    def clips(self) -> np.ndarray:
        limits = np.array([(each.low, each.high) for each in self.sensors], dtype=float).T
        limits = np.where(np.isnan(limits), [[-np.inf], [np.inf]], limits)
        return np.ascontiguousarray(self.readings.standard(limits).T)

    def signals(self, log: Log) -> Signals:
        """A log on this model's clock, with a stretch for each episode."""
        ends = np.cumsum(log.lengths)
        stretches = np.column_stack([ends - log.lengths, ends] * 2)
        inputs = np.ascontiguousarray(self.drives.standard(log.inputs))
        return Signals(inputs, self.readings.standard(log.outputs), stretches, self.clips)

    @cached_property
    def resolution(self) -> np.ndarray:
        return np.array([sensor.resolution for sensor in self.sensors])

    @cached_property
    def _noise_variance(self) -> np.ndarray:
        shown = [[channel.noise for channel in member.channels] for member in self.members]
        return np.min(shown, axis=0) * self.readings.spread**2

    @cached_property
    def reading_noise(self) -> np.ndarray:
        return np.sqrt(np.maximum(self._noise_variance, self.resolution**2 / 12))

    @cached_property
    def white_noise(self) -> np.ndarray:
        """What the log showed, less what rounding to the sensor's resolution will add."""
        unrounded = self._noise_variance - self.resolution**2 / 12
        return np.sqrt(np.maximum(unrounded, (0.15 * self.resolution) ** 2))

    def equilibria(self, outputs: np.ndarray, disturbances: np.ndarray) -> list[Equilibrium]:
        """Each member's, at these outputs. NaN leaves one free."""
        drives = np.concatenate([np.full(len(self.inputs), np.nan), disturbances])
        standard = self.readings.standard(outputs), self.drives.standard(drives)
        return [member.equilibrium(*standard) for member in self.members]

    def holding_inputs(self, points: list[Equilibrium]) -> np.ndarray:
        """The inputs that hold the plant there, as the members' median."""
        drives = np.median([point.inputs for point in points], axis=0)
        return self.drives.physical(drives)[: len(self.inputs)]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.outputs), len(self.drives.mean)

    @property
    def starts(self) -> np.ndarray:
        return np.array([[signal.first for signal in self.outputs]])

    def starting_in(self, disturbances: np.ndarray) -> Self:
        """The same model, whose episodes start at rest under these disturbances."""
        pairs = zip(self.disturbances, disturbances.tolist(), strict=True)
        return replace(self, disturbances=tuple(replace(s, first=value) for s, value in pairs))

    def member(self, rng: np.random.Generator) -> Self:
        return replace(self, members=(self.members[rng.integers(len(self.members))],))

    def _parts(self, state: np.ndarray) -> list[list[np.ndarray]]:
        """For each member, views of its states, its biases and its recent actions."""
        outputs, drives = self.sizes
        shapes = [
            shape
            for each in self.members
            for shape in (
                (outputs, each.orders.max()),
                (outputs,),
                (each.longest_delay + 2, drives),
            )
        ]
        parts = np.split(state, np.cumsum([math.prod(shape) for shape in shapes[:-1]]), axis=1)
        views = [
            part.reshape(len(state), *shape) for part, shape in zip(parts, shapes, strict=True)
        ]
        return [views[first : first + 3] for first in range(0, len(views), 3)]

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        if state is None:
            first = np.array([signal.first for signal in self.disturbances])
            state = np.array([self._at_rest(self.equilibria(row, first)) for row in observation])
        else:
            state = self.step(state, action)[0]
        for states, biases, _ in self._parts(state):
            biases[:] = self.readings.standard(observation) - states[..., 0]
        return state

    def _at_rest(self, points: list[Equilibrium]) -> np.ndarray:
        parts = [
            (
                point.states,
                np.zeros(len(self.outputs)),
                np.tile(point.inputs, each.longest_delay + 2),
            )
            for each, point in zip(self.members, points, strict=True)
        ]
        return np.concatenate([part for own in parts for part in own], axis=None)

    def step(self, state: Array, action: Array, noise: Array = 0.0) -> tuple[Array, Array]:
        state, readings = np.array(state, float), []
        for member, (states, biases, recent) in zip(self.members, self._parts(state), strict=True):
            recent[:, :-1], recent[:, -1] = recent[:, 1:], self.drives.standard(action)
            ends = recent.shape[1] * np.arange(1, len(state) + 1)[:, None]
            stretches = ends - np.array([1, 0, recent.shape[1], 0])  # the newest row of each
            inputs = np.concatenate(recent)
            following = states.copy()
            member.run(
                Signals(inputs, np.empty(0), stretches, self.clips), following, biases.copy()
            )
            states[:] = following
            readings.append((following[..., 0] + biases).clip(*self.clips.T))
        return state, self.readings.physical(consensus(readings)) + noise * self.reading_noise

    def free_run(self, data: Signals, warmup: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The members' consensus, lowest and highest, from the inputs and the warm-up alone."""
        runs = [member.free_run(data, warmup) for member in self.members]
        physical = self.readings.physical
        return physical(consensus(runs)), physical(np.min(runs, 0)), physical(np.max(runs, 0))

    def step_responses(self, steps: int) -> np.ndarray:
        """Change in output per unit of each drive, of the shape (member, drive, step, output).

        The step is small, and taken from rest at the outputs' mean.
        """
        count, size = len(self.drives.mean), 0.2
        responses = np.empty((len(self.members), count, steps, len(self.outputs)))
        unclipped = np.full_like(self.clips, np.inf) * [-1, 1]
        for index, member in enumerate(self.members):
            point = member.equilibrium(np.zeros(len(self.outputs)), np.full(count, np.nan))
            inputs = np.tile(point.inputs, (count + 1, steps + 1, 1))
            inputs[1:, 1:] += size * np.eye(count)[:, None]
            firsts = np.arange(count + 1)[:, None] * (steps + 1)
            stretches = firsts + np.array([1, steps + 1, 0, steps + 1])
            data = Signals(inputs.reshape(-1, count), np.empty(0), stretches, unclipped)
            starts = np.tile(point.states, (count + 1, 1, 1))
            runs = _causal(member).run(data, starts, np.zeros(starts.shape[:2]))
            runs = runs.reshape(count + 1, steps, -1)
            responses[index] = (runs[1:] - runs[0]) / size
        return responses * self.readings.spread / self.drives.spread[:, None, None]

    def to_dict(self) -> dict[str, Any]:
        groups = ("inputs", "disturbances", "outputs", "sensors")
        return {
            "dt": self.dt,
            **{group: [asdict(each) for each in getattr(self, group)] for group in groups},
            "members": [[asdict(each) for each in member.channels] for member in self.members],
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "PlantModel":
        """Raises ValueError where sizes disagree, because the kernels do not check them."""
        inputs, disturbances, outputs = (
            tuple(Signal(**each) for each in stored[group])
            for group in ("inputs", "disturbances", "outputs")
        )
        sensors = tuple(Sensor(**each) for each in stored["sensors"])
        count = len(inputs) + len(disturbances)
        members = tuple(Member(tuple(map(_channel, each)), count) for each in stored["members"])
        if {len(sensors), *(len(member.channels) for member in members)} != {len(outputs)} or any(
            channel.system.inputs not in (count, count + len(outputs) - 1)
            for member in members
            for channel in member.channels
        ):
            raise ValueError("its sizes disagree")
        return cls(float(stored["dt"]), inputs, disturbances, outputs, sensors, members)


def _channel(stored: dict[str, Any]) -> Channel:
    system = System(**stored["system"] | {"theta": np.array(stored["system"]["theta"], float)})
    if system.order < 1 or system.units < 0 or system.parts.delays.shape != (system.inputs,):
        raise ValueError("its sizes disagree")
    mean = np.array(stored["mean"], float).reshape(system.order)
    covariance = np.array(stored["covariance"], float).reshape(system.order, system.order)
    return Channel(system, mean, covariance, float(stored["error"]), float(stored["noise"]))


def _causal(member: Member) -> Member:
    """A negative delay is only a logger's habit: it wrote each input beside its result."""
    channels = []
    for channel in member.channels:
        system = replace(channel.system, theta=channel.system.theta.copy())
        system.parts.delays.clip(0, None, out=system.parts.delays)
        channels.append(replace(channel, system=system))
    return replace(member, channels=tuple(channels))
