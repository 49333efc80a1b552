"""Planning with a user's own model or search control, written in Python."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, Protocol

from dynaloop.core.errors import DynaloopError
from dynaloop.core.signals import checked_reward
from dynaloop.tabular import kernels
from dynaloop.tabular.memory import Memory


class CustomModel(Protocol):
    def update(
        self, observation: Any, action: Any, reward: float, next_observation: Any, terminated: bool
    ) -> None:
        """Learn from one real step."""

    def sample(self, observation: Any, action: Any) -> tuple[float, Any, bool] | None:
        """A reward, a next observation and whether it terminates; or None if it cannot say."""


CustomSearchControl = Callable[[Any, Any], Iterable[tuple[Any, Any]]]
"""From the real step's observation and action to the pairs to update, most urgent first."""


class CustomPlanner:
    """Stands in for `kernels.observe_then_act`, and does the planning part in Python."""

    def __init__(
        self,
        memory: Memory,
        model: CustomModel | None,
        search_control: CustomSearchControl | None,
        updates: int,
    ) -> None:
        if model is not None and not (hasattr(model, "update") and hasattr(model, "sample")):
            raise DynaloopError(
                f"The model {model!r:.80} needs the methods update() and sample(). "
                "Add them, or name a built-in model: counts, last or replay."
            )
        if search_control is not None and not callable(search_control):
            raise DynaloopError(
                f"The search control {search_control!r:.80} cannot be called. Give a function "
                "from (observation, action) to pairs, or name a built-in one."
            )
        self.memory, self.model, self.search_control = memory, model, search_control
        self.updates = updates
        self._keys: list[int] = []

    def _observation(self, row: int) -> Any:
        if row > len(self._keys):
            self._keys = self.memory.keys()
        return self.memory.states.decode(self._keys[row - 1])

    def __call__(self, *arguments: Any) -> int:
        row, action, reward, next_row, terminated, truncated, then_act = arguments[3:]
        memory = self.memory
        if row:
            memory.reserve(1)
            transition = (row, action, reward, next_row, terminated, truncated)
            kernels.observe_then_act(memory.tables, None, None, *transition, False)
            pair = self._observation(row), memory.actions.decode(action)
            if self.model is not None:
                self.model.update(*pair, reward, self._observation(next_row), terminated)
            pairs = self._uniform() if self.search_control is None else self.search_control(*pair)
            for chosen in islice(pairs, self.updates):
                self._update(*chosen)
            memory.reserve(1)
        idle = (0, 0, 0.0, next_row, False, False)
        return kernels.observe_then_act(memory.tables, None, None, *idle, then_act)

    def _uniform(self) -> Iterable[tuple[Any, Any]]:
        while True:
            row, action = kernels.draw_tried_pair(self.memory.tables)
            yield self._observation(row), self.memory.actions.decode(action)

    def _update(self, observation: Any, action: Any) -> None:
        memory = self.memory
        key, index = memory.states.encode(observation), memory.actions.encode(action)
        if self.model is None:
            kernels.back_up_pair(memory.tables, memory.find(key), index)
        elif (drawn := self.model.sample(observation, action)) is not None:
            reward, next_key = checked_reward(drawn[0]), memory.states.encode(drawn[1])
            memory.reserve(1)
            row, next_row = memory.enter(key), memory.enter(next_key)
            kernels.back_up_given(memory.tables, (row, index, reward, next_row, bool(drawn[2])))
