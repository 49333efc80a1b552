"""What every agent does in the same way, whatever its engine, apart from `learn`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from secrets import randbits
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from dynaloop.agents.conventions import Conventions
from dynaloop.agents.driver import Driver, Quota
from dynaloop.agents.logger import Logger
from dynaloop.agents.masks import Mask
from dynaloop.agents.normalisers import world_observation_space
from dynaloop.agents.vector_driver import VectorDriver
from dynaloop.core import spaces, store
from dynaloop.core.budget import Budget
from dynaloop.core.copies import Copies, Outcome
from dynaloop.core.errors import DynaloopError
from dynaloop.core.ownership import action_repeat, bounded_action_space
from dynaloop.core.protocols import Episodes
from dynaloop.core.settings import Settings, whole_number
from dynaloop.core.signals import require_single_env
from dynaloop.data.datasets import Dataset, read_dataset

SAVE_NAME = "agent.safetensors"  # in a folder
SPACES = ("observation_space", "action_space")
Arrays = Mapping[str, np.ndarray]


def spaces_of(env: Any) -> tuple[gym.Space, gym.Space]:
    """Those that an agent learns in."""
    if not isinstance(env := Copies.of(env), Copies):
        require_single_env(env)
    return world_observation_space(env), bounded_action_space(env)


class BaseAgent(ABC):
    name: ClassVar[str]
    usual_steps: ClassVar[int]  # what `dynaloop train` spends unless told
    usual_episodes: ClassVar[int]
    is_tabular: ClassVar[bool]  # if not, the order of a Dict's names matters
    part_names: ClassVar[tuple[str, ...]]  # the arguments that can be the user's own code
    parts_have_state: ClassVar[bool]
    own_parts: dict[str, Any]
    _driver: Driver | None

    def __init__(
        self,
        env: gym.Env | None,
        seed: int | None,
        observation_space: gym.Space | None,
        action_space: gym.Space | None,
        tensorboard_log: store.PathLike | None,
        verbose: int,
    ) -> None:
        if (env := Copies.of(env)) is not None:
            observation_space, action_space = spaces_of(env)
        if observation_space is None or action_space is None:
            raise DynaloopError(
                "The agent has no spaces. Pass env, or observation_space and action_space."
            )
        self.env, self.observation_space, self.action_space = env, observation_space, action_space
        self.seed = randbits(63) if seed is None else whole_number("seed", seed)
        self.action_repeat = 1 if env is None else action_repeat(env)
        self.logger = Logger(tensorboard_log)
        self.verbose = whole_number(
            "verbose", int(verbose) if isinstance(verbose, bool) else verbose
        )
        self.conventions = Conventions(env, observation_space, action_space, self.is_tabular)

    @property
    @abstractmethod
    def settings(self) -> Settings: ...

    @property
    @abstractmethod
    def budget(self) -> Budget: ...

    @property
    @abstractmethod
    def episode_count(self) -> int:
        """How many training episodes have finished."""

    @abstractmethod
    def episodes_from(self, first: int) -> Episodes: ...

    @abstractmethod
    def advance(self, quota: Quota, report: Callable[[], None]) -> None:
        """Learn up to the quota, and `report` several times a second and at episodes' ends."""

    @abstractmethod
    def _new_driver(self) -> Driver:
        """For a single environment."""

    @abstractmethod
    def enter_lane(self, lane: int) -> None:
        """Have `act` and `observe` go on with the episode of this copy of the world."""

    @abstractmethod
    def abandon_episodes(self) -> None: ...

    @abstractmethod
    def observe_copy(
        self,
        observation: Any,
        mask: Mask | None,
        action: Any,
        outcome: Outcome,
        next_mask: Mask | None,
        learn: bool,
    ) -> None:
        """`observe`, for a step whose `act` was not the last."""

    @abstractmethod
    def _remember(self, dataset: Dataset) -> None: ...

    @abstractmethod
    def experience_checksum(self) -> int:
        """Differs between agents that have seen, or been told, different things."""

    @abstractmethod
    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        """The engine's own part of a save."""

    @abstractmethod
    def _fill(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Take in `_contents`. What does not fit together raises KeyError or ValueError."""

    def _connect(self) -> None:
        """Make the driver for `env`, once the engine is ready."""
        if isinstance(self.env, Copies):
            self._driver = VectorDriver(self)
        else:
            self._driver = None if self.env is None else self._new_driver()

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Go on learning in another environment with the same spaces, from a new episode."""
        header = self.identity() | self.conventions.to_header()
        self._require_fit(header | {"action_repeat": self.action_repeat}, env := Copies.of(env))
        obeyed, self.env = self.conventions.masks.obey, env
        self.conventions = Conventions(
            env, self.observation_space, self.action_space, self.is_tabular
        )
        if not obeyed:
            self.conventions.ignore_masks()
        self.conventions.adopt(header)
        self._connect()

    def remember(
        self,
        transitions: Any,
        rewards: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
    ) -> Self:
        """Add earlier steps and learn from them. They are not charged to the budget.

        Args:
            transitions: A Minari dataset; a dict of arrays, with observations, actions, rewards,
                next_observations and terminated; or `Transitions`, with the next two arguments.
            terminated: A flag for each step, or False if none ended its episode other than by a
                time limit.
        """
        both = self.observation_space, self.action_space
        self._remember(read_dataset(transitions, rewards, terminated, both))
        return self

    def _trial_note(self) -> str:
        """For the `repr` of an agent whose policy comes from logs or a model alone."""
        budget = self.budget
        return ": not yet tried" * (budget.imagined > 0 and not budget.real + budget.evaluation)

    @property
    def violations(self) -> int | None:
        """How many real steps ended beyond the `limits`. None if there are none."""
        return None

    @classmethod
    def upgraded(cls, header: Mapping[str, Any]) -> Mapping[str, Any]:
        """A save's header, with its settings as they would be written today."""
        return header

    @staticmethod
    def batches_seeds() -> bool:
        """Whether several agents gain by learning side by side, in `advance_together`."""
        return False

    def use_every_step(self, now: bool = True) -> None:  # noqa: B027
        """Have the policy learn from any steps that wait for a round: now, or when it is next used.

        This never changes how learning goes on.
        """

    def _end_learning(self, steps_taken: int) -> None:
        """A long call leaves the policy ready to act, and a loop of short ones stays cheap."""
        if steps_taken:
            self.use_every_step(now=2 * steps_taken >= self.budget.real)

    def findings(self, first: int) -> list[tuple[int, dict[str, float]]]:
        """The engine's own scalars for the log, each with its real step, from the `first` on."""
        return []

    @property
    def glitches(self) -> list[int]:
        """The stored steps, counted from 1, that brought a glitch, which learning leaves out."""
        return []

    @property
    def episodes(self) -> Episodes:
        return self.episodes_from(0)

    @property
    def driver(self) -> Driver:
        if self._driver is None:
            raise DynaloopError(
                "This agent has no environment to learn in. Pass one: dynaloop.load(path, env=env)."
            )
        return self._driver

    @property
    def is_spent(self) -> bool:
        return self._driver is not None and self._driver.is_spent

    def identity(self) -> dict[str, Any]:
        """What the agent was made from."""
        return {
            "agent": self.name,
            "seed": self.seed,
            "settings": self.settings.model_dump(),
            **{role: self._describe(getattr(self, role)) for role in SPACES},
        }

    @classmethod
    def _describe(cls, space: gym.Space) -> dict[str, Any]:
        return spaces.describe(space, keep_order=not cls.is_tabular)

    def to_bytes(self, **more_header: Any) -> bytes:
        header, arrays = self._contents()
        header |= self.conventions.to_header()
        if self.action_repeat > 1:
            header["action_repeat"] = self.action_repeat
        typed = spaces.describe(self.action_space, not self.is_tabular, dtypes=True)
        if typed != self._describe(self.action_space):
            header["typed_action_space"] = typed
        return store.pack(self.identity() | header | more_header, arrays)

    def save(self, path: store.PathLike) -> None:
        """Write the agent to one file, at exactly this path, or inside a folder made for it."""
        file = Path(path)
        if file.is_dir() and all(held.name == SAVE_NAME for held in file.iterdir()):
            file /= SAVE_NAME
        store.write_atomically(file, self.to_bytes())

    @classmethod
    def restore(
        cls, header: Mapping[str, Any], arrays: Arrays, env: gym.Env | None, **arguments: Any
    ) -> Self:
        """The agent that `to_bytes` packed. Use `dynaloop.load`."""
        if extra := arguments.keys() - {*cls.part_names, "tensorboard_log", "verbose"}:
            raise DynaloopError(
                f"load() does not take {min(extra)}. "
                f"Give {', '.join(cls.part_names)}, verbose or tensorboard_log only."
            )
        saved: dict[str, Any] = {role: spaces.rebuild(header[role]) for role in SPACES}
        if "typed_action_space" in header:
            saved["action_space"] = spaces.rebuild(header["typed_action_space"])
        if (env := Copies.of(env)) is not None:
            cls._require_fit(header, env)
        settings = cls.upgraded(header)["settings"]
        agent = cls(env, seed=header["seed"], **saved, **(settings | arguments))
        agent._fill(header, arrays)
        agent.conventions.adopt(header)
        agent.action_repeat = header.get("action_repeat", 1)
        return agent

    @classmethod
    def _require_fit(cls, header: Mapping[str, Any], env: gym.Env) -> None:
        own_spaces, repeat = spaces_of(env), header.get("action_repeat", 1)
        if repeat != action_repeat(env):
            raise DynaloopError(
                f"The agent learned with an action_repeat of {repeat}, but this environment's "
                f"is {action_repeat(env)}. Give dynaloop.ActionRepeat(plain_env, {repeat})."
            )
        Conventions.require_known_units(header, env)
        for role, space in zip(SPACES, own_spaces, strict=True):
            if cls._describe(space) != header[role]:
                raise DynaloopError(
                    f"The agent or its save is for the {role} {spaces.rebuild(header[role])}, but "
                    f"this environment has {space}. Give one like that which it was trained in."
                )

    def become(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Turn into a later save of this same agent."""
        later = self.restore(header, arrays, self.env, **self.own_parts)
        most_steps = self.driver.most_steps
        vars(self).update(vars(later), logger=self.logger, verbose=self.verbose)
        self._connect()
        self.driver.most_steps = most_steps
