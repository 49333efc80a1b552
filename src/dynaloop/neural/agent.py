"""`NeuralDyna`, the agent for worlds that no table can hold."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from dynaloop.agents.base import Arrays
from dynaloop.agents.driver import Quota
from dynaloop.agents.learning import Agent
from dynaloop.agents.masks import Mask
from dynaloop.agents.vector_driver import VectorDriver
from dynaloop.core import store
from dynaloop.core.budget import Budget
from dynaloop.core.copies import Outcome
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Episodes, Progress, no_progress
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import whole_number
from dynaloop.data.datasets import Dataset
from dynaloop.models.actions import Actions
from dynaloop.models.ensemble.state import KnownFunction, Steps
from dynaloop.models.observations import Observations
from dynaloop.neural import earlier, migration, saving
from dynaloop.neural.acting import Actor, Past, read_rows, states_after
from dynaloop.neural.compilation import batches_seeds
from dynaloop.neural.driver import NeuralDriver
from dynaloop.neural.experience import Source
from dynaloop.neural.explorer import Explorer
from dynaloop.neural.given_model import GivenModel
from dynaloop.neural.guided_planner import GuidedPlanner
from dynaloop.neural.known import checked_function
from dynaloop.neural.learner import Learner, learn_round
from dynaloop.neural.model_view import LearnedModel, UsersModel
from dynaloop.neural.settings import NeuralSettings
from dynaloop.neural.train_state import Round

MAX_IMAGINED_STEPS = 10_000
CALLS_WITHOUT_STATE = 20  # in a row, after which a caller has plainly forgotten it


class NeuralDyna(Agent):
    """Learns an ensemble model of the world, and improves a neural policy in it.

    Args:
        env: Where `learn` acts. For a loop of your own, the two spaces are enough.
        seed: The same seed gives the same run. By default one is drawn, and kept in `seed`.
        reward: A known `reward(observation, action, next_observation)` in `jax.numpy`, used in
            place of the learned one.
        termination: Likewise, whether that step ends the episode.
        model: A known `Model`, or function of rows of observations and actions, to plan in.
        baseline: A policy that works. It replaces the random start, and is imitated at first.
        tensorboard_log: A folder for TensorBoard's logs of `learn`.
        verbose: 1 prints a line now and then during `learn`.
        settings: The fields of `NeuralSettings`.
    """

    name = "neural-dyna"
    Settings = NeuralSettings
    usual_steps = 2000
    usual_episodes = 30
    is_tabular = False
    part_names, parts_have_state = ("reward", "termination", "model", "baseline"), False
    batches_seeds = staticmethod(batches_seeds)

    def __init__(
        self,
        env: gym.Env | None = None,
        *,
        seed: int | None = None,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
        reward: KnownFunction | None = None,
        termination: KnownFunction | None = None,
        model: Any = None,
        baseline: Any = None,
        tensorboard_log: store.PathLike | None = None,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(env, seed, observation_space, action_space, tensorboard_log, verbose)
        checked = NeuralSettings.checked(settings)
        spaces = Observations(self.observation_space), Actions(self.action_space)
        functions = {"reward": reward, "termination": termination}
        self.own_parts = {
            name: checked_function(name, function, *spaces)
            for name, function in functions.items()
            if function is not None
        }
        if model is not None:
            GivenModel(model)
        self.own_parts |= {
            n: p for n, p in (("model", model), ("baseline", baseline)) if p is not None
        }
        if spaces[0].has_text:
            warnings.warn("The agent ignores the text in each observation.", stacklevel=2)
        self.learner = Learner(*spaces, checked, self.seed, self.own_parts)
        self._explorer, self._predictor = Explorer(self.learner, baseline), Actor(self.learner)
        self._predict_rng = np.random.default_rng(derive_seed(self.seed, "predict"))
        self._mask: Mask | None = None  # of the observation that a user's loop will step from
        self._masked_state = np.zeros(0)
        self._calls_without_state = 0
        self._connect()

    def _connect(self) -> None:
        super()._connect()
        self.learner.copies = self.n_envs

    def _new_driver(self) -> NeuralDriver:
        return NeuralDriver(self.conventions, self._explorer, self.seed)

    def __repr__(self) -> str:
        changed = self.settings.model_dump(exclude_defaults=True)
        settings = "".join(f", {name}={value!r}" for name, value in changed.items())
        return f"NeuralDyna(seed={self.seed}{settings}){self._trial_note()}"

    @property
    def budget(self) -> Budget:
        return self.learner.budget

    @property
    def settings(self) -> NeuralSettings:
        return self.learner.settings

    @property
    def episode_count(self) -> int:
        return len(self.learner.experience.finished)

    def episodes_from(self, first: int) -> Episodes:
        return self.learner.experience.episodes(first)

    def findings(self, first: int) -> list[tuple[int, dict[str, float]]]:
        tags = ("imagined_return", "model_error", "critic_error")
        newest = self.learner.rounds[first:]
        return [(one.step, {f"train/{t}": getattr(one, t) for t in tags}) for one in newest]

    @property
    def rounds(self) -> list[Round]:
        """What each learning round found, oldest first."""
        learner = self.learner
        learner.catch_up()
        return learner.rounds + ([learner.early.found] if learner.early else [])

    @property
    def glitches(self) -> list[int]:
        return list(self.learner.experience.glitches.found)

    @property
    def history(self) -> int:
        """How many past steps the policy remembers, in the state that `predict` hands on."""
        return (
            known.encoding if (known := self.learner.newest_state()) else self.learner.plain
        ).history

    @property
    def violations(self) -> int | None:
        learner, experience = self.learner, self.learner.experience
        if not learner.limits:
            return None
        reached = experience.stored(np.flatnonzero(experience.sources != Source.EARLIER)).next_state
        return int((learner.limits.room(reached) < 0).any(axis=1).sum())

    @property
    def model(self) -> LearnedModel:
        """The model as it is now. Further learning leaves it unchanged."""
        return (UsersModel if "model" in self.own_parts else LearnedModel)(self.learner)

    def planner(self, **settings: Any) -> GuidedPlanner:
        """A policy that searches the model as it is now before each action. See `MPPI`."""
        return GuidedPlanner(self.model, self.conventions, **settings)

    def advance(self, quota: Quota, report: Callable[[], None]) -> None:
        if not isinstance(driver := self.driver, VectorDriver):
            return self.advance_together([self], [quota], report)
        self.learner.require_functions()
        self.learner.owes_early_round = False
        return driver.run(quota, report)

    def use_every_step(self, now: bool = True) -> None:
        self.learner.owes_early_round = True
        if now:
            self.learner.catch_up()

    @staticmethod
    def learn_together(
        agents: Sequence["NeuralDyna"], total_timesteps: int, *, progress: Progress = no_progress
    ) -> None:
        """`learn` for several agents, each in its own environment.

        On a GPU, agents of the same shape share each compiled call, so seeds are nearly free.
        """
        steps = whole_number("total_timesteps", total_timesteps)
        quotas = [Quota(agent.budget.real + steps) for agent in agents]
        first = sum(agent.budget.real for agent in agents)

        def report() -> None:
            progress(sum(agent.budget.real for agent in agents) - first, steps * len(agents))

        NeuralDyna.advance_together(agents, quotas, report)
        for agent in agents:
            agent._end_learning(steps)

    @staticmethod
    def advance_together(
        agents: Sequence["NeuralDyna"], quotas: Sequence[Quota], report: Callable[[], None]
    ) -> None:
        """Each agent acts until its next round is due, and then all have their round at once."""
        drivers: list[Any] = [agent.driver for agent in agents]
        if any(isinstance(driver, VectorDriver) for driver in drivers):
            raise DynaloopError(
                "Agents that learn together need one environment each. Use learn()."
            )
        if len({id(driver.env.unwrapped) for driver in drivers}) < len(drivers):
            raise DynaloopError("Two of the agents share an environment. Make one for each.")
        learners = [agent.learner for agent in agents]
        for learner in learners:
            learner.require_functions()
            learner.require_model()
            learner.owes_early_round = False
        while True:
            learn_round([learner for learner in learners if not learner.steps_until_round()])
            report()
            if all(map(Quota.reached_by, quotas, agents)):
                return
            for agent, driver, quota in zip(agents, drivers, quotas, strict=True):
                while (room := agent.learner.steps_until_round()) and not quota.reached_by(agent):
                    driver.run(min(room, quota.step - agent.budget.real))
                    report()

    def enter_lane(self, lane: int) -> None:
        self.learner.experience.lane, self._mask = lane, None

    def abandon_episodes(self) -> None:
        self.learner.experience.open.clear()

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action to try next, exploration included. Report what happens to `observe`."""
        conventions = self.conventions
        state = self.learner.observations.flat(observation := conventions.seen(observation))
        told = self._mask if np.array_equal(state, self._masked_state) else None
        mask = conventions.masks.of_loop(observation, action_mask) or told
        self._mask, self._masked_state = mask, state
        return conventions.chosen(self._explorer.action(state, mask))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        next_action_mask: Any = None,
        *,
        learn: bool = True,
    ) -> None:
        """Record one real step. When a learning round is due, run it, which takes a moment.

        A rig that cannot wait passes `learn=False`, and calls `plan()` between episodes.
        """
        learner, flat = self.learner, self.learner.observations.flat
        observation, action, reward, next_observation = self.conventions.step(
            observation, action, reward, next_observation, terminated or truncated
        )
        mask = self._mask or self.conventions.masks.held_by(observation)
        applied = learner.actions.from_world(action)
        step = Steps(flat(observation), applied, reward, flat(next_observation), bool(terminated))
        ends, read_mask = terminated or truncated, self.conventions.masks.of_loop
        self._mask = None if ends else read_mask(next_observation, next_action_mask)
        self._masked_state = step.next_state
        learner.require_model()
        learner.add(step, bool(truncated), self._explorer.source, mask)
        learner.budget.real += 1
        if learn and not learner.steps_until_round():
            learn_round([learner])

    def observe_copy(
        self,
        observation: Any,
        mask: Mask | None,
        action: Any,
        outcome: Outcome,
        next_mask: Mask | None,
        learn: bool,
    ) -> None:
        self._mask = mask
        self.observe(
            observation, action, outcome.reward, outcome.observation, *outcome[2:4], learn=learn
        )

    def _remember(self, dataset: Dataset) -> None:
        earlier.add(dataset, self.learner, self.conventions.masks)
        if self.learner.experience.count > 1:
            self.plan()

    def plan(self, rounds: int | None = None) -> Self:
        """Run learning rounds without taking a real step. By default, those that are overdue."""
        learner = self.learner
        rounds = learner.overdue_rounds() if rounds is None else whole_number("rounds", rounds)
        if rounds and learner.experience.count < 2:
            raise DynaloopError(
                "There is nothing to plan from. Call learn(), observe() or remember() first."
            )
        for _ in range(rounds):
            learn_round([learner])
        return self

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation or for a batch, and the `state` to pass with the next.

        Without `deterministic`, noise of the size `exploration_noise` is added.
        """
        learner, noise, given = self.learner, None, (observation, action_masks)
        rows, batched, masks = read_rows(learner.observations, self.conventions, *given)
        if not deterministic:
            shape = len(rows), learner.actions.size
            noise = self._predict_rng.normal(0, self.settings.exploration_noise, shape)
        known, actor = learner.newest_state(), self._predictor
        policy, encoding = (known.policy, known.encoding) if known else (None, learner.plain)
        states = states_after(state, encoding, rows, episode_start)
        actions = actor.choose(actor.preference(policy, encoding, states), noise, masks)
        if encoding.history:
            self._notice_forgetting(state is None and episode_start is None)
            state = Past(states, actions)
        return learner.actions.to_world(actions if batched else actions[0]), state

    def _notice_forgetting(self, forgot: bool) -> None:
        self._calls_without_state = forgot * (self._calls_without_state + 1)
        if self._calls_without_state == CALLS_WITHOUT_STATE:
            warnings.warn(
                "This agent needs its memory, and predict() is taking every step for the start of "
                "an episode. Write: action, state = agent.predict(observation, state).",
                stacklevel=3,
            )

    def familiarity(self) -> Callable[[Any], bool]:
        """A test of whether each number of an observation is about within its range in the data."""
        steps, flat = self.learner.experience.steps(), self.learner.observations.flat
        seen = np.vstack([steps.state, steps.next_state])
        if not len(seen):
            return lambda observation: False
        middle, reach = (seen.max(axis=0) + seen.min(axis=0)) / 2, 0.6 * np.ptp(seen, axis=0)
        reach += 1e-9 + 1e-6 * np.abs(middle)  # a constant may return in single precision
        return lambda observation: bool((np.abs(flat(observation) - middle) <= reach).all())

    def imagined_return(self, starts: Sequence[Any], steps: int) -> float | None:
        """The deterministic policy's mean return in the model, over so many steps from `starts`."""
        known = self.learner.newest_state()
        if known is None or self.learner.missing or steps > MAX_IMAGINED_STEPS:
            return None
        rows = np.array([self.learner.observations.flat(start) for start in starts])
        return self.model.imagined_return(rows, steps)

    def experience_checksum(self) -> int:
        return store.checksum(repr(list(self.own_parts)), {"steps": self.learner.experience.table})

    def _lasting_parts(self) -> list[str]:
        """Those that further learning needs. A baseline is done with once its steps are over."""
        leads = self._explorer.source is Source.BASELINE
        return [name for name in self.own_parts if name != "baseline" or leads]

    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        return saving.pack(self.learner, self._explorer.noise(0), self._lasting_parts())

    @classmethod
    def upgraded(cls, header: Mapping[str, Any]) -> Mapping[str, Any]:
        return migration.upgraded(header)

    def _fill(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        saving.unpack(header, arrays, self.learner, self._explorer.noise(0))
        self.learner.missing = [name for name in header["functions"] if name not in self.own_parts]
