"""Whether the members agree on which way the inputs act at a goal's set points.

No controller with integral action is stable on two plants that differ in that. `fit` asks it of
the goal that it suggests, and `improve` of the one that it is given.
"""

from dataclasses import dataclass

import numpy as np

from dynaloop.models.sysid.member import Equilibrium, Member
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import Goal

MAX_DISSENT = 1 / 3  # of the members
MAX_POINTS = 8


@dataclass(frozen=True)
class Agreement:
    """The members that act the usual way at every set point, and what is to be said of the rest."""

    members: tuple[Member, ...]
    warnings: list[str]
    problems: list[str]


def _direction(member: Member, point: Equilibrium, drives: list[int], outputs: list[int]) -> float:
    """The sign of the loops' system matrix at zero frequency, which an integrator has too."""
    _, by_state, by_input = member.linearise(point)
    read = np.eye(len(by_state))[member.output_states[outputs]]
    direct = np.zeros((len(outputs), len(drives)))
    return float(
        np.linalg.slogdet(np.block([[-by_state, by_input[:, drives]], [-read, direct]]))[0]
    )


def agreement(model: PlantModel, goal: Goal) -> Agreement:
    """A few members that dissent are wrong there, and are left out. Many are a problem."""
    loops = {name: wish.controls for name, wish in goal.inputs.items() if wish.controls}
    drives = [list(goal.inputs).index(name) for name in loops]
    outputs = [list(goal.outputs).index(name) for name in loops.values()]
    times = np.unique([t for wish in goal.outputs.values() for t, _ in wish.set_points or ()])
    targets = np.full((len(times), len(goal.outputs)), np.nan)
    targets[:, [name in goal.tracked for name in goal.outputs]] = goal.set_points(times)
    rows = np.unique(targets[:, outputs], axis=0, return_index=True)[1]
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, MAX_POINTS).round().astype(int))]
    disturbances = goal.disturbance_values(times)
    signs = np.array(
        [
            [
                _direction(member, point, drives, outputs)
                for member, point in zip(
                    model.members, model.equilibria(targets[row], disturbances[row]), strict=True
                )
            ]
            for row in rows
        ]
    )
    dissent = signs * (np.sign(signs.sum()) or 1) < 0
    if not dissent.any():
        return Agreement(model.members, [], [])
    worst, out = targets[rows[dissent.sum(axis=1).argmax()], outputs], dissent.any(axis=0)
    where = ", ".join(f"{name} = {v:g}" for name, v in zip(loops.values(), worst, strict=True))
    finding = (
        f"At {where}, {dissent.sum(axis=1).max()} of {len(out)} plausible models reverse the "
        f"effect of {' and '.join(loops)}."
    )
    remedy = "Log more steps around there, or choose other set points."
    if out.mean() > MAX_DISSENT:
        return Agreement(model.members, [], [f"{finding} {remedy}"])
    kept = tuple(member for member, wrong in zip(model.members, out, strict=True) if not wrong)
    return Agreement(kept, [f"{finding} Such models are left out of the tuning. {remedy}"], [])
