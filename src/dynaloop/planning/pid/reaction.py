"""Reaction curves, and the rule-of-thumb PI that follows from one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from dynaloop.models.sysid.model import PlantModel
from dynaloop.models.sysid.select import consensus
from dynaloop.planning.goal import Goal, Pid

MAX_STEPS = 5000


@dataclass(frozen=True)
class Reaction:
    """A step response as a dead time and one lag, in seconds.

    Attributes:
        gain: Where the response has got to when it settles, or else at the end of the log's length.
        agreement: The share of members whose response has the same sign.
        settles: If not, as in an integrator, only the slope `gain / lag` means anything.
        dt: The step of the model that gave the response.
    """

    gain: float
    dead_time: float
    lag: float
    agreement: float
    settles: bool = True
    dt: float = 0.0

    @classmethod
    def of(cls, responses: np.ndarray, dt: float) -> "Reaction":
        """From the members' responses, by the times to 28% and 63% of the change."""
        curve = consensus(list(responses))
        gain = float(curve[-1])
        if abs(gain) < 0.2 * np.abs(curve).max():  # an effect that fades is judged at its height
            gain = float(curve[np.abs(curve).argmax()])
        if not gain:
            return cls(0.0, 0.0, dt, 0.0, dt=dt)
        risen = np.maximum.accumulate(curve / gain)
        early, late = np.interp([0.283, 0.632], risen, np.arange(len(curve)) * dt)
        lag = max(1.5 * (late - early), dt / 2)
        agreement = float(np.mean(responses[:, np.argmax(risen >= 0.99)] * gain > 0))
        slopes = np.diff(risen) / dt
        if slopes[-1] > 0.5 * slopes.max():  # still rising: use the tangent where it gets going
            # Against the slope at twice the time, because a fitted integrator's creeps on rising.
            later = slopes[(2 * np.arange(len(slopes)) + 1).clip(max=len(slopes) - 1)]
            row = int(np.argmax((slopes > 0.9 * later) & (slopes > 0.5 * slopes.max())))
            dead_time = max(row * dt - risen[row] / slopes[row], 0)
            return cls(gain, float(dead_time), float(1 / slopes[row]), agreement, False, dt)
        return cls(gain, float(max(late - lag, 0)), float(lag), agreement, dt=dt)

    @property
    def design_delay(self) -> float:
        """The dead time to tune for. A rule that divides by none would give an endless gain."""
        least = max(0.03 * self.lag, self.dt) if self.settles else 2 * self.dt
        return max(self.dead_time, least)

    @property
    def seconds(self) -> float:
        """How long a response takes."""
        delay = self.design_delay
        return delay + (self.lag if self.settles else min(self.lag, 8 * delay))

    def rule_of_thumb(self) -> Pid:
        """Skogestad's SIMC rule, with the closed loop as fast as the dead time."""
        kp = self.lag / (2 * self.design_delay * (self.gain or 1))
        return Pid(kp=kp, ki=kp / min(self.lag, 8 * self.design_delay))


Reactions = Sequence[Sequence[Reaction]]
"""For each input or disturbance, and then each output."""


def reactions(model: PlantModel, steps: int) -> tuple[Reactions, np.ndarray]:
    """With the responses that they were read from."""
    responses = model.step_responses(min(steps, MAX_STEPS))
    found = [
        [
            Reaction.of(responses[:, drive, :, output], model.dt)
            for output in range(len(model.outputs))
        ]
        for drive in range(responses.shape[1])
    ]
    return found, responses


def delayed(found: Reactions, seconds: np.ndarray) -> Reactions:
    """Those of the inputs, each with more dead time."""
    return [
        [replace(each, dead_time=each.dead_time + more) for each in row]
        for row, more in zip(found, seconds.tolist(), strict=False)
    ]


def loop_reactions(goal: Goal, found: Reactions) -> dict[str, Reaction]:
    """By input, that of the output which it controls."""
    return {
        name: found[index][list(goal.outputs).index(wish.controls)]
        for index, (name, wish) in enumerate(goal.inputs.items())
        if wish.controls
    }


def response_time(goal: Goal, found: Reactions) -> float:
    return max(each.seconds for each in loop_reactions(goal, found).values())


def _strongest_pairs(model: PlantModel, found: Reactions, outputs: list[int]) -> dict[int, int]:
    """An output for each input while they last, taking the strongest and quickest effects first."""
    strengths = {
        (drive, output): abs(found[drive][output].gain)
        * model.inputs[drive].spread
        / (model.outputs[output].spread * found[drive][output].seconds)
        for drive in range(len(model.inputs))
        for output in outputs
    }
    pairs: dict[int, int] = {}
    for drive, output in sorted(strengths, key=strengths.__getitem__, reverse=True):
        if drive not in pairs and output not in pairs.values():
            pairs[drive] = output
    return pairs


def pair_up(model: PlantModel, found: Reactions, outputs: list[int]) -> dict[int, int]:
    """An output for each input while they last, with Bristol's relative gains nearest to one.

    A loop with a negative relative gain changes its sign when the other loops close.
    """
    strongest = _strongest_pairs(model, found, outputs)
    drives, read = list(strongest), list(strongest.values())
    gains = np.array([[found[drive][output].gain for output in read] for drive in drives])
    gains *= model.drives.spread[drives, None] / model.readings.spread[read]
    relative = gains * np.linalg.pinv(gains).T
    rows, columns = linear_sum_assignment(np.abs(np.log(relative.clip(1e-9))))
    return {drives[row]: read[column] for row, column in zip(rows, columns, strict=True)}
