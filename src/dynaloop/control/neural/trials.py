"""Trials: real training episodes decide which policy `predict` uses.

On a large task that can end, a model cannot tell which policy will fall in the course of a whole
episode. So each episode is played by one policy throughout, and its return is that policy's score.
"""

from dataclasses import dataclass, field

import numpy as np

from dynaloop.control.neural.experience import Experience
from dynaloop.control.neural.state import Knowledge

LONGEST_TRIAL = 1000
RECORD_LENGTH = 3
REST = 4  # the incumbent rests for this many times its last trial's steps, then plays again


@dataclass
class Trials:
    """Steps are counted in rows of the experience."""

    record: list[float] = field(default_factory=list)  # the incumbent's latest returns
    began: int | None = None  # the trial under way
    acted: int = -1  # the last step that the agent chose
    retrial_due: int = 0
    is_retrial: bool = False

    def decide(self, experience: Experience) -> bool:
        """Trials decide only while the steps are the agent's own, not a log's or a person's."""
        return bool(self.record) and experience.count - self.acted <= 1

    def before_action(self, known: Knowledge, experience: Experience) -> Knowledge:
        """Score a trial that is over, and at the start of an episode choose who plays."""
        now = experience.count
        if now - self.acted > 1:
            self.began = None
        played = 0 if self.began is None else now - self.began
        if played >= LONGEST_TRIAL or (played and experience.just_finished()):
            known = self._score(known, experience.steps(slice(self.began, now)).reward, now)
            self.began = None
        if experience.between_episodes:
            self.began, self.is_retrial = now, bool(self.record) and now >= self.retrial_due
            known = known._replace(on_trial=known.policy if self.is_retrial else known.behaviour)
        self.acted = now
        return known

    def _score(self, known: Knowledge, rewards: np.ndarray, now: int) -> Knowledge:
        """One better episode takes over. If it was luck, retrials soon lower its record."""
        score = float(rewards.sum())
        if not np.array_equal(known.on_trial.weights, known.policy.weights):
            if self.record and score < np.mean(self.record):
                return known
            self.record = []
        self.record = [*self.record, score][-RECORD_LENGTH:]
        self.retrial_due = now + REST * len(rewards)
        return known._replace(policy=known.on_trial)
