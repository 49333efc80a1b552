"""What both engines' drivers share: starting episodes, and saying where the world stands."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from dynaloop.agents.conventions import Conventions
from dynaloop.core.ownership import (
    bare_world,
    count_toward_time_limits,
    fingerprint,
    take_ownership,
)
from dynaloop.core.protocols import NEVER
from dynaloop.core.seeds import generator_state, reset_seed, restore_generator

SLICE_SECONDS = 0.02  # of steps between reports, so that Ctrl-C and progress are never far off


class Quota(NamedTuple):
    """Learning stops when the agent's count of real steps or of episodes reaches this."""

    step: int
    episode: int = NEVER
    watched: bool = False  # someone will read `Driver.last_step`

    def reached_by(self, agent: Any) -> bool:
        counted = agent.budget.real >= self.step or agent.episode_count >= self.episode
        return bool(counted or agent.is_spent)


class Driver(ABC):
    """Runs one agent in one environment, and remembers where the episode stands.

    Each reset is seeded from the step count, so a run can go on exactly from any episode's end.
    """

    def __init__(self, conventions: Conventions, seed: int) -> None:
        assert conventions.env is not None and conventions.world is not None
        self.env, self.world, self.seed = conventions.env, conventions.world, seed
        self.masks = conventions.masks
        self.last_step: tuple[Any, ...] = ()  # the action, then what the env's step() returned
        self._left_as: list[Any] | None = None  # None when the episode's state is unknown
        self._has_reset = False
        self.most_steps = NEVER  # that the agent's count may reach in this call to `learn`

    @property
    def is_spent(self) -> bool:
        """Whether going on would take more than one step, and pass `most_steps`."""
        return False

    @property
    @abstractmethod
    def episode_length(self) -> int:
        """The steps taken in this episode: 0 between episodes."""

    @abstractmethod
    def _position(self) -> Any:
        """What the agent last saw, as JSON."""

    @abstractmethod
    def _return_to(self, position: Any) -> None: ...

    def settle(self) -> None:  # noqa: B027
        """Have the agent take in any steps that were taken, before learning stops."""

    def _fingerprint(self) -> list[Any]:
        return fingerprint(self.env)

    def _reset_env(self, real_steps: int, seeded: bool = True) -> tuple[Any, dict[str, Any]]:
        self._has_reset = True
        return self.world.reset(seed=reset_seed(self.seed, "world", real_steps) if seeded else None)

    @property
    def _mask_may_have_changed(self) -> bool:
        """Between calls, the user may have changed what the env's `action_masks` says."""
        return self.masks.has_method and bool(self.episode_length and self.last_step)

    @property
    def can_resume_exactly(self) -> bool:
        return not self.episode_length or hasattr(bare_world(self.env), "checkpoint_state")

    def place(self) -> dict[str, Any] | None:
        """Where the world stands, as JSON, if it can say."""
        world: Any = self.env.unwrapped
        if not (self._has_reset and hasattr(world, "checkpoint_state")):
            return None
        goes_on = self.can_resume_exactly and self._left_as == self._fingerprint()
        return {
            "world": world.checkpoint_state(),
            "random": generator_state(world.np_random),
            "position": self._position() if goes_on else None,
        }

    def resume(self, place: Mapping[str, Any]) -> None:
        """Put a world back at a `place`."""
        world: Any = self.env.unwrapped
        take_ownership(self.env)
        self._reset_env(0)  # wrappers refuse a step that no reset came before
        world.restore_state(place["world"])
        if place["random"] is not None:
            restore_generator(world.np_random, place["random"])
        if place["position"] is not None:
            count_toward_time_limits(self.env, self.episode_length, new_episode=False)
            self._return_to(place["position"])
            self._left_as = self._fingerprint()
