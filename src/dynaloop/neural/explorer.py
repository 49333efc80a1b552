"""The action to try next while learning: the actor's or a baseline's, with noise, within limits."""

from typing import Any

import numpy as np

from dynaloop.agents.adapter import Act, PolicyAdapter, action_checker
from dynaloop.agents.masks import Mask, flags
from dynaloop.core.seeds import derive_seed
from dynaloop.models.ensemble.normaliser import RAN_AWAY
from dynaloop.neural.acting import Actor
from dynaloop.neural.experience import Source
from dynaloop.neural.exploration import Noise
from dynaloop.neural.learner import Learner
from dynaloop.neural.limits import LOOKAHEAD, safest
from dynaloop.neural.train_state import TrainState

SEARCHING_NOISE = 0.7  # before the first round
CURIOUS_NOISE = 0.55
FIRST_STEPS = 700  # get more noise, or a lucky early policy would see one corner of the world
BASELINE_NOISE = 0.15  # or its steps would not show what other actions do
ALTERNATIVES, RECENT_STEPS = 12, 3  # for the shield


class Explorer:
    def __init__(self, learner: Learner, baseline: Any) -> None:
        self.learner, self._actor = learner, Actor(learner)
        self._baseline = None if baseline is None else PolicyAdapter(baseline)
        self._baseline_episodes: dict[int, Act] = {}
        self._noises: dict[int, Noise] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_baseline_episodes": {}}  # closures, which cannot be pickled

    def noise(self, lane: int) -> Noise:
        if lane not in self._noises:
            seed = derive_seed(self.learner.seed, "exploration", *[lane] * (lane > 0))
            self._noises[lane] = Noise(self.learner.actions.size, seed)
        return self._noises[lane]

    @property
    def source(self) -> Source:
        if self._baseline is None:
            return Source.AGENT
        learner, experience = self.learner, self.learner.experience
        is_early = experience.count - experience.earlier < learner.next_round(0)
        return Source.BASELINE if is_early or learner.train_state is None else Source.AGENT

    def action(self, flat: np.ndarray, mask: Mask | None) -> Any:
        learner, experience, known = self.learner, self.learner.experience, self.learner.train_state
        noise, allowed = self.noise(experience.lane), None if mask is None else flags(mask)
        if experience.between_episodes:
            noise.new_episode()
        if self.source is Source.BASELINE:
            return learner.actions.to_world(self._near_baseline(flat, allowed, noise))
        wobble = self._noise_size(noise.level) * noise.advance()
        if known is None:
            return learner.actions.to_world(self._actor.sample(0 * wobble, wobble, allowed))
        state = experience.state_now(flat, known.encoding)
        preferred = self._actor.preference(known.behaviour, known.encoding, state)[0]
        if not learner.limits:
            return learner.actions.to_world(self._actor.sample(preferred, wobble, allowed))
        others = np.linspace(0.1, 1.2, ALTERNATIVES)[:, None]
        others = others * noise.rng.standard_normal((ALTERNATIVES, len(wobble)))
        wobbles = np.vstack([wobble, wobble / 2, 0 * wobble, others])
        return self._shielded(known, state, self._actor.sample(preferred, wobbles, allowed))

    def _noise_size(self, level: float) -> float:
        learner, known = self.learner, self.learner.train_state
        size, count = learner.settings.exploration_noise * level, learner.experience.count
        if known is None or learner.curious:
            return SEARCHING_NOISE if known is None else CURIOUS_NOISE
        if known.scales.reward_low < RAN_AWAY:  # such a plant strays far enough by itself
            return size / 3
        if learner.settings.curiosity != "never" and not learner.anchor:
            return size + SEARCHING_NOISE * max(1 - count / FIRST_STEPS, 0)
        return size

    def _near_baseline(self, flat: np.ndarray, allowed: Any, noise: Noise) -> np.ndarray:
        learner, experience, episodes = (
            self.learner,
            self.learner.experience,
            self._baseline_episodes,
        )
        assert self._baseline is not None
        if experience.between_episodes or experience.lane not in episodes:
            episodes[experience.lane] = self._baseline.new_episode()
        wanted = episodes[experience.lane](learner.observations.restore(flat), allowed)
        row = learner.actions.nearest_row(action_checker(learner.actions.space)(wanted))
        size = min(BASELINE_NOISE, learner.settings.exploration_noise)
        if learner.limits:
            steps = experience.steps()
            size *= learner.limits.caution(steps.state, steps.next_state, flat)
        return learner.actions.layout.sample(
            row, size * noise.rng.standard_normal(len(row)), allowed
        )

    def _shielded(self, known: TrainState, state: np.ndarray, rows: np.ndarray) -> Any:
        learner, model = self.learner, self.learner.dynamics(known)
        learner.budget.imagined += len(rows) * LOOKAHEAD
        last = learner.experience.steps(slice(-RECENT_STEPS, None), known.encoding)
        return learner.actions.to_world(rows[safest(model, known.behaviour, last, state, rows)])
