"""Exploration: slow noise on the policy's actions, and when to seek ensemble disagreement."""

import numpy as np

from dynaloop.models.ensemble.normaliser import sparsity
from dynaloop.models.ensemble.state import Steps
from dynaloop.models.ensemble.trend import ridge

CURIOSITY = 0.6  # in spreads of the reward
ROUGHEST, CALM = 1.8, 1.3  # an episode's level is the first times a uniform number to the second
FADING_STEPS = 1200

# Noise that mixes these memories, in steps, is close to pink: it both jitters and persists.
MEMORIES = np.array([0.01, 3.0, 12.0, 48.0])[:, None]
_KEEP = np.exp(-1 / MEMORIES)
_FRESH = np.sqrt(1 - _KEEP**2)


class Noise:
    """Noise of unit variance on each action, and a `level` to scale it by."""

    def __init__(self, actions: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.components = self.rng.standard_normal((len(MEMORIES), actions))
        self.level = 1.0

    def advance(self) -> np.ndarray:
        fresh = self.rng.standard_normal(self.components.shape)
        self.components = _KEEP * self.components + _FRESH * fresh
        return self.components.sum(axis=0) / np.sqrt(len(MEMORIES))

    def new_episode(self) -> None:
        """Calm episodes show where the policy itself goes, and rough ones what lies around."""
        self.level = ROUGHEST * self.rng.random() ** CALM


def rarity(rewards: np.ndarray) -> float:
    """0 while at most half of the recent rewards are the least, and 1 when all are."""
    return max(2 * sparsity(rewards[len(rewards) // 2 :]) - 1, 0)


def curiosity(steps: Steps, setting: str) -> tuple[float, float]:
    """The weights that the acting policy gives to ensemble disagreement and to the reward."""
    if setting == "never" or (setting == "auto" and steps.terminated.any()):
        return 0.0, 1.0
    if setting == "always" or rewards_give_no_direction(steps):
        return CURIOSITY, 0.0
    count = len(steps.reward)
    return CURIOSITY * rarity(steps.reward) * min(FADING_STEPS / count, 1), 1.0


def rewards_give_no_direction(steps: Steps) -> bool:
    """Whether actions alone explain the rewards, so that no state is yet worth reaching."""
    powers = [steps.action**power for power in (1, 2)]
    features = np.hstack([*powers, np.abs(steps.action), np.ones((len(steps.action), 1))])
    reward = (steps.reward - steps.reward.mean())[:, None]
    unexplained = reward - features @ ridge(features, reward, np.ones(len(reward)))
    return bool(unexplained.std() <= 1e-3 * reward.std() + 1e-9 * np.abs(steps.reward).max())
