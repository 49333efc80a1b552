"""Random MDPs, each fixed by its `task` number."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from dynaloop.core.mdp import MDP
from dynaloop.core.settings import Seed, Settings
from dynaloop.core.table_env import TableEnv

MAX_OUTCOMES = 50_000_000


class RandomTaskSettings(Settings):
    states: int = Field(1000, ge=1)
    actions: int = Field(2, ge=1, le=10_000)
    branching: int = Field(3, ge=1)
    task: Seed = 0

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.states * self.actions * self.branching > MAX_OUTCOMES:
            raise ValueError(
                f"The task would have over {MAX_OUTCOMES:,} outcomes. "
                "Lower states, actions or branching."
            )
        return self

    def draw_successors(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.states, size=(self.states, self.actions, self.branching))

    def as_mdp(self, **columns: Any) -> MDP:
        state, action, _ = np.ogrid[: self.states, : self.actions, :1]
        return MDP.from_outcomes(self.states, self.actions, state=state, action=action, **columns)


class BranchingSettings(RandomTaskSettings):
    termination: float = Field(0.1, ge=0, le=1)


class BranchingTask(TableEnv):
    """Sutton and Barto's figure 8.8: equally likely successors, and a chance of termination.

    Each transition's reward, a terminal one's too, was drawn once from N(0, 1).
    """

    def __init__(self, **settings: Any) -> None:
        task = BranchingSettings.checked(settings)
        rng = np.random.default_rng(task.task)
        successors = task.draw_successors(rng)
        successors = np.concatenate([successors, successors[..., :1]], axis=-1)
        ends = np.arange(task.branching + 1) == task.branching
        super().__init__(
            task.as_mdp(
                next_state=successors,
                probability=np.where(
                    ends, task.termination, (1 - task.termination) / task.branching
                ),
                reward=rng.standard_normal(successors.shape),
                terminated=ends,
            )
        )


class GarnetSettings(RandomTaskSettings):
    states: int = Field(100, ge=1)
    actions: int = Field(4, ge=1, le=10_000)
    rewarded: float = Field(0.1, gt=0, le=1)


class Garnet(TableEnv):
    """Successors with random probabilities. A share of the pairs pay, uniformly from 0 to 1."""

    def __init__(self, **settings: Any) -> None:
        task = GarnetSettings.checked(settings)
        rng, pairs = np.random.default_rng(task.task), (task.states, task.actions)
        successors = task.draw_successors(rng)
        chances = rng.dirichlet(np.ones(task.branching), pairs)
        reward = rng.random(pairs) * (rng.random(pairs) < task.rewarded)
        super().__init__(
            task.as_mdp(next_state=successors, probability=chances, reward=reward[..., None])
        )
