"""A trained system for one output, which can be started on new data."""

from dataclasses import dataclass

import numpy as np

from dynaloop.models.sysid.system import Record, System
from dynaloop.models.sysid.train import Trained, residuals

TINY = 1e-14


@dataclass(frozen=True, eq=False)
class Channel:
    """A system, and what training showed of the runs that it will meet.

    Attributes:
        mean: Of the states, with their `covariance`.
        error: The mean squared error of the simulation.
        noise: The part of that error which changes from one row to the next.
    """

    system: System
    mean: np.ndarray
    covariance: np.ndarray
    error: float
    noise: float

    @classmethod
    def of(cls, trained: Trained, record: Record) -> "Channel":
        states = trained.system.run(record, trained.starts)[0]
        spread = np.atleast_2d(np.cov(states.T))
        spread += 1e-9 * (np.trace(spread) + 1) * np.eye(len(spread))
        residual, valid = residuals(record, states)
        error = trained.error if trained.error < np.inf else float(np.mean(residual[valid] ** 2))
        noise = min(float(np.mean(np.diff(residual[valid]) ** 2)) / 2, error)
        return cls(trained.system, states.mean(axis=0), spread, error, noise)

    def warm_up(self, head: Record) -> tuple[np.ndarray, np.ndarray]:
        """The most probable start and bias of each stretch, given its first few readings.

        The bias stands for unmeasured conditions, which shift a run by about as much as the slow
        part of the training error.
        """
        order = self.system.order
        precision = np.zeros((order + 1, order + 1))
        precision[:-1, :-1] = np.linalg.inv(self.covariance)
        precision[-1, -1] = 1 / (self.error - self.noise + TINY**2)
        precision *= self.error + TINY
        scale = 1 / np.sqrt(1 + np.diag(precision))
        usual = np.append(self.mean, 0)
        found = np.tile(usual, (len(head.stretches), 1))
        for share in (0.5, 0.5, 0.7, 0.7, 1, 1) if self.system.units else (1, 1):  # Gauss-Newton
            states, slopes = self.system.run(head, found[:, :-1], slopes=True)
            residual, valid = residuals(
                head, states + np.repeat(found[:, -1:], head.lengths, axis=0)
            )
            slopes = np.nan_to_num(slopes[:, -order:]).clip(-1e6, 1e6)
            slopes = np.column_stack([slopes, np.ones(len(slopes))]) * valid[:, None]
            gram = np.add.reduceat(slopes[:, :, None] * slopes[:, None], head.offsets) + precision
            gradient = np.add.reduceat(slopes * residual[:, None], head.offsets)
            gradient += (usual - found) @ precision
            inverse = np.linalg.pinv(gram * np.outer(scale, scale), TINY, hermitian=True)
            found += share * scale * (inverse @ (scale * gradient)[..., None])[..., 0]
        return found[:, :-1], found[:, -1]

    def free_run(self, record: Record, warmup: int) -> np.ndarray:
        """The simulated readings. Only each stretch's first `warmup` measured ones are used."""
        starts, biases = self.warm_up(record.head(warmup))
        states = self.system.run(record, starts)[0]
        return (states[:, 0] + np.repeat(biases, record.lengths)).clip(*record.clip)
