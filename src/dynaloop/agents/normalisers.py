"""Seeing past Gymnasium's running normalisers, whose units change with every step.

A model learned in such units is wrong as soon as they move, and returns in them cannot be compared.
So agents learn, and returns are measured, in the world's own units.
"""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from dynaloop.core.ownership import layers

Scaling = tuple[Any, Any]  # the mean that is subtracted, and the deviation that then divides


class Signal(NamedTuple):
    name: str  # also that of the method by which a `changer` changes it
    place: int  # in what `step` returns
    normaliser: type
    statistics: str
    changer: type


OBSERVATION = Signal(
    "observation", 0, wrappers.NormalizeObservation, "obs_rms", gym.ObservationWrapper
)
REWARD = Signal("reward", 1, wrappers.NormalizeReward, "return_rms", gym.RewardWrapper)


class Tap(gym.Wrapper):
    """Remembers the last values that entered a normaliser, and changes none.

    It stands in the stack only during the normaliser's own calls, so that `env.env` still leads
    where its owner expects.
    """

    def __init__(self, normaliser: Any, signal: Signal) -> None:
        super().__init__(normaliser.env)
        self._normaliser, self._signal = normaliser, signal
        self.passed: deque[Any] = deque(maxlen=3)  # a step's two, and a reset's
        self.earlier_scalings: deque[Scaling] = deque(maxlen=2)
        normaliser.step = partial(self._listen_to, "step")
        normaliser.reset = partial(self._listen_to, "reset")
        normaliser._dynaloop_tap = self

    def _listen_to(self, method: str, *args: Any, **keywords: Any) -> Any:
        layer = self._normaliser
        self.env = layer.env
        try:
            layer.env = self
            return getattr(type(layer), method)(layer, *args, **keywords)
        finally:
            layer.env = self.env

    def scaling(self) -> Scaling:
        statistics = getattr(self._normaliser, self._signal.statistics)
        return _scaling(self._signal, statistics.mean, statistics.var, self._normaliser.epsilon)

    def _keep(self, value: Any) -> None:
        if self.passed:
            self.earlier_scalings.appendleft(self.scaling())
        self.passed.appendleft(value.copy() if isinstance(value, np.ndarray) else value)

    def reset(self, **arguments: Any) -> Any:
        answer = self.env.reset(**arguments)
        if self._signal == OBSERVATION:
            self._keep(answer[0])
        return answer

    def step(self, action: Any) -> Any:
        answer = self.env.step(action)
        self._keep(answer[self._signal.place])
        return answer


def _scaling(signal: Signal, mean: Any, variance: Any, epsilon: float) -> Scaling:
    return mean if signal == OBSERVATION else 0.0, np.sqrt(np.add(variance, epsilon))


_CALLS = ("step", "reset")
_BYSTANDERS = (
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)


def _leaves_alone(layer: gym.Env, signal: Signal) -> bool:
    other = REWARD if signal == OBSERVATION else OBSERVATION
    harmless: Any = (gym.Wrapper, gym.ActionWrapper, other.changer, other.normaliser, *_BYSTANDERS)
    if signal == REWARD:
        harmless += wrappers.FrameStackObservation, wrappers.TimeAwareObservation
    return all(
        any(getattr(type(layer), name) is getattr(kind, name) for kind in harmless)
        for name in (_CALLS if signal == OBSERVATION else ("step",))
    )


def _as_clip(layer: Any, signal: Signal) -> Callable[[Any], Any] | None:
    """A copy of the layer's function, if that leaves small values as they are."""
    if not isinstance(layer, signal.changer) or isinstance(layer, signal.normaliser):
        return None
    try:
        function = getattr(deepcopy(layer, {id(layer.env): layer.env}), signal.name)  # type: ignore[attr-defined]
        shape = layer.env.observation_space.shape if signal == OBSERVATION else ()  # type: ignore[attr-defined]
        small = np.random.default_rng(0).uniform(-0.9, 0.9, (8, *shape)).astype(np.float32)
        return function if all(np.array_equal(function(x.copy()), x) for x in small) else None
    except Exception:  # whatever a user's wrapper raises, it is no plain clip
        return None


def _is_off(layer: gym.Env) -> bool:
    return getattr(vars(layer).get("step"), "func", None) is gym.Wrapper.step


def _switch_off(layer: Any) -> None:
    layer.step, layer.reset = partial(gym.Wrapper.step, layer), partial(gym.Wrapper.reset, layer)


class Normalising:
    """The layers of an environment that normalise one signal.

    Attributes:
        layers: The normalisers, and the clips after them, whose limits are in normalised units.
        in_the_way: Other layers that change the signal once it is normalised.
    """

    def __init__(self, env: gym.Env, signal: Signal) -> None:
        stack = [layer for layer in layers(env) if not _is_off(layer)]
        self.normalisers: list[Any] = [one for one in stack if isinstance(one, signal.normaliser)]
        self.layers: list[Any] = self.normalisers[-1:]
        self.clips: list[Callable[[Any], Any]] = []
        self.in_the_way: list[gym.Env] = []
        outside = stack[: stack.index(self.normalisers[-1])] if self.normalisers else []
        for layer in reversed(outside):
            if clip := _as_clip(layer, signal):
                self.clips.append(clip)
            elif not _leaves_alone(layer, signal):
                self.in_the_way.append(layer)
            if clip or layer in self.normalisers:
                self.layers.append(layer)


def world_observation_space(env: gym.Env) -> gym.Space:
    """The space of the observations that an agent learns from."""
    found = Normalising(env, OBSERVATION)
    return (found.layers[0].env if found.layers and not found.in_the_way else env).observation_space


class Unscaler:
    """Takes one signal back to the world's units, by an environment's statistics or a save's."""

    def __init__(self, env: gym.Env | None, signal: Signal) -> None:
        self._signal = signal
        self._saved: Mapping[str, Any] | None = None
        self.tap: Tap | None = None
        if env is None or not (found := Normalising(env, signal)).layers:
            return
        self._normaliser, self._clips = found.layers[0], found.clips
        if found.in_the_way:
            for layer in found.layers:
                _switch_off(layer)
            warnings.warn(
                f"{signal.normaliser.__name__} is now switched off in this environment, because "
                f"{type(found.in_the_way[0]).__name__} hides the world's units after it. Agents "
                "scale for themselves, so leave it out of every environment that this one acts in.",
                stacklevel=2,
            )
            return
        self.tap = vars(self._normaliser).get("_dynaloop_tap") or Tap(self._normaliser, signal)

    @property
    def is_needed(self) -> bool:
        return self.tap is not None or self._saved is not None

    def unscaled(self, value: Any) -> Any:
        """Exact for the values of the latest step, and otherwise by the statistics of now."""
        if (tap := self.tap) is None:
            saved: Any = self._saved
            scaling = _scaling(self._signal, saved["mean"], saved["var"], saved["epsilon"])
        else:
            scaling = tap.scaling()
            scalings = (scaling, *tap.earlier_scalings)
            for passed, (mean, deviation) in zip(tap.passed, scalings, strict=False):
                shown = np.asarray((passed - mean) / deviation, np.float32)[()]
                for clip in self._clips:
                    shown = clip(shown)
                if np.shape(shown) == np.shape(value) and np.allclose(shown, value, 1e-6, 0):
                    return passed
        return np.asarray(value, float) * scaling[1] + scaling[0]

    def state(self) -> Mapping[str, Any] | None:
        if self.tap is None:
            return self._saved
        layer = self._normaliser
        numbers = vars(getattr(layer, self._signal.statistics)) | {"epsilon": layer.epsilon}
        if self._signal == REWARD:
            numbers["discounted"] = layer.discounted_reward
        return {name: np.nan_to_num(value).tolist() for name, value in numbers.items()}

    def adopt(self, state: Mapping[str, Any]) -> None:
        """Go on from saved statistics, unless the environment has gathered its own."""
        if self.tap is None:
            self._saved = state
        elif (statistics := getattr(self._normaliser, self._signal.statistics)).count < 1:
            statistics.mean = np.array(state["mean"], statistics.mean.dtype)
            statistics.var = np.array(state["var"], statistics.var.dtype)
            statistics.count = state["count"]
            if self._signal == REWARD:
                self._normaliser.discounted_reward = np.array(state["discounted"])


class InWorldUnits(gym.Wrapper):
    """Gives what the taps saw. The normalisers go on gathering statistics for their owner."""

    def __init__(self, env: gym.Env, observations: Tap | None, rewards: Tap | None) -> None:
        super().__init__(env)
        self._observations, self._rewards = observations, rewards

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return _latest(self._observations, observation), info

    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        return _latest(self._observations, observation), _latest(self._rewards, reward), *rest


def _latest(tap: Tap | None, otherwise: Any) -> Any:
    return otherwise if tap is None else tap.passed[0]


class Measuring:
    """Holds an environment's statistics still, and has it pay in the world's units, for a while.

    Args:
        normalised: Whether the policy takes normalised observations, and not the world's.
    """

    def __init__(self, env: gym.Env, normalised: bool) -> None:
        observing = Normalising(env, OBSERVATION)
        # One that has yet to see an observation has no statistics to hold.
        started = [layer for layer in observing.normalisers if layer.obs_rms.count >= 1]
        self._frozen = started if normalised else []
        self._off = Normalising(env, REWARD).layers + ([] if normalised else observing.layers)

    @contextmanager
    def held(self) -> Iterator[None]:
        updating = [layer for layer in self._frozen if layer.update_running_mean]
        patches = [{k: vars(layer)[k] for k in _CALLS if k in vars(layer)} for layer in self._off]
        for layer in updating:
            layer.update_running_mean = False
        for layer in self._off:
            _switch_off(layer)
        try:
            yield
        finally:
            for layer in updating:
                layer.update_running_mean = True
            for layer, patch in zip(self._off, patches, strict=True):
                del layer.step, layer.reset
                vars(layer).update(patch)
