"""What one seed knows, and how it prepares for a learning round and takes in the result."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple

import jax
import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.seeds import derive_seed
from dynaloop.models.ensemble.normaliser import fit_normaliser, runaway_level
from dynaloop.models.ensemble.state import SMALL_TASK, EnsembleParams, KnownFunction, Normaliser
from dynaloop.models.spaces import Actions, Observations
from dynaloop.neural.acceptance import passes
from dynaloop.neural.experience import Experience
from dynaloop.neural.exploration import rewards_give_no_direction
from dynaloop.neural.learning_round import Batch, RoundResult, run_round
from dynaloop.neural.sampling import draw_samples
from dynaloop.neural.settings import NeuralSettings, next_round
from dynaloop.planning.actor_critic.state import (
    ActorCritic,
    Hyperparameters,
    PolicyParams,
    StaticConfig,
)

CURIOSITY = 3.0
EARLY_EXPLORING_ROUNDS = (2, 3)
FIT_ROWS = 4096
MAX_ACCEPTANCE_STEPS = 1000
MAX_CRITIC_ERROR = 1e4
MAX_OVERDUE_ROUNDS = 20


class TrainState(NamedTuple):
    """Everything learned. It is replaced whole, so an interrupted round changes nothing."""

    model: EnsembleParams
    scales: Normaliser
    actor_critic: ActorCritic
    explorer: ActorCritic
    policy: PolicyParams  # what `predict` uses: the last one to pass the acceptance test
    behaviour: PolicyParams  # what acts while learning


class Round(NamedTuple):
    """What a learning round found. `imagined_return` is that of the policy kept."""

    step: int
    imagined_return: float
    model_error: float
    critic_error: float
    replaced_policy: bool
    explored: bool


class EarlyRound(NamedTuple):
    """The next round, run ahead of its time so that the user's policy has learned from every step.

    Acting and later rounds never see it, so a run does not depend on where it was paused. Running
    it again with more steps replaces it, in the budget too.
    """

    train_state: TrainState
    found: Round
    learned_from: int
    imagined: int


class Learner:
    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        settings: NeuralSettings,
        seed: int,
        known: Mapping[str, KnownFunction],
    ) -> None:
        self.observations, self.actions = observations, actions
        self.settings, self.seed = settings, seed
        large = observations.size + actions.size > SMALL_TASK
        self.config = StaticConfig(
            states=observations.size,
            actions=actions.size,
            discrete=actions.discrete,
            members=settings.members,
            model_width=settings.model_width or (160 if large else 64),
            policy_width=settings.policy_width or (128 if large else 64),
            horizon=settings.horizon,
            known_reward=known.get("reward"),
            known_termination=known.get("termination"),
        )
        self.model_updates = settings.model_updates or (400 if large else 200)
        self.planning_updates = settings.planning_updates or (300 if large else 100)
        self.experience = Experience(observations.bounds, actions.size)
        self.budget = Budget()
        self.rounds: list[Round] = []
        self.train_state: TrainState | None = None
        self.early: EarlyRound | None = None
        self.owes_early_round = False
        self.curious = False
        self.learned_from = 0  # how many steps the last round knew
        self.episode_limit: int | None = None
        self.missing: list[str] = []  # functions that a save had, and that were not given again

    def steps_until_round(self) -> int:
        due = next_round(self.settings, self.config.large, self.learned_from)
        return max(due - self.experience.count, 0)

    def overdue_rounds(self) -> int:
        """How many rounds the steps not yet learned from would have had, within reason."""
        rounds, steps = 0, self.learned_from
        while steps < self.experience.count and rounds < MAX_OVERDUE_ROUNDS:
            rounds, steps = rounds + 1, next_round(self.settings, self.config.large, steps)
        return rounds

    def catch_up(self) -> None:
        """Run the early round, if one is owed and some steps are not yet learned from."""
        learned_from = max((self.early or self).learned_from, 1)
        if self.owes_early_round and self.experience.count > learned_from:
            self._run_early_round()
        self.owes_early_round = False

    def _run_early_round(self) -> None:
        twin = copy(self)
        twin.rounds, twin.budget, twin.early = list(self.rounds), Budget(self.budget.real), None
        twin.settings = self.settings.model_copy(update={"curiosity": "never"})  # the policy's turn
        try:
            learn_round([twin])
        except DynaloopError as error:  # no reason to refuse an action, or to lose a save
            warnings.warn(str(error), stacklevel=2)
            return
        assert twin.train_state is not None
        cost = twin.budget.imagined
        self._set_early(EarlyRound(twin.train_state, twin.rounds[-1], twin.learned_from, cost))

    def _set_early(self, early: EarlyRound | None) -> None:
        before, after = (one.imagined if one else 0 for one in (self.early, early))
        self.budget.imagined += after - before
        self.early = early

    def newest_state(self) -> TrainState | None:
        """What the user is given: the policy to act on, and the model."""
        self.catch_up()
        return (self.early or self).train_state

    def require_functions(self) -> None:
        if self.missing:
            raise DynaloopError(
                f"The agent learned with your own {' and '.join(self.missing)} function, and code "
                "is never saved. Pass it to load() again by that name."
            )

    def initial_state(self, scales: Normaliser) -> TrainState:
        rng = np.random.default_rng(derive_seed(self.seed, "weights"))
        model = EnsembleParams.start(self.config, rng)
        actor_critic = ActorCritic.start(self.config, rng)
        policy = PolicyParams(actor_critic.average_actor, scales.centre, scales.spread)
        return TrainState(model, scales, actor_critic, actor_critic, policy, policy)

    def fit_normaliser(self) -> Normaliser:
        bounds, scale = self.observations.bounds, (self.actions.centre, self.actions.spread)
        everything, gamma = self.experience.steps(), self.settings.gamma
        runaway = runaway_level(everything.reward, self.experience.episode_starts())
        # Evenly spaced rows keep the scales steady from one round to the next.
        count, large = self.experience.count, self.config.large
        spaced = self.experience.steps(np.linspace(0, count - 1, min(count, FIT_ROWS)).astype(int))
        return fit_normaliser(spaced, everything, runaway, bounds, scale, gamma, large)

    def batch(self) -> Batch:
        """Refit the normaliser, and draw this round's sample of real experience."""
        self.require_functions()
        self._warn_of_new_glitches()
        experience, scales = self.experience, self.fit_normaliser()
        rng = np.random.default_rng(derive_seed(self.seed, "round", len(self.rounds)))
        samples = draw_samples(experience, self.config, scales, rng)
        state = self.train_state or self.initial_state(scales)
        self.curious = self._wants_to_explore(scales)
        exploring = self._explorers_turn()
        chosen = self.settings.model_dump() | {"curiosity": CURIOSITY * exploring}
        # More noise escapes more local optima, but would topple a plant that can end or run away.
        steps = experience.steps()
        chosen["planning_noise"] *= 1 if steps.terminated.any() or scales.ran_away else 2
        hyper = Hyperparameters(*(chosen[name] for name in Hyperparameters._fields))
        actor_critic = state.explorer if exploring else state.actor_critic
        length = min(self.episode_limit or experience.longest_episode(), MAX_ACCEPTANCE_STEPS)
        return Batch(state.model, actor_critic, state.policy, scales, *samples, hyper, length)

    def _warn_of_new_glitches(self) -> None:
        if new := [step for step in self.experience.glitches.found if step >= self.learned_from]:
            warnings.warn(
                f"The observation at stored step {new[0]:,} is a glitch, far from those around it. "
                "Learning leaves out such steps, which agent.glitches lists. Check your sensors.",
                stacklevel=2,
            )

    def _wants_to_explore(self, scales: Normaliser) -> bool:
        if self.settings.curiosity != "auto":
            return self.settings.curiosity == "always"
        everything = self.experience.steps()
        if everything.terminated.any():
            return False
        # One or two long episodes may have shown only a corner of the world, so take one look.
        few_starts = len(self.experience.episode_starts()) < 3
        early = len(self.rounds) in EARLY_EXPLORING_ROUNDS and few_starts and not scales.ran_away
        return early or rewards_give_no_direction(everything)

    def _explorers_turn(self) -> bool:
        """While the explorer acts, the policy that `predict` uses gets every fourth round."""
        return self.curious and len(self.rounds) % 4 != 1

    def _remedy_divergence(self) -> str:
        if rows := self.experience.set_absurd_steps_aside():
            return (
                f"Absurd observations or rewards came in {len(rows):,} of the stored steps, first "
                f"in number {rows[0] + 1:,}. Check your sensors. Learning can go on without them."
            )
        return "Lower any learning rate that you raised."

    def update(self, batch: Batch, result: RoundResult) -> None:
        """Keep what the round learned, unless it diverged."""
        step = self.budget.real
        finite = all(np.isfinite(array).all() for array in jax.tree.leaves(result))
        if not finite or result.critic_error > MAX_CRITIC_ERROR:
            raise DynaloopError(
                f"Learning diverged at step {step:,} (model error {result.model_error:.3g}, "
                f"critic error {result.critic_error:.3g}). The last good policy is kept. "
                + self._remedy_divergence()
            )
        scales, exploring = batch.scales, self._explorers_turn()
        state = self.train_state or self.initial_state(scales)
        state = state._replace(model=result.params, scales=scales)
        newest = PolicyParams(result.actor_critic.average_actor, scales.centre, scales.spread)
        recent_best = max((one.imagined_return for one in self.rounds[-3:]), default=-np.inf)
        replaced = not exploring and passes(result.returns[0], result.returns[1], recent_best)
        if exploring:
            state = state._replace(explorer=result.actor_critic, behaviour=newest)
        else:
            state = state._replace(
                actor_critic=result.actor_critic,
                policy=newest if replaced else state.policy,
                behaviour=state.behaviour if self.curious else newest,
            )
        self.train_state, self.owes_early_round = state, False
        self._set_early(None)
        true_starts = len(self.experience.episode_starts())  # the others are stand-ins
        imagined = float(result.returns[0 if replaced else 1].ravel()[:true_starts].mean())
        errors = float(result.model_error), float(result.critic_error)
        self.rounds.append(Round(step, imagined, *errors, replaced, exploring))
        config = self.config
        planning = self.planning_updates * config.horizon * config.members * config.rollouts
        self.learned_from = self.experience.count
        self.budget.imagined += planning + result.returns.size * int(batch.episode_length)


def learn_round(learners: Sequence[Learner]) -> None:
    """One learning round for each learner. Those of the same shape share a compiled call."""
    groups = defaultdict(list)
    for learner in learners:
        groups[learner.config, learner.model_updates, learner.planning_updates].append(learner)
    for (config, *updates), group in groups.items():
        batches = [learner.batch() for learner in group]
        results = run_round(config, batches, *updates)
        for learner, batch, result in zip(group, batches, results, strict=True):
            learner.update(batch, result)
