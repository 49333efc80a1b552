"""The hooks that `learn` calls. They have Stable-Baselines3's names, so users' callbacks fit."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from dynaloop.agents.logger import Logger
from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import NEVER


@runtime_checkable
class Hooks(Protocol):
    """A subclass of our `BaseCallback`, or of Stable-Baselines3's."""

    def init_callback(self, model: Any) -> None: ...
    def on_step(self) -> Any: ...


Function = Callable[[dict[str, Any], dict[str, Any]], Any]
Callbacks: TypeAlias = "Hooks | Function | Sequence[Callbacks] | None"


def stops(answer: Any) -> bool:
    """Only a false answer stops learning. None, from a hook that returns nothing, does not."""
    return answer is not None and not answer


class BaseCallback:
    """Override `_on_step`, which follows each real step, or any other method with an underscore.

    Attributes:
        model: The agent.
        locals: `actions`, `new_obs`, `rewards`, `dones` and `infos` of the last step, each a
            batch of one.
    """

    model: Any
    checkpointed: tuple[str, ...] = ()  # attributes that a resumed run gets back; JSON values only

    def __init__(self, verbose: int = 0) -> None:
        self.verbose, self.n_calls, self.num_timesteps = verbose, 0, 0
        self.locals: dict[str, Any] = {}
        self.globals: dict[str, Any] = {}
        self.parent: Any = None

    @property
    def training_env(self) -> Any:
        return self.model.get_env()

    @property
    def logger(self) -> Logger:
        return self.model.logger

    def children(self) -> Sequence[Any]:
        """The callbacks that this one calls."""
        return ()

    def next_call(self, step: int) -> int | None:
        """The real step at which `_on_step` next has work. None asks for each step and its data."""
        return None

    def init_callback(self, model: Any) -> None:
        self.model = model
        for child in self.children():
            child.init_callback(model)
        self._init_callback()

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self.locals, self.globals, self.num_timesteps = locals_, globals_, self.model.num_timesteps
        self._on_training_start()
        for child in self.children():
            child.on_training_start(locals_, globals_)

    def on_rollout_start(self) -> None:
        self._on_rollout_start()
        for child in self.children():
            child.on_rollout_start()

    def on_step(self) -> Any:
        self.n_calls += 1
        self.num_timesteps = self.model.num_timesteps
        return self._on_step()

    def on_rollout_end(self) -> None:
        self._on_rollout_end()
        for child in self.children():
            child.on_rollout_end()

    def on_training_end(self) -> None:
        self.num_timesteps = self.model.num_timesteps
        self._on_training_end()
        for child in self.children():
            child.on_training_end()

    def _init_callback(self) -> None:
        """The agent is known, as `model`."""

    def _on_training_start(self) -> None:
        """`learn` begins."""

    def _on_rollout_start(self) -> None:
        """An episode begins, or `learn` takes one up."""

    def _on_step(self) -> Any:
        """A real step was taken and learned from. Return False to stop."""

    def _on_rollout_end(self) -> None:
        """An episode has ended, or `learn` leaves one."""

    def _on_training_end(self) -> None:
        """`learn` ends."""


class _Function(BaseCallback):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def _on_step(self) -> Any:
        return self.function(self.locals, self.globals)


class CallbackList(BaseCallback):
    """Calls each callback in turn, and stops learning if any of them says so."""

    def __init__(self, callbacks: Sequence[Callbacks]) -> None:
        super().__init__()
        self.callbacks = [as_callback(callback) for callback in callbacks]

    def children(self) -> Sequence[Any]:
        return self.callbacks

    def init_callback(self, model: Any) -> None:
        for callback in self.callbacks:
            callback.parent = self.parent
        super().init_callback(model)

    def next_call(self, step: int) -> int | None:
        soonest = NEVER
        for callback in self.callbacks:
            if not isinstance(callback, BaseCallback) or (due := callback.next_call(step)) is None:
                return None
            soonest = min(soonest, due)
        return soonest

    def _on_step(self) -> bool:
        answers = [callback.on_step() for callback in self.callbacks]
        return not any(map(stops, answers))


def as_callback(callback: Any) -> Any:
    """An object with all the hooks, from whatever a user may pass as a callback."""
    if callback is None:
        return CallbackList([])
    if isinstance(callback, list | tuple):
        return CallbackList(callback)
    if type(callback).__module__.startswith("stable_baselines3"):
        raise DynaloopError(
            f"Stable-Baselines3's {type(callback).__name__} needs its own agents. "
            "Import the callback from dynaloop.callbacks."
        )
    if not isinstance(callback, type):
        if isinstance(callback, Hooks):
            if not hasattr(callback, "n_calls"):
                raise DynaloopError(
                    f"The callback {type(callback).__name__} is not set up. "
                    "Call super().__init__() in its __init__."
                )
            return callback
        if callable(callback):
            return _Function(callback)
    raise DynaloopError(
        f"{callback!r:.80} is not a callback. Give a function of (locals_, globals_), an instance "
        "of a subclass of dynaloop.callbacks.BaseCallback, or a list of those."
    )


def family(callback: Any) -> list[BaseCallback]:
    """A callback of ours, and all those below it."""
    if not isinstance(callback, BaseCallback):
        return []
    return [callback, *(one for child in callback.children() for one in family(child))]
