"""What one seed has learned: when its rounds are due, and what it keeps of each."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.threads import one_blas_thread
from dynaloop.models.ensemble.state import Normaliser
from dynaloop.neural.acceptance import passes
from dynaloop.neural.batches import BatchMaker
from dynaloop.neural.compilation import compiled_context, run_round
from dynaloop.neural.dyna import ROLLOUTS, Batch, RoundResult, trust_in
from dynaloop.neural.structure import find_counts, needed_history
from dynaloop.neural.train_state import EarlyRound, Round, TrainState
from dynaloop.planning.actor_critic import PolicyParams

MAX_OVERDUE_ROUNDS = 20
TENURE = 2  # times the real steps at which a policy was accepted, with no trust in the model
SLIGHT_LOSS = 0.002  # of what is at stake in lasting an episode
FIRST_REVIEW = 400  # steps


class Learner(BatchMaker):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.train_state: TrainState | None = None
        self.early: EarlyRound | None = None
        self.owes_early_round = False
        self.copies = 1  # of the world
        self.reviewed_at = 0
        self.learned_from = 0  # how many steps the last round knew
        self.missing: list[str] = []  # functions that a save had, and that were not given again

    def next_round(self, steps: int) -> int:
        numbers = self.observations.size + self.actions.size
        return self.settings.next_round(numbers, steps, self.copies)

    def steps_until_round(self) -> int:
        return max(self.next_round(self.learned_from) - self.experience.count, 0)

    def overdue_rounds(self) -> int:
        """How many rounds the steps not yet learned from would have had, within reason."""
        rounds, steps = 0, self.learned_from
        while steps < self.experience.count and rounds < MAX_OVERDUE_ROUNDS:
            rounds, steps = rounds + 1, self.next_round(steps)
        return rounds

    def catch_up(self) -> None:
        """Run the early round, if one is owed and the policy has not learned from every step."""
        behind = self.experience.count > max((self.early or self).learned_from, 1)
        explored = bool(self.rounds) and self.rounds[-1].explored and not self.early
        if self.owes_early_round and (behind or explored):
            self._run_early_round()
        self.owes_early_round = False

    def _run_early_round(self) -> None:
        twin = copy(self)
        twin.rounds, twin.budget, twin.early = list(self.rounds), Budget(self.budget.real), None
        twin.is_early = True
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
                f"The agent learned with your own {' and '.join(self.missing)}, and code "
                "is never saved. Pass it to load() again by that name."
            )

    @property
    def updates(self) -> tuple[int, int]:
        """How many the next round makes of the model, and in planning."""
        chosen = self.chosen(self.plain, self.experience.count - 1)
        return chosen.model_updates, chosen.planning_updates

    def starting_state(self) -> TrainState:
        """What the next round starts from. That is a new state if the world needs more memory."""
        self.require_functions()
        self.require_model()
        experience, state = self.experience, self.train_state
        if state is None:
            found = find_counts(experience.steps(), self.observations, self.limits.limited)
            encoding = replace(self.plain, counts=found)
        else:
            encoding = replace(state.encoding, history=self._reviewed_history(state))
        if state is None or encoding != state.encoding:
            state = self._caught_up(self.initial_state(encoding))
            state = state._replace(policy=self._newest_policy(state.actor_critic, state.scales))
        return self.with_masks(state) if (experience.masks == 0).any() else state

    def _reviewed_history(self, state: TrainState) -> int:
        """Reviewed whenever the data has doubled, by a model that has had time to fit it."""
        settled = len(self.rounds) >= min(2 + self.learned_from // 500, 10)
        due = settled and self.learned_from >= max(2 * self.reviewed_at, FIRST_REVIEW)
        if not due or self.settings.history is not None:
            return state.encoding.history
        self.reviewed_at = self.learned_from
        with compiled_context():  # for a function of the user's
            return needed_history(self.experience, self.dynamics(state), self.learned_from)

    @staticmethod
    def _newest_policy(actor_critic: Any, scales: Normaliser) -> PolicyParams:
        return PolicyParams(actor_critic.average_actor, scales.centre, scales.spread)

    def _warn_of_new_glitches(self) -> None:
        if new := [step for step in self.experience.glitches.found if step >= self.learned_from]:
            warnings.warn(
                f"The observation at stored step {new[0]:,} is a glitch, far from those around it. "
                "Learning leaves out such steps, which agent.glitches lists. Check your sensors.",
                stacklevel=2,
            )

    def _tell_of_memory(self, history: int) -> None:
        if history != (self.train_state.encoding if self.train_state else self.plain).history:
            warnings.warn(
                f"The observation does not hold all of the world's state, so the agent now also "
                f"remembers the last {history} step{'s' * (history > 1)}. Pass the state that "
                "predict() returns to its next call. history=0 turns this off.",
                stacklevel=2,
            )

    def _remedy_divergence(self) -> str:
        if rows := self.experience.set_absurd_steps_aside():
            return (
                f"Absurd observations or rewards came in {len(rows):,} of the stored steps, first "
                f"in number {rows[0] + 1:,}. Check your sensors. Learning can go on without them."
            )
        return "Lower any learning rate that you raised."

    def update(self, state: TrainState, batch: Batch, result: RoundResult) -> None:
        """Keep what the round learned, unless it diverged."""
        step = self.budget.real
        self._warn_of_new_glitches()
        finite = all(np.isfinite(array).all() for array in jax.tree.leaves(result))
        if not finite or self.experience.absurd_rewards().any():
            raise DynaloopError(
                f"Learning diverged at step {step:,} (model error {result.model_error:.3g}, "
                f"critic error {result.critic_error:.3g}). The last good policy is kept. "
                + self._remedy_divergence()
            )
        scales, exploring = batch.scales, bool(batch.hyper.curiosity)
        self._tell_of_memory(state.encoding.history)
        state = state._replace(model=result.params, scales=scales)
        newest = self._newest_policy(result.actor_critic, scales)
        replaced = not exploring and self._takes_over(batch, result)
        state = state._replace(policy=newest if replaced else state.policy)
        if exploring or not self.curious or self.is_early:  # or it was a side branch, for `predict`
            state = state._replace(actor_critic=result.actor_critic, behaviour=newest)
        self.train_state, self.owes_early_round = state, False
        self._set_early(None)
        true_starts = len(self.experience.episode_starts())  # the others are stand-ins
        imagined = float(result.returns[0 if replaced else 1].ravel()[:true_starts].mean())
        errors = float(result.model_error), float(result.critic_error)
        self.rounds.append(Round(step, imagined, *errors, replaced, exploring))
        self.learned_from = self.experience.count
        self._charge(batch, result)

    def _takes_over(self, batch: Batch, result: RoundResult) -> bool:
        """The model has no say where it would judge an incumbent that real steps have not tried."""
        accepted = [one.step for one in self.rounds if one.replaced_policy]
        doubt, returns = 1 - trust_in(result.model_error), result.returns - result.limit_costs
        if self.anchor or not accepted or doubt * self.budget.real >= TENURE * max(accepted[-1], 1):
            return True
        # Beside the chance of a termination, the model's small differences mean little.
        slight = SLIGHT_LOSS * batch.scales.stake * batch.episode_length
        recent_best = max(one.imagined_return for one in self.rounds[-3:])
        return passes(returns[0] + slight, returns[1], recent_best)

    def _charge(self, batch: Batch, result: RoundResult) -> None:
        planning = self.updates[1] * self.settings.horizon * ROLLOUTS
        self.budget.imagined += planning + result.returns.size * int(batch.episode_length)

    def require_model(self) -> None:
        """Learn the model and the critic anew if a migrated save has none. The actor stays."""
        state = self.train_state
        if state is not None and not state.model.dynamics.updates:
            self.train_state = self._caught_up(state, actor_rate=0.0)

    def _caught_up(self, state: TrainState, **hyper: float) -> TrainState:
        """After as many rounds as new networks have missed, within reason."""
        if not self.rounds:
            return state
        state = self.with_masks(state) if (self.experience.masks == 0).any() else state
        batch, config = self.batch(state), self.config_of(state.encoding)
        changed = batch.hyper._replace(curiosity=0.0, reward_weight=1.0, **hyper)
        for _ in range(min(len(self.rounds), MAX_OVERDUE_ROUNDS)):
            (result,) = run_round(config, [batch._replace(hyper=changed)], *self.updates)
            batch = batch._replace(params=result.params, actor_critic=result.actor_critic)
            self._charge(batch, result)
        return TrainState(batch.params, batch.scales, batch.actor_critic, *state[3:])


def learn_round(learners: Sequence[Learner]) -> None:
    """One learning round for each learner. Those of the same shape share a compiled call."""
    groups = defaultdict(list)
    for learner in learners:
        with one_blas_thread():
            batch = learner.batch(state := learner.starting_state())
        shape = learner.config_of(state.encoding), jax.tree.structure(batch), *learner.updates
        groups[shape].append((learner, state, batch))
    for (config, _, *updates), group in groups.items():
        results = run_round(config, [batch for *_, batch in group], *updates)
        for (learner, state, batch), result in zip(group, results, strict=True):
            learner.update(state, batch, result)
