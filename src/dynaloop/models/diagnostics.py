"""Reasons to distrust a model, found from its data alone and before any real trial."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynaloop.data.transitions import Transitions
from dynaloop.models.affine import AffineModel, UndeterminedError
from dynaloop.models.base import RolloutError, longest_rollout, root_mean_errors, squared_errors
from dynaloop.models.rollout import Metered, Trajectories

MAX_EFFECT_ERROR = 0.5  # two standard errors, as a share of the effect
MAX_ROLLOUT_ERROR = 0.5  # as a share of the error of predicting that nothing moves
MAX_EXCURSION = 0.5  # beyond the data's range, in widths of that range
MAX_FOLDS = 8


class Names(NamedTuple):
    states: tuple[str, ...]
    actions: tuple[str, ...]


@dataclass(frozen=True)
class Effect:
    """How far one unit of an action moves a state in one step."""

    action: str
    state: str
    size: float
    standard_error: float

    @property
    def pinned_down(self) -> bool:
        return 2 * self.standard_error < MAX_EFFECT_ERROR * abs(self.size)


@dataclass(frozen=True)
class Coverage:
    """How one imagined quantity lies against the range that the data covers.

    Attributes:
        share_outside: Of the imagined steps.
        excursion: The farthest distance outside, in widths of the data's range.
    """

    name: str
    data: tuple[float, float]
    imagined: tuple[float, float]
    share_outside: float
    excursion: float


@dataclass(frozen=True)
class Diagnostics:
    effects: list[Effect]
    rollout_errors: list[RolloutError]
    coverage: list[Coverage]
    warnings: list[str]


def action_effects(model: AffineModel, names: Names) -> list[Effect]:
    rows = slice(len(names.states), -1)
    sizes, errors = model.coefficients[rows].tolist(), model.standard_errors[rows].tolist()
    return [
        Effect(action, state, sizes[row][column], errors[row][column])
        for row, action in enumerate(names.actions)
        for column, state in enumerate(names.states)
    ]


def rollout_errors(data: Transitions) -> tuple[list[RolloutError], int]:
    """Cross-validation over whole episodes, and the model steps that it took.

    A single episode is cut into consecutive stretches instead.
    """
    several = data.episodes[-1] > 0
    folds = data.episodes % MAX_FOLDS if several else np.arange(len(data)) * MAX_FOLDS // len(data)
    longest = longest_rollout(data)
    squares, counts = np.zeros((2, longest, data.states.shape[1])), np.zeros(longest)
    steps = 0
    for fold in set(folds.tolist()):
        try:
            model = Metered(AffineModel.fit(data.rows(folds != fold)))
        except UndeterminedError:
            continue
        fold_squares, fold_counts = squared_errors(model, data.rows(folds == fold), longest)
        squares, counts, steps = squares + fold_squares, counts + fold_counts, steps + model.steps
    return root_mean_errors(squares, counts), steps


def coverage(name: str, seen: np.ndarray, imagined: np.ndarray) -> Coverage:
    low, high = float(seen.min()), float(seen.max())
    reached = float(imagined.min()), float(imagined.max())
    beyond = max(low - reached[0], reached[1] - high, 0.0)
    outside = float(((imagined < low) | (imagined > high)).mean())
    return Coverage(name, (low, high), reached, outside, beyond / (high - low))


def _warnings(
    effects: list[Effect], errors: list[RolloutError], covered: list[Coverage], horizon: int
) -> list[str]:
    warnings = []
    for action in dict.fromkeys(effect.action for effect in effects):
        own = [effect for effect in effects if effect.action == action]
        if not any(effect.pinned_down for effect in own):
            sizes = ", ".join(
                f"{effect.size:.2g} ± {2 * effect.standard_error:.2g} on {effect.state}"
                for effect in own
            )
            warnings.append(
                f"The data does not pin down the effect of {action} ({sizes}). "
                f"Collect again with larger changes in {action}, or with a finer sensor."
            )
    checked = [error for error in errors if error.length <= horizon]
    if not checked:
        warnings.append("There is too little data to hold any out. Collect more episodes.")
    elif any(
        miss > MAX_ROLLOUT_ERROR * still > 0
        for miss, still in zip(checked[-1].model, checked[-1].standing_still, strict=True)
    ):
        warnings.append(
            f"After {checked[-1].length} held-out steps the model's error is over half that of "
            "predicting that nothing moves. Collect data in which the state moves further."
        )
    warnings += [
        f"In imagination {each.name} runs from {each.imagined[0]:.3g} to {each.imagined[1]:.3g}, "
        f"but the data covers only {each.data[0]:.3g} to {each.data[1]:.3g}. Collect data there."
        for each in covered
        if each.excursion > MAX_EXCURSION
    ]
    return warnings


def diagnose(
    model: AffineModel, data: Transitions, imagined: Trajectories, names: Names
) -> tuple[Diagnostics, int]:
    """Check a model and the trajectories imagined in it. Also gives the model steps spent."""
    effects = action_effects(model, names)
    with np.errstate(all="ignore"):
        errors, steps = rollout_errors(data)
    seen = np.concatenate([data.states, data.next_states])
    covered = [
        coverage(name, known[:, index], reached[..., index])
        for group, known, reached in zip(names, (seen, data.actions), imagined, strict=True)
        for index, name in enumerate(group)
    ]
    warnings = _warnings(effects, errors, covered, len(imagined.states))
    return Diagnostics(effects, errors, covered, warnings), steps
