"""From one seed's spaces, settings and experience to the batch of its next learning round."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaloop.agents.masks import Mask, flags
from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.seeds import derive_seed
from dynaloop.models.actions import Actions
from dynaloop.models.ensemble.dynamics import DynamicsModel
from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.normaliser import fit_normaliser, usual_steps
from dynaloop.models.ensemble.state import Normaliser, Steps, Trained
from dynaloop.models.observations import Observations
from dynaloop.neural import given_model
from dynaloop.neural.compilation import single_precision
from dynaloop.neural.dyna import Batch, Hyperparameters, trust_in
from dynaloop.neural.experience import Experience, Source
from dynaloop.neural.exploration import curiosity
from dynaloop.neural.limits import Limits
from dynaloop.neural.sampling import draw_samples, overview
from dynaloop.neural.settings import NeuralSettings
from dynaloop.neural.structure import anchor_weight
from dynaloop.neural.train_state import Round, TrainState
from dynaloop.planning.actor_critic import ActorCritic, StaticConfig

MAX_ACCEPTANCE_STEPS = 1000
MODEL_DECAY, NOISE_DECAY = 0.1, 15.0
MAX_STATE = 4096  # numbers, with those remembered


class BatchMaker:
    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        settings: NeuralSettings,
        seed: int,
        own_parts: Mapping[str, Any],
    ) -> None:
        self.observations, self.actions = observations, actions
        self.settings, self.seed, self.own_parts = settings, seed, own_parts
        self.limits = Limits(settings.limits, observations)
        self.plain = Encoding(observations.size, actions.size, history=settings.history or 0)
        if self.plain.size > MAX_STATE:
            raise DynaloopError(
                f"With that history a state has {self.plain.size:,} numbers, and {MAX_STATE:,} is "
                "the most. Give a shorter one."
            )
        self._configs: dict[Encoding, StaticConfig] = {}
        self.experience = Experience(observations.bounds, actions.size, actions.layout.mask_size)
        self.budget = Budget()
        self.rounds: list[Round] = []
        self.curious, self.anchor = False, 0.0  # as in the last round
        self.episode_limit: int | None = None
        self.is_early = False  # whether the round is only for `predict`

    def chosen(self, encoding: Encoding, steps: int) -> Any:
        """The settings for an agent that knows so many steps, with the defaults filled in."""
        return self.settings.filled_in(encoding.size + self.actions.size, steps)

    def config_of(self, encoding: Encoding) -> StaticConfig:
        if encoding not in self._configs:
            chosen = self.chosen(encoding, 0)
            self._configs[encoding] = StaticConfig(
                encoding=encoding,
                layout=self.actions.layout,
                members=chosen.members,
                model_width=chosen.model_width,
                policy_width=chosen.policy_width,
                horizon=chosen.horizon,
                known_reward=self.own_parts.get("reward"),
                known_termination=self.own_parts.get("termination"),
            )
        return self._configs[encoding]

    def add(self, step: Steps, truncated: bool, source: Source, mask: Mask | None) -> None:
        kept = None if mask is None else self.actions.layout.kept(flags(mask))
        self.experience.add(step, truncated, source, kept)

    def initial_state(self, encoding: Encoding) -> TrainState:
        rng = np.random.default_rng(derive_seed(self.seed, "weights"))
        return TrainState.start(self.config_of(encoding), self._normaliser(encoding), rng)

    def with_masks(self, state: TrainState) -> TrainState:
        rng = np.random.default_rng(derive_seed(self.seed, "masks"))
        masks = state.model.masks or Trained.start(self.config_of(state.encoding).masks.init(rng))
        return state._replace(model=state.model._replace(masks=masks))

    def dynamics(self, state: TrainState) -> DynamicsModel:
        config, scales = self.config_of(state.encoding), single_precision(state.scales)
        return DynamicsModel.of(config, scales, state.model.weights)

    def _normaliser(self, encoding: Encoding, modelled: Steps | None = None) -> Normaliser:
        experience, rows = self.experience, overview(self.experience.count, encoding)
        usual = usual_steps(experience.steps().reward, experience.episode_starts())[rows]
        steps, bounds = experience.steps(rows, encoding), encoding.bounds(*self.observations.bounds)
        limits, gamma = self.limits.of_present(encoding), self.settings.gamma
        return fit_normaliser(steps, usual, modelled or steps, encoding, bounds, limits, gamma)

    def batch(self, state: TrainState) -> Batch:
        """Refit the normaliser, and draw this round's sample of real experience."""
        experience, encoding = self.experience, state.encoding
        rng = np.random.default_rng(derive_seed(self.seed, "round", len(self.rounds)))
        modelled = self._modelled_steps(state, rng) if "model" in self.own_parts else None
        scales, masked = self._normaliser(encoding, modelled), state.model.masks is not None
        error = min(self.rounds[-1].model_error, 1) if self.rounds else 0
        self.anchor = anchor_weight(experience, encoding, trust_in(error))
        config, shown = self.config_of(encoding), self.anchor > 0
        samples = draw_samples(experience, config, scales, rng, modelled, masked, shown, error)
        weights = curiosity(
            experience.steps(overview(experience.count, self.plain)), self.settings.curiosity
        )
        self.curious = weights[0] > 0 and not shown
        chosen = self.chosen(encoding, experience.count).model_dump() | {"anchor": self.anchor}
        # While curiosity acts, some rounds serve `predict`, whose policy seeks the reward alone.
        if self.is_early or len(self.rounds) % 5 == 1 or shown:
            if self.curious and not weights[1] and self.settings.curiosity == "auto":
                # No state is worth reaching yet, so all that the two have learned is the bonus.
                state = state._replace(actor_critic=ActorCritic.start(config, rng))
            weights = 0.0, 1.0
        # A model that errs much on held-out steps is mostly fitting noise.
        chosen["model_decay"] = MODEL_DECAY + NOISE_DECAY * error**6
        chosen["curiosity"], chosen["reward_weight"] = weights
        hyper = Hyperparameters(*(chosen[name] for name in Hyperparameters._fields))
        length = min(self.episode_limit or experience.longest_episode(), MAX_ACCEPTANCE_STEPS)
        learned = state.model, state.actor_critic, state.policy
        return Batch(*learned, scales, hyper, length, **samples)

    def _modelled_steps(self, state: TrainState, rng: np.random.Generator) -> Steps:
        config, policy = self.config_of(state.encoding), state.behaviour
        actor = config.actor.layers(policy.weights)

        def mean_action(states: np.ndarray) -> np.ndarray:
            return config.mean_action(actor, (states - policy.centre) / policy.spread, None)

        self.budget.imagined += given_model.ROLLOUTS * given_model.LENGTH
        seen = self.experience.steps(overview(self.experience.count, self.plain)).state
        model = given_model.GivenModel(self.own_parts["model"])
        return given_model.modelled_steps(
            model, seen, state.encoding, self.actions, mean_action, rng
        )
