"""A short search around the actor's actions, with the critic for what lies beyond."""

from typing import Any

import numpy as np

from dynaloop.agents.conventions import Conventions
from dynaloop.core.errors import DynaloopError
from dynaloop.models.ensemble.network import symexp
from dynaloop.neural.acting import Actor, read_rows
from dynaloop.neural.model_view import LearnedModel
from dynaloop.planning.actor_critic import VALUE_KNEE
from dynaloop.planning.mppi import MPPI


class GuidedPlanner(MPPI):
    def __init__(self, model: LearnedModel, conventions: Conventions, **settings: Any) -> None:
        if model.known.encoding.history:
            raise DynaloopError(
                "An actor with a memory cannot guide a search. Use dynaloop.MPPI(agent.model, "
                "agent.model.objective, ...), whose model keeps the past."
            )
        learner, self._learned, self._conventions = model.learner, model, conventions
        self._actor, self._gamma = Actor(learner), learner.settings.gamma
        usual: dict[str, Any] = {"guide": self._guide, "value": self._value, "gamma": self._gamma}
        usual |= {"horizon": 3, "samples": 32, "iterations": 1}
        spaces = learner.observations.space, learner.actions.space
        super().__init__(model, model.objective, *spaces, **(usual | settings))

    def _read(self, observation: Any, action_masks: Any) -> tuple[np.ndarray, bool, list[Any]]:
        return read_rows(self._observations, self._conventions, observation, action_masks)

    def _later_masks(self, rows: np.ndarray) -> np.ndarray | None:
        return self._learned.allowed(rows)

    def _own_actions(self, rows: np.ndarray) -> np.ndarray:
        known = self._learned.known
        preferred = self._actor.preference(known.policy, known.encoding, known.encoding.start(rows))
        return self._actor.sample(preferred, None, self._learned.allowed(rows))

    def _guide(self, rows: np.ndarray) -> np.ndarray:
        return self._actions.exact_numbers(self._own_actions(rows))

    def _value(self, rows: np.ndarray) -> np.ndarray:
        known = self._learned.known
        config, scales = self._learned.learner.config_of(known.encoding), known.scales
        critic = config.critic.layers(known.actor_critic.target_critic)
        step = self._learned.normalised(known.encoding.start(rows)), self._own_actions(rows)
        value = symexp(config.critic_output(critic, *step), VALUE_KNEE) * scales.value_spread
        return value * scales.reward_spread + scales.reward_centre / (1 - self._gamma)
