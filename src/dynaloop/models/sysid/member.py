"""One plausible model of the whole plant: a channel for each output, in standard units."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dynaloop.models.sysid import kernels
from dynaloop.models.sysid.channel import Channel
from dynaloop.models.sysid.system import Record


@dataclass(frozen=True, eq=False)
class Signals:
    """A `Record` with all the outputs, and a row of `clips` for each."""

    inputs: np.ndarray
    outputs: np.ndarray
    stretches: np.ndarray
    clips: np.ndarray

    def record(self, output: int, coupled: bool) -> Record:
        """One output's data. If `coupled`, the other outputs follow the inputs."""
        others = np.delete(self.outputs, output, axis=1)[:, : None if coupled else 0]
        # A missing reading is held, because interpolation would look ahead.
        rows = np.where(np.isfinite(others), np.arange(len(others))[:, None], 0)
        others = np.nan_to_num(np.take_along_axis(others, np.maximum.accumulate(rows), axis=0))
        inputs = np.ascontiguousarray(np.hstack([self.inputs, others]))
        clip = tuple(self.clips[output])
        return Record(inputs, self.outputs[:, output], self.stretches, clip, others.shape[1])

    def on(self, stretches: np.ndarray) -> "Signals":
        return replace(self, stretches=np.ascontiguousarray(stretches))

    def windows(self, length: int) -> np.ndarray:
        """The stretches, with long ones cut into equal parts."""
        windows = []
        for begin, end, *episode in self.stretches.tolist():
            edges = np.linspace(begin, end, -((begin - end) // length) + 1).astype(int).tolist()
            windows += [[*pair, *episode] for pair in pairwise(edges)]
        return np.array(windows)

    def cut(self, length: int | None) -> "Signals":
        return self.on(self.windows(length)) if length else self


class Equilibrium(NamedTuple):
    """A point at which a member stands still. `states` has one padded row per output."""

    states: np.ndarray
    inputs: np.ndarray


@dataclass(frozen=True, eq=False)
class Member:
    channels: tuple[Channel, ...]
    inputs: int

    @cached_property
    def packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `plant` that the kernels take."""
        systems = [channel.system for channel in self.channels]
        thetas = np.zeros((len(systems), max(len(system.theta) for system in systems)))
        for row, system in zip(thetas, systems, strict=True):
            row[: len(system.theta)] = system.theta
        sizes = np.array([(each.order, each.units, each.inputs) for each in systems])
        return thetas, sizes, np.array([system.rate for system in systems])

    @property
    def orders(self) -> np.ndarray:
        return self.packed[1][:, 0]

    @property
    def output_states(self) -> np.ndarray:
        """Where each output stands among all the states, as `linearise` orders them."""
        return np.cumsum(self.orders) - self.orders

    @cached_property
    def longest_delay(self) -> int:
        return int(max(0, *(channel.system.parts.delays.max() for channel in self.channels)))

    @property
    def curved(self) -> bool:
        return any(channel.system.units for channel in self.channels)

    def scratch(self) -> np.ndarray:
        return np.empty((3, self.packed[1].sum(axis=1).max() + len(self.channels)))

    def run(self, data: Signals, starts: np.ndarray, biases: np.ndarray) -> np.ndarray:
        """The readings on each stretch. `starts` is left holding the states at their ends."""
        stretches = data.stretches
        readings = np.empty(((stretches[:, 1] - stretches[:, 0]).sum(), len(self.channels)))
        kernels.simulate_plant(
            self.packed,
            data.clips,
            data.inputs,
            stretches,
            starts,
            biases,
            self.scratch(),
            readings,
        )
        return readings

    def free_run(self, data: Signals, warmup: int) -> np.ndarray:
        """The simulated readings. Only each stretch's first `warmup` measured ones are used."""
        shape = len(data.stretches), len(self.channels)
        starts, biases = np.zeros((*shape, self.orders.max())), np.zeros(shape)
        for output, channel in enumerate(self.channels):
            head = data.record(output, channel.system.inputs > self.inputs).head(warmup)
            starts[:, output, : channel.system.order], biases[:, output] = channel.warm_up(head)
        return self.run(data, starts, biases)

    def linearise(self, point: Equilibrium) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All the states' change in one step, and its derivatives by them and by the inputs."""
        firsts, size = self.output_states, self.orders.sum()
        change, by_state = np.zeros(size), np.zeros((size, size))
        by_input = np.zeros((size, self.inputs))
        for output, channel in enumerate(self.channels):
            order = channel.system.order
            own = slice(firsts[output], firsts[output] + order)
            others = np.delete(np.arange(len(firsts)), output)[
                : channel.system.inputs - self.inputs
            ]
            driven = np.concatenate([point.inputs, point.states[others, 0]])
            change[own], slopes = channel.system.linearise(point.states[output, :order], driven)
            by_state[own, own], by_input[own] = (
                slopes[:, :order],
                slopes[:, order:][:, : self.inputs],
            )
            by_state[own, firsts[others]] = slopes[:, order + self.inputs :]
        return change, by_state, by_input

    def slowest_decay(self) -> float:
        """Per step, at rest in the middle of the data. It is below zero if a mode grows."""
        point = self.equilibrium(np.zeros(len(self.channels)), np.full(self.inputs, np.nan))
        return 1 - float(np.abs(1 + np.linalg.eigvals(self.linearise(point)[1])).max())

    def equilibrium(self, outputs: np.ndarray, inputs: np.ndarray) -> Equilibrium:
        """The nearest thing to standing still at these outputs and inputs. NaN leaves one free."""
        used = np.arange(self.orders.max()) < self.orders[:, None]
        states = np.zeros(used.shape)
        states[used] = np.concatenate([channel.mean for channel in self.channels])
        given = np.zeros_like(used)
        given[:, 0] = np.isfinite(outputs)
        states[given] = outputs[given[:, 0]]
        free = np.concatenate([~given[used], np.isnan(inputs)])
        point = Equilibrium(states, np.nan_to_num(inputs))
        for _ in range(30):  # Gauss-Newton, in short strides so that a network cannot mislead it
            change, by_state, by_input = self.linearise(point)
            stride = np.zeros(len(free))
            stride[free] = -np.linalg.lstsq(np.hstack([by_state, by_input])[:, free], change)[0]
            if self.curved:
                stride /= max(1, np.abs(stride).max())
            point.states[used] += stride[: used.sum()]
            point.inputs[:] += stride[used.sum() :]
            if np.abs(stride).max() < 1e-8:
                break
        return point
