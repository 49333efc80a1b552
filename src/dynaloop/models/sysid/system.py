"""A one-output state-space model, and the stretches of data that it is run on.

Everything here is in standard units: each signal less its mean, over its standard deviation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynaloop.models.sysid import kernels


@dataclass(frozen=True, eq=False)
class Record:
    """The inputs, one output, and the stretches of them to simulate.

    Attributes:
        output: NaN where there is no reading.
        stretches: Rows of (first row, end, the episode's first row, the episode's end).
        clip: The least and the most that the sensor can read.
        coupled: How many of the last inputs are other outputs, which act without delay.
    """

    inputs: np.ndarray
    output: np.ndarray
    stretches: np.ndarray
    clip: tuple[float, float] = (-np.inf, np.inf)
    coupled: int = 0

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.stretches[:, 1] - self.stretches[:, 0]

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each stretch begins in a simulation's result."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def ages(self) -> np.ndarray:
        """How far into its stretch each simulated row is."""
        return np.arange(self.lengths.sum()) - np.repeat(self.offsets, self.lengths)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.repeat(self.stretches[:, 0], self.lengths) + self.ages

    @cached_property
    def measured(self) -> np.ndarray:
        return self.output[self.rows]

    @cached_property
    def filled(self) -> np.ndarray:
        """`measured`, with missing readings interpolated."""
        known = np.isfinite(self.measured)
        return np.interp(np.arange(len(known)), np.flatnonzero(known), self.measured[known])

    @property
    def delayed(self) -> np.ndarray:
        """Which inputs may have a delay."""
        return np.arange(self.inputs.shape[1])[::-1] >= self.coupled

    def head(self, rows: int) -> "Record":
        stretches = self.stretches.copy()
        stretches[:, 1] = np.minimum(stretches[:, 1], stretches[:, 0] + rows)
        return replace(self, stretches=stretches)


class Parts(NamedTuple):
    """Views into a parameter vector. `kernels` gives the equation."""

    linear: np.ndarray
    outer: np.ndarray
    inner: np.ndarray
    delays: np.ndarray


@dataclass(frozen=True, eq=False)
class System:
    """The parameters and sizes of the equation in `kernels`."""

    theta: np.ndarray
    order: int
    units: int
    inputs: int
    rate: float

    @classmethod
    def build(cls, parts: Parts, rate: float) -> "System":
        theta = np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)
        return cls(theta, len(parts.linear), len(parts.inner), len(parts.delays), float(rate))

    @classmethod
    def from_linear(cls, linear: np.ndarray, delays: np.ndarray, rate: float) -> "System":
        order, width = linear.shape
        return cls.build(Parts(linear, np.empty((order, 0)), np.empty((0, width)), delays), rate)

    def split(self, vector: np.ndarray) -> Parts:
        """Views into any vector that is laid out like `theta`."""
        order, units, width = self.order, self.units, self.order + self.inputs + 1
        outer, inner = order * width, order * (width + units)
        delays = inner + units * width
        return Parts(
            vector[:outer].reshape(order, width),
            vector[outer:inner].reshape(order, units),
            vector[inner:delays].reshape(units, width),
            vector[delays:],
        )

    @property
    def parts(self) -> Parts:
        return self.split(self.theta)

    @property
    def growth(self) -> float:
        """Per step, of the linear part's least stable mode. Below zero, every mode dies away."""
        carried = np.eye(self.order) + self.rate * self.parts.linear[:, : self.order]
        return float(np.abs(np.linalg.eigvals(carried)).max()) - 1

    def run(
        self, record: Record, starts: np.ndarray, slopes: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The states on each row of each stretch and, if asked, the output's derivatives."""
        rows = len(record.rows)
        states = np.empty((rows, self.order))
        derivatives = np.empty((rows * slopes, len(self.theta) + self.order))
        kernels.simulate(
            self.theta,
            self.units,
            self.rate,
            record.inputs,
            record.stretches,
            np.array(starts, order="C"),
            states,
            derivatives,
        )
        return states, derivatives

    def linearise(self, state: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change in one step from this point, and its derivatives by (state, inputs)."""
        linear, outer, inner, _ = self.parts
        z = np.concatenate([state, inputs, [1.0]])
        following, hidden = np.empty(self.order), np.empty(self.units)
        kernels.advance(self.theta, self.order, self.rate, z, hidden, following)
        slopes = self.rate * (linear + (outer * (1 - hidden**2)) @ inner)
        return following - state, slopes[:, :-1]
