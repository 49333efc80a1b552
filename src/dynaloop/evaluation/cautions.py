"""Noticing that an agent was measured where its data, or its model, does not reach."""

from copy import deepcopy
from typing import Any

import numpy as np

from dynaloop.core.protocols import Learner
from dynaloop.evaluation.intervals import estimate

MAX_STARTS = 100
MAX_STEPS = 5000
MUCH_OUTSIDE = 0.25  # of the steps
FAR_APART = 0.3  # of the larger return, beyond the measured interval


class Diagnostics:
    """Watches the first steps and starts of an agent's evaluation."""

    def __init__(self, agent: Learner) -> None:
        self.agent, self._is_familiar = agent, agent.familiarity()
        self.starts: list[Any] = []
        self.steps = self.unfamiliar_steps = 0

    def see_start(self, observation: Any) -> None:
        if len(self.starts) < MAX_STARTS:
            self.starts.append(deepcopy(observation))

    def see(self, observation: Any) -> None:
        if self.steps < MAX_STEPS:
            self.count(1, not self._is_familiar(observation))

    def count(self, steps: int, unfamiliar: int) -> None:
        self.steps += steps
        self.unfamiliar_steps += unfamiliar

    def findings(self, returns: np.ndarray, horizon: int) -> dict[str, Any]:
        """The fields of an `Evaluation` that say how far the agent can be trusted."""
        outside, cautions = self.unfamiliar_steps / self.steps, []
        if outside > MUCH_OUTSIDE:
            cautions.append(
                f"{outside:.0%} of the evaluation's steps were in states outside the agent's data, "
                "where it can only guess. Give it more real steps, or fewer states to tell apart."
            )
        imagined = self.agent.imagined_return(self.starts, horizon)
        measured = estimate(returns[: len(self.starts)])
        if imagined is not None and measured.low is not None and measured.high is not None:
            gap = max(measured.low - imagined, imagined - measured.high)
            if gap > FAR_APART * max(abs(imagined), abs(measured.mean)):
                cautions.append(
                    f"The model imagines a return of {imagined:.4g} where the environment gave "
                    f"{measured.mean:.4g}, so its plans cannot be trusted. Give it more real "
                    "steps, and check that the observation holds all of the world's state."
                )
        return {"imagined": imagined, "outside_data": outside, "cautions": cautions}
