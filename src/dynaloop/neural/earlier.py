"""Earlier experience, as rows of the agent's own table."""

from typing import Any

import numpy as np

from dynaloop.agents.masks import KEY, ActionMasks, flags
from dynaloop.core.errors import DynaloopError
from dynaloop.data.datasets import Dataset
from dynaloop.models.observations import Observations
from dynaloop.neural.experience import UNKNOWN, Source
from dynaloop.neural.learner import Learner


def _flat(rows: np.ndarray, observations: Observations) -> np.ndarray:
    """Rows may be flat already, or have one number for each discrete dimension."""
    if rows.shape[1] not in (observations.size, len(observations.sizes)):
        raise DynaloopError(
            f"The transitions have {rows.shape[1]} numbers in a state, but "
            f"{observations.space} has {observations.size}. Give flat observations."
        )
    flat = rows if rows.shape[1] == observations.size else observations.from_numbers(rows)
    discrete = observations.sizes > 0
    if (np.add.reduceat(flat, observations.firsts, axis=1)[:, discrete] != 1).any():
        raise DynaloopError(f"An observation is outside {observations.space}. Correct the data.")
    return flat


def add(dataset: Dataset, learner: Learner, masks: ActionMasks) -> None:
    steps, observations, layout = dataset.steps, learner.observations, learner.actions.layout
    before, after = (_flat(rows, observations) for rows in (steps.states, steps.next_states))
    actions, told = learner.actions.from_numbers(steps.actions), dataset.masks
    if masks.in_observation:
        told = observations.restore(before)[KEY]
    known: Any = UNKNOWN
    if told is not None and masks.obey:
        each = masks.given_batch([{KEY: None}] * len(before), told, len(before))
        known = np.array([layout.kept(flags(mask or b"")) for mask in each])
        taken = actions[:, len(layout.intervals) :]
        if (forbidden := (taken * ~layout.by_value(known > 0)).any(axis=1)).any():
            raise DynaloopError(
                f"The action of step {forbidden.argmax() + 1:,} is one that its mask forbids. "
                "Give each step the mask that came before it."
            )
    columns = before, actions, after, dataset.rewards, dataset.terminated, dataset.firsts
    learner.experience.add_episodes(np.column_stack(columns), Source.EARLIER, known)
