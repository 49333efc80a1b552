"""The public face of every tabular agent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, cast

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
from dynaloop.core.mdp import MDP
from dynaloop.core.protocols import Episodes
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import whole_number
from dynaloop.core.spaces import Codec
from dynaloop.data.datasets import Dataset
from dynaloop.tabular import kernels, saving, tables
from dynaloop.tabular.custom import CustomPlanner
from dynaloop.tabular.drivers import Step, TabularDriver
from dynaloop.tabular.earlier import numbered_steps
from dynaloop.tabular.memory import Memory
from dynaloop.tabular.model_view import LearnedModel, expected_return, require_small
from dynaloop.tabular.predictor import Predictor
from dynaloop.tabular.scales import find_loops
from dynaloop.tabular.settings import TabularSettings

_STRUCTURE = ("model", "search_control", "expected", "initial_value")
_OF_AN_EPISODE = ("episode_length", "episode_return")
_PLANNING_SLICE = 100_000


class TabularAgent(Agent):
    """Learns in a world whose observations and actions are discrete.

    Args:
        env: Where `learn` acts. For a loop of your own, the two spaces are enough.
        seed: The same seed gives the same run. By default one is drawn, and kept in `seed`.
        given_model: An `MDP` to plan with, in place of a learned one.
        tensorboard_log: A folder for TensorBoard's logs of `learn`.
        verbose: 1 prints a line now and then during `learn`.
        settings: The fields of this agent's `Settings`.
    """

    Settings: ClassVar[type[TabularSettings]]
    usual_steps = 50_000
    usual_episodes = 200
    is_tabular = True
    part_names, parts_have_state = ("model", "search_control"), True

    def __init__(
        self,
        env: gym.Env | None = None,
        *,
        seed: int | None = None,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
        given_model: MDP | None = None,
        tensorboard_log: store.PathLike | None = None,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(env, seed, observation_space, action_space, tensorboard_log, verbose)
        self.own_parts = {
            part: settings.pop(part)
            for part in self.part_names
            if part in self.Settings.model_fields and not isinstance(settings.get(part), str | None)
        }
        self._settings = self.Settings.checked(settings)
        self._model_is_given = given_model is not None
        self.memory = Memory(
            Codec(self.observation_space, "observation"),
            Codec(self.action_space, "action"),
            self._parameters(self._settings) | {"random": derive_seed(self.seed, "agent")},
        )
        if given_model is not None:
            self.memory.adopt(given_model)
            if self.memory.count("undiscounted"):
                find_loops(self.memory.tables)
        self._custom_planner = self._planner()
        self._budget = Budget()
        self._predictor = Predictor(self.memory, self.seed)
        self._earlier = 0  # remembered steps, which the tables count among the real ones
        self._lane, self._other_lanes = 0, dict[int, dict[str, Any]]()
        if not self._settings.action_masks:
            self.conventions.ignore_masks()
        self._connect()

    def _new_driver(self) -> TabularDriver:
        return TabularDriver(self.conventions, self.memory, self.seed)

    def _parameters(self, settings: TabularSettings) -> dict[str, Any]:
        parameters = settings.parameters()
        if self._model_is_given:
            if parameters.get("search_control") == tables.SWEEPING:
                raise DynaloopError(
                    "Sweeping works backwards from what the model learns, and a given model "
                    "learns nothing. Use another search_control, or dynaloop.solve(model, gamma)."
                )
            parameters |= {"model": tables.GIVEN, "direct": not parameters.get("expected", False)}
        if self.own_parts:
            if parameters["search_control"] != tables.UNIFORM and "search_control" not in (
                self.own_parts
            ):
                raise DynaloopError(
                    "Only uniform search control can work with your own model. "
                    "Use it, or pass your own search_control too."
                )
            if "model" in self.own_parts and parameters.get("planning_kappa"):
                raise DynaloopError(
                    "Your own model's rewards get no bonus in planning. Use bonus='acting'."
                )
            parameters |= {"planning_steps": 0, "search_control": tables.UNIFORM, "direct": True}
        return parameters

    @property
    def _step(self) -> Step:
        """Not stored, since a kernel that went through a pickle would be compiled anew."""
        return self._custom_planner or kernels.observe_then_act

    def _planner(self) -> CustomPlanner | None:
        if not self.own_parts:
            return None
        parts = self.own_parts
        updates = self._settings.parameters()["planning_steps"]
        return CustomPlanner(self.memory, parts.get("model"), parts.get("search_control"), updates)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(seed={self.seed}, {self._settings}){self._trial_note()}"

    @property
    def settings(self) -> TabularSettings:
        return self._settings

    def configure(self, **changes: Any) -> Self:
        """Change settings in mid-run, such as epsilon. The choice of parts cannot change."""
        settings = self.Settings.checked(dict(self._settings) | changes)
        old, new = self._parameters(self._settings), self._parameters(settings)
        if any(old.get(name) != new.get(name) for name in _STRUCTURE) or "action_masks" in changes:
            raise DynaloopError(
                f"Changing {', '.join(changes)} would change the agent's parts. Make a new agent."
            )
        self.memory.set_parameters(dict.fromkeys(tables.PARAMETERS, 0) | new)
        if new["undiscounted"] and not old["undiscounted"]:
            find_loops(self.memory.tables)
        self._settings = settings
        self._custom_planner = self._planner()
        self._predictor.forget()
        return self

    @property
    def budget(self) -> Budget:
        self._budget.real = self.memory.count("real") - self._earlier
        self._budget.imagined = self.memory.count("imagined")
        return self._budget

    @property
    def episode_count(self) -> int:
        return self.memory.count("episodes")

    def episodes_from(self, first: int) -> Episodes:
        log = self.memory.tables.episodes[first : self.episode_count]
        return Episodes(
            log["end_step"] - self._earlier, log["length"].copy(), log["total_reward"].copy()
        )

    def advance(self, quota: Quota, report: Callable[[], None]) -> None:
        if isinstance(driver := self.driver, VectorDriver):
            return driver.run(quota, report)
        quota = quota._replace(step=quota.step + self._earlier)
        return cast(TabularDriver, driver).run(quota, self._step, report)

    def enter_lane(self, lane: int) -> None:
        memory, between = self.memory, dict.fromkeys(_OF_AN_EPISODE, 0)
        self._other_lanes[self._lane] = {name: memory.count(name) for name in _OF_AN_EPISODE}
        self._lane = lane
        memory.set_parameters(self._other_lanes.pop(lane, between))

    def abandon_episodes(self) -> None:
        self._other_lanes.clear()
        self.memory.set_parameters(dict.fromkeys(_OF_AN_EPISODE, 0))

    def observe_copy(
        self,
        observation: Any,
        mask: Mask | None,
        action: Any,
        outcome: Outcome,
        next_mask: Mask | None,
        learn: bool,
    ) -> None:
        self.observe(
            observation, action, outcome.reward, outcome.observation, *outcome[2:4], next_mask
        )

    def _remember(self, dataset: Dataset) -> None:
        memory, episodes, real = self.memory, self.episode_count, self.budget.real
        steps = numbered_steps(dataset, memory, self.conventions.masks)
        under_way = {name: memory.count(name) for name in _OF_AN_EPISODE}
        memory.set_parameters(dict.fromkeys(_OF_AN_EPISODE, 0))
        try:
            for key, mask, action, reward, next_key, *ends in steps:
                memory.reserve(1)
                rows = memory.enter(key, mask), memory.enter(next_key)
                self._step(*memory.parts, rows[0], action, reward, rows[1], *ends, False)
        finally:
            added = memory.count("real") - self._earlier - real
            self._earlier += added
            memory.tables.episodes["end_step"][:episodes] += added
            memory.set_parameters(under_way | {"episodes": episodes})

    def plan(self, updates: int) -> Self:
        """Make this many planning updates without taking a real step."""
        left, memory = whole_number("updates", updates), self.memory
        if self.own_parts or not memory.count("tried"):
            raise DynaloopError(
                "plan() needs a built-in model that knows something. Call learn() or observe() "
                "first, or pass given_model."
            )
        for done in range(0, left, _PLANNING_SLICE):
            kernels.plan(memory.tables, memory.queue, min(left - done, _PLANNING_SLICE))
        return self

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action to try next, exploration included. Report what happens to `observe`."""
        memory, conventions = self.memory, self.conventions
        key = memory.states.encode(observation := conventions.seen(observation))
        memory.reserve(1)
        row = memory.enter(key, conventions.masks.of_loop(observation, action_mask))
        action = self._step(*memory.parts, 0, 0, 0.0, row, False, False, True)
        return conventions.chosen(memory.actions.decode(action))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        next_action_mask: Any = None,
    ) -> None:
        """Learn from one real step."""
        memory, read_mask = self.memory, self.conventions.masks.of_loop
        observation, action, reward, next_observation = self.conventions.step(
            observation, action, reward, next_observation, terminated or truncated
        )
        key, next_key = memory.states.encode(observation), memory.states.encode(next_observation)
        index = memory.actions.encode(action)
        mask = None if terminated else read_mask(next_observation, next_action_mask, truncated)
        memory.reserve(1)
        row = memory.enter(key)
        next_row = memory.enter(next_key, mask)
        ends = bool(terminated), bool(truncated)
        self._step(*memory.parts, row, index, reward, next_row, *ends, False)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation or for a batch, and `state` unchanged. Never learns.

        With `deterministic`, an observation always gets the same greedy action; without it,
        the policy is epsilon-greedy.
        """
        memory, masks, choose = self.memory, self.conventions.masks, self._predictor.choose
        observation = self.conventions.in_world_units(observation)
        if isinstance(keys := memory.states.encode_any(observation), int):
            mask = masks.given(observation, action_masks)
            return memory.actions.decode(choose(keys, mask, deterministic)), state
        batch = zip(keys, masks.given_batch(observation, action_masks, len(keys)), strict=True)
        actions = [choose(key, mask, deterministic) for key, mask in batch]
        return memory.actions.decode_batch(actions), state

    @property
    def model(self) -> LearnedModel:
        return LearnedModel(self.memory)

    def q_values(self, observation: Any) -> np.ndarray:
        """Q for each action, in row-major order. A masked action has minus infinity."""
        return self._q(self.memory.find(self.memory.states.encode(observation)))

    def _q(self, rows: Any) -> np.ndarray:
        memory = self.memory
        q = memory.by_action(memory.tables.q, rows)
        q = np.where(np.expand_dims(rows, -1) > 0, q, memory.count("initial_value"))
        return np.where(memory.blocked(rows), -np.inf, q)

    @property
    def q_table(self) -> np.ndarray:
        """A copy of Q as states by actions, both in row-major order."""
        require_small(self.memory, "The Q table", "q_values(observation)", of_pairs=True)
        return self._q(self.memory.all_rows())

    @property
    def visit_counts(self) -> np.ndarray:
        """For each row of `q_table`, the real steps taken from that state."""
        return self.memory.tables.visits[self._all_rows("The counts", "model.outcomes()")]

    @property
    def policy_is_a_table(self) -> bool:
        """False for an agent that searches before each action, which makes `greedy_policy` dear."""
        return not self._predictor.searches

    def greedy_policy(self) -> np.ndarray:
        """For each row of `q_table`, the column of the action that `predict` would choose."""
        policy = self._predictor.choose_everywhere(self._all_rows("The policy", "predict()"))
        if (masks := self.conventions.masks).in_observation:  # it binds in unseen states too
            for key in range(len(policy)):
                if mask := masks.given(self.memory.states.decode(key), None, last=True):
                    policy[key] = self._predictor.choose(key, mask, True)
        return policy

    def action_scores(self, keys: Sequence[int]) -> np.ndarray:
        """For each state, by number, the values among which `predict` chooses without a search."""
        rows = np.array([self.memory.find(key) for key in keys], np.int64)
        return self.memory.by_action(self._predictor.scores(), rows)

    @property
    def has_met_masks(self) -> bool:
        return self.conventions.masks.obey and bool(self.memory.count("masked"))

    def policy_summary(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """Each state that it has acted in, by number, with its value and its greedy action."""
        return self._predictor.summary()

    def familiarity(self) -> Callable[[Any], bool]:
        """A test of whether the agent has ever acted on an observation, or was given a model."""
        memory = self.memory
        if self._model_is_given:
            return lambda seen: True
        return lambda seen: bool(memory.tables.visits[memory.find(memory.states.encode(seen))])

    def known_states(self) -> np.ndarray:
        """That test, for each row of `q_table`."""
        return (self.visit_counts > 0) | self._model_is_given

    def imagined_return(self, starts: Sequence[Any], steps: int) -> float | None:
        """The greedy policy's mean return in the model, over so many steps from `starts`."""
        memory = self.memory
        if not self.policy_is_a_table or self.own_parts:
            return None
        keys, _, actions = self.policy_summary()
        policy = np.full(memory.count("states"), -1)
        policy[[memory.find(key) for key in keys]] = actions
        rows = [memory.find(memory.states.encode(start)) for start in starts]
        return expected_return(memory, policy, rows, steps)

    def _all_rows(self, what: str, instead: str) -> np.ndarray:
        require_small(self.memory, what, instead)
        return self.memory.all_rows()

    def experience_checksum(self) -> int:
        return store.checksum("", saving.to_arrays(self.memory))

    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        header = {
            "evaluation_steps": self._budget.evaluation,
            "model_is_given": self._model_is_given,
            "own_parts": sorted(self.own_parts),
        }
        header |= {"earlier_steps": self._earlier} if self._earlier else {}
        return header, saving.to_arrays(self.memory)

    def _fill(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        if self.env is not None and (missing := set(header["own_parts"]) - set(self.own_parts)):
            raise DynaloopError(
                f"The agent planned with your own {' and '.join(sorted(missing))}, and code is "
                "never saved. Pass it to load() again by that name, or leave out env."
            )
        self._model_is_given = bool(header["model_is_given"])
        self.memory.set_parameters(self._parameters(self._settings))
        self._budget.evaluation = int(header["evaluation_steps"])
        self._earlier = int(header.get("earlier_steps", 0))
        saving.restore(self.memory, arrays)
