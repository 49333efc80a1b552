"""Stability margins and load rejection of a controller on every member of an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynaloop.models.sysid.member import Equilibrium, Member
from dynaloop.models.sysid.model import PlantModel

FREQUENCIES = 260
NO_GAIN_LIMIT = 1000.0
MAX_DELAYS = 4
FAINT = 0.1  # of an output's step response

Matrices = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Margins:
    """The worst over members, set points, delays and inputs, with one loop broken at a time.

    Attributes:
        phase: In degrees; 180 if the loop's gain never reaches one.
        gain: The factor by which the gain may rise or fall.
        sensitivity: The peak of 1 / |1 + L|, known as Ms.
    """

    stable: bool
    phase: float
    gain: float
    sensitivity: float


class LoadRejection(NamedTuple):
    """Of a step that is added to an input. Both have the axes (operating point, output).

    The loop is linear here, so neither depends on the load's sign or on what came before it.

    Attributes:
        integrated_error: The peak of |G S / s|, per unit of load. For a PI that is 1 / ki.
        recovery: That over the peak of |G S|: the time constant, in steps, with which the error
            dies away. Without integral action it has no bound, however high the gain.
    """

    integrated_error: np.ndarray
    recovery: np.ndarray


def _without_faint_drift(member: Member, point: Equilibrium, horizon: int) -> Matrices:
    """The member's linearisation, with slow, lasting modes damped if they barely show.

    A fit spends such a mode on drift or on errors in timing. It comes with a zero beside it, often
    an unstable one, which would rule out every controller. `horizon` is the response time in steps.
    """
    _, by_state, by_input = member.linearise(point)
    rates, shapes = np.linalg.eig(by_state)
    weights, read = np.linalg.pinv(shapes), member.output_states
    slow = (np.abs(rates) < 3 / horizon) & (np.abs(1 + rates) > 1 - 0.1 / horizon)
    if not slow.any():
        return by_state, by_input
    states = np.zeros_like(by_input)
    for _ in range(horizon):
        states += by_state @ states + by_input
    shown = horizon * np.abs(shapes[read]) * np.abs(weights @ by_input).max(axis=1)
    faint = slow & (shown <= FAINT * np.abs(states[read]).max(axis=1)[:, None]).all(axis=0)
    return by_state - (shapes[:, faint] @ weights[faint]).real / horizon, by_input


def _plant_response(member: Member, matrices: Matrices, z: np.ndarray) -> np.ndarray:
    """From the drives to the outputs in standard units, as (z, output, drive)."""
    by_state, by_input = matrices
    delays = np.array([each.system.parts.delays[: member.inputs] for each in member.channels])
    whole, part = np.divmod(np.repeat(delays.clip(0), member.orders, axis=0), 1)
    z = z[:, None, None]
    driven = by_input * z**-whole * (1 - part + part / z)
    states = np.linalg.solve((z - 1) * np.eye(len(by_state)) - by_state, driven)
    return states[:, member.output_states]


def _at_crossings(loops: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The loops' values wherever `level` passes through zero along the last axis."""
    above = level > 0
    crossed = np.flatnonzero(np.diff(above, append=above[..., -1:]))
    (before, after), (first, second) = (
        each.take([crossed, crossed + 1]) for each in (level, loops)
    )
    share = before / (before - after)
    return first * (second / first) ** share


class Linearised:
    """Frequency responses of members at operating points.

    The contour runs just outside the unit circle, so that integrators count as stable. `steps`
    sets how close: growth too slow to show in a hundred times that many steps is not seen.
    `delays` is how many steps later than in the model each input may act.
    """

    def __init__(
        self,
        model: PlantModel,
        points: Sequence[tuple[Member, Equilibrium]],
        steps: int,
        horizon: int,
        delays: np.ndarray,
    ) -> None:
        room = 0.01 / steps
        linear = [(each, _without_faint_drift(each, point, horizon)) for each, point in points]
        poles = [1 + np.linalg.eigvals(by_state) for _, (by_state, _) in linear]
        resonances = np.abs(np.angle(np.concatenate(poles)))
        resonances = resonances[np.abs(np.concatenate(poles)) > 1 - 0.05 * resonances]
        angles = np.unique([0, *np.geomspace(room / 10, np.pi, FREQUENCIES), *resonances])
        self.z = (1 + room) * np.exp(1j * angles)
        responses = np.array([_plant_response(*each, self.z) for each in linear])
        responses *= model.readings.spread[:, None] / model.drives.spread
        self.responses = responses[..., : len(model.inputs)]
        # A resonant loop can be stable at both ends of a range of delays, and not between them.
        tried = np.unique(np.linspace(0, np.ceil(delays), MAX_DELAYS).round(), axis=0)
        self.delayed = np.vstack([self.responses * self.z[:, None, None] ** -n for n in tried])
        unstable = [np.sum(np.abs(each) > 1 + room) for each in poles]
        self.unstable_poles = np.tile(unstable, len(tried))

    def load_rejection(self, feedback: np.ndarray, loads: np.ndarray) -> LoadRejection:
        """Of whichever of the `loads`, one for each input, moves an output most."""
        coarse = slice(None, None, 4)  # these peaks are broad
        responses = self.responses[:, coarse]
        closed = _return_difference(feedback[coarse], responses)
        errors = np.abs(np.linalg.solve(closed.mT, responses.mT).mT * loads).max(axis=-1) + 1e-300
        integrated = (errors / np.abs(self.z[coarse, None] - 1)).max(axis=1)
        return LoadRejection(integrated, integrated / errors.max(axis=1))

    def margins(self, feedback: np.ndarray) -> Margins:
        """`feedback` is minus the controller's response at `z`, as (z, input, output)."""
        count, closed = feedback.shape[1], _return_difference(feedback, self.delayed)
        whole = _determinant(closed)
        # Nyquist: each unstable pole of the plant needs half a turn over the upper half circle.
        turns = np.angle(whole[:, 1:] * whole[:, :-1].conj()).sum(axis=1) / np.pi
        if not (np.round(turns) == self.unstable_poles).all():
            return Margins(False, 0.0, 1.0, NO_GAIN_LIMIT)
        others = [np.delete(np.arange(count), index) for index in range(count)]
        loops = np.array(
            [whole / _determinant(closed[..., each[:, None], each]) - 1 for each in others]
        )
        loops = np.concatenate([loops, loops[..., -2:-1].conj()], axis=-1) + 1e-300
        sizes = np.abs(loops)
        unit, real = _at_crossings(loops, np.log(sizes)), _at_crossings(loops, loops.imag / sizes)
        gains = np.exp(np.abs(np.log(np.abs(real[real.real < 0]))))
        phase = 180 - np.degrees(np.abs(np.angle(unit)).max(initial=0))
        gain, sensitivity = gains.min(initial=NO_GAIN_LIMIT), 1 / np.abs(1 + loops).min()
        return Margins(True, float(phase), float(gain), float(sensitivity))


def _return_difference(feedback: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """I + C G, at the plant's inputs."""
    return np.eye(feedback.shape[1]) + np.einsum("zio,pzoj->pzij", feedback, responses)


def _determinant(matrices: np.ndarray) -> np.ndarray:
    """LAPACK's overhead for each matrix would dominate the common small cases."""
    if matrices.shape[-1] <= 1:
        return matrices.prod(axis=(-2, -1))
    if matrices.shape[-1] == 2:
        return matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]
    return np.linalg.det(matrices)
