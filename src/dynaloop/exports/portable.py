"""Each kind of policy as tables of constants, with test vectors from the library itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError

VECTORS = 40


@dataclass(frozen=True, eq=False)
class Portable:
    """A policy that maps a row of numbers to a row of numbers.

    Attributes:
        law: Names the templates that hold its code.
        values: Test vectors, to be given in order after a reset, with their `expected` results.
        labels: Lists of users' text, which the templates write only as string literals.
        masked: Whether it takes action masks, and has the `mask_constants`.
        has_met_masks: Whether it learned under any, so that an ONNX model asks for them.
        dtypes: Of what an ONNX model takes, and gives.
        rounding: How far rounding may move each result, in units of the machine's epsilon.
    """

    law: str
    takes: Sequence[str]
    gives: Sequence[str]
    constants: Mapping[str, Any]
    values: np.ndarray
    expected: np.ndarray
    tolerances: np.ndarray
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    masked: bool = False
    rounding: np.ndarray | float = 0.0
    has_met_masks: bool = False
    dtypes: tuple[Any, Any] = (np.int64, np.int64)


def with_faults(values: np.ndarray) -> np.ndarray:
    """The same rows, with a NaN and an infinity among them."""
    values = values.astype(float)
    values[len(values) // 2, 0], values[len(values) // 2 + 3, -1] = np.nan, np.inf
    return values


def numbered(role: str, count: int) -> list[str]:
    return [role] if count == 1 else [f"{role}[{index}]" for index in range(count)]


def of_controller(stored: Mapping[str, Any]) -> Portable:
    from dynaloop.planning.pid import kernels
    from dynaloop.planning.pid.controller import Controller

    controller, rng = Controller.checked(stored), np.random.default_rng(0)
    (gains, limits, taps), tracked = controller.law, controller.tracked
    spans = np.array([each.max - each.min for each in controller.actuators])
    # Errors that move an input by a twentieth of its range, and later ones that saturate it.
    reach = (np.abs(gains).sum(axis=0) / spans[:, None]).max(axis=0)
    sizes = np.repeat([0.05, 3, 0.05, 0.5], VECTORS // 4)[:, None] / np.where(reach > 0, reach, 1)
    rest, smoothing, least, most = taps
    inside = least + 0.01 * (most - least), most - 0.01 * (most - least)
    readings = (rest + sizes * rng.normal(size=sizes.shape)).clip(*inside)
    set_points = rest + sizes * np.repeat([1, 2, -1, -2], VECTORS // 4)[:, None]
    magnitudes = np.abs([readings, set_points]).max(axis=(0, 1))
    readings[VECTORS // 2 + 6, 0] = 2 * most[0] - least[0]
    values = with_faults(np.hstack([readings, set_points[:, tracked]]))
    unbounded = np.full(len(tracked), kernels.LARGEST_READING)
    amplified = np.abs(gains).sum(axis=0) + VECTORS * np.abs(gains[kernels.I])
    names = [each.name for each in controller.readings]
    places = [len(names) + tracked.index(n) if n in tracked else -1 for n in range(len(names))]
    constants = {
        "SAMPLE_TIME": controller.dt,
        "READINGS": len(names),
        "SET_POINT_AT": np.array(places),
        **dict(zip(("KP", "KI", "KD", "FEEDFORWARD"), gains, strict=True)),
        **dict(zip(("BIAS", "LOW", "HIGH", "MAX_STEP", "SAFE", "INITIAL"), limits, strict=True)),
        "REST": rest,
        "SMOOTHING": smoothing,
        "VALID_MIN": np.append(least, -unbounded),
        "VALID_MAX": np.append(most, unbounded),
    }
    return Portable(
        "controller",
        names + [f"set point of {names[index]}" for index in tracked],
        [each.name for each in controller.actuators],
        constants,
        values,
        controller.replay(*np.hsplit(values, [len(names)])),
        1e-9 * spans,
        rounding=8
        * (amplified @ magnitudes + np.abs(limits[[kernels.LOW, kernels.HIGH]]).max(axis=0)),
    )


def of_decisions(
    shares: Mapping[str, Mapping[str, float]], replacements: Mapping[str, Mapping[str, str]]
) -> Portable:
    """A policy improved on a discrete log. It amends a proposed action, or draws one itself."""
    states, rng = list(shares), np.random.default_rng(0)
    # For each state: an action, what it becomes if it is proposed, and its share of the draws.
    rows = [
        [(action, action, share) for action, share in shares[state].items()]
        + [(old, new, 0.0) for old, new in replacements.get(state, {}).items()]
        for state in states
    ]
    actions = sorted({action for row in rows for action, _, _ in row})
    number = {action: place for place, action in enumerate(actions)}
    edges = [np.cumsum([share for _, _, share in row]) for row in rows]
    for each in edges:
        each[each == each[-1]] = 2  # so that the last action with a share takes all that is left
    changed = [place for place, state in enumerate(states) if state in replacements] or [0]
    tried = np.append(
        rng.choice(changed, VECTORS // 2), rng.integers(len(states), size=VECTORS // 2)
    )
    proposals = [rng.choice([-1, number[rows[state][-1][0]]]) for state in tried]
    values = with_faults(np.column_stack([tried, proposals, rng.random(VECTORS)]))

    def decided(state: float, proposed: float, chance: float) -> float:
        if not np.isfinite(state):
            return proposed
        name = states[int(state)]
        if proposed >= 0:
            return number[
                replacements.get(name, {}).get(actions[int(proposed)], actions[int(proposed)])
            ]
        drawn = np.searchsorted(np.cumsum([*shares[name].values()])[:-1], chance, side="right")
        return number[[*shares[name]][drawn]] if chance <= 1 else -1

    constants = {
        "STATE_COUNT": len(states),
        "ACTION_COUNT": len(actions),
        "FIRST": np.cumsum([0, *map(len, rows)]),
        "CHOICES": np.array([number[action] for row in rows for action, _, _ in row]),
        "BECOMES": np.array([number[action] for row in rows for _, action, _ in row]),
        "EDGES": np.concatenate(edges),
    }
    return Portable(
        "decisions",
        ["state number", "proposed action number, or -1", "random number from 0 to 1"],
        ["action number"],
        constants,
        values,
        np.array([[decided(*row)] for row in values]),
        np.zeros(1),
        {"STATES": states, "ACTIONS": actions},
    )


def of_improved(stored: Mapping[str, Any], baseline: bool) -> Portable:
    """From the policy.json that `improve` wrote."""
    if stored["kind"] == "continuous":
        return of_controller((stored["summary"]["baseline"] if baseline else stored)["controller"])
    if baseline:
        raise DynaloopError(
            "A discrete log's baseline is the practice that it logged. Leave out --baseline."
        )
    return of_decisions(stored["shares"], stored["replacements"])
