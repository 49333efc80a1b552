"""Stability margins of a controller on every member of an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynaloop.models.sysid.member import Equilibrium, Member
from dynaloop.models.sysid.model import PlantModel

FREQUENCIES = 260
NO_GAIN_LIMIT = 1000.0


@dataclass(frozen=True)
class Margins:
    """The worst over members, set points and inputs, with one loop broken at a time.

    Attributes:
        phase: In degrees; 180 if the loop's gain never reaches one.
        gain: The factor by which the gain may rise or fall.
    """

    stable: bool
    phase: float
    gain: float


def _plant_response(member: Member, point: Equilibrium, z: np.ndarray) -> np.ndarray:
    """From the drives to the outputs in standard units, as (z, output, drive)."""
    _, by_state, by_input = member.linearise(point)
    delays = np.array([each.system.parts.delays[: member.inputs] for each in member.channels])
    whole, part = np.divmod(np.repeat(delays.clip(0), member.orders, axis=0), 1)
    z = z[:, None, None]
    driven = by_input * z**-whole * (1 - part + part / z)
    states = np.linalg.solve((z - 1) * np.eye(len(by_state)) - by_state, driven)
    return states[:, np.cumsum(member.orders) - member.orders]


def _at_crossings(loops: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The loops' values wherever `level` passes through zero along the last axis."""
    before, after = level[..., :-1], level[..., 1:]
    crossed = (before > 0) != (after > 0)
    share = before[crossed] / (before[crossed] - after[crossed])
    first, second = loops[..., :-1][crossed], loops[..., 1:][crossed]
    return first * (second / first) ** share


class Linearised:
    """Frequency responses of members at operating points.

    The contour runs just outside the unit circle, so that integrators count as stable. `steps`
    sets how close: growth too slow to show in a hundred times that many steps is not seen.
    """

    def __init__(
        self, model: PlantModel, points: Sequence[tuple[Member, Equilibrium]], steps: int
    ) -> None:
        room = 0.01 / steps
        poles = [1 + np.linalg.eigvals(member.linearise(point)[1]) for member, point in points]
        resonances = np.abs(np.angle(np.concatenate(poles)))
        resonances = resonances[np.abs(np.concatenate(poles)) > 1 - 0.05 * resonances]
        angles = np.unique([0, *np.geomspace(room / 10, np.pi, FREQUENCIES), *resonances])
        self.z = (1 + room) * np.exp(1j * angles)
        self.unstable_poles = np.array([np.sum(np.abs(each) > 1 + room) for each in poles])
        responses = np.array([_plant_response(member, point, self.z) for member, point in points])
        responses *= model.readings.spread[:, None] / model.drives.spread
        self.responses = responses[..., : len(model.inputs)]

    def margins(self, feedback: np.ndarray) -> Margins:
        """`feedback` is minus the controller's response at `z`, as (z, input, output)."""
        count = feedback.shape[1]
        closed = np.eye(count) + (feedback[..., None] * self.responses[:, :, None]).sum(axis=-2)
        whole = _determinant(closed)
        # Nyquist: each unstable pole of the plant needs half a turn over the upper half circle.
        turns = np.angle(whole[:, 1:] / whole[:, :-1]).sum(axis=1) / np.pi
        if not (np.round(turns) == self.unstable_poles).all():
            return Margins(False, 0.0, 1.0)
        others = [np.delete(np.arange(count), index) for index in range(count)]
        loops = np.array(
            [whole / _determinant(closed[..., each[:, None], each]) - 1 for each in others]
        )
        loops = np.concatenate([loops, loops[..., -2:-1].conj()], axis=-1) + 1e-300
        unit = _at_crossings(loops, np.log(np.abs(loops)))
        real = _at_crossings(loops, loops.imag / np.abs(loops))
        gains = np.exp(np.abs(np.log(np.abs(real[real.real < 0]))))
        phase = 180 - np.degrees(np.abs(np.angle(unit)).max(initial=0))
        return Margins(True, float(phase), float(gains.min(initial=NO_GAIN_LIMIT)))


def _determinant(matrices: np.ndarray) -> np.ndarray:
    """LAPACK's overhead for each matrix would dominate the common small cases."""
    if matrices.shape[-1] <= 1:
        return matrices.prod(axis=(-2, -1))
    if matrices.shape[-1] == 2:
        return matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]
    return np.linalg.det(matrices)
