"""Planning at decision time: model predictive path integral control (Williams et al., 2017)."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from pydantic import Field

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array, Model, Objective
from dynaloop.core.settings import Seed, Settings
from dynaloop.core.spaces import structured
from dynaloop.models.actions import Actions
from dynaloop.models.base import BaseModel
from dynaloop.models.cost import Cost, CostObjective, QuadraticCost
from dynaloop.models.observations import Observations
from dynaloop.models.rollout import Act, rollout

SHARPNESS = 3.0  # a plan's weight grows by this power of e for each deviation of the returns
MAX_PLANNED_NUMBERS = 10**8


class MPPISettings(Settings):
    horizon: Annotated[int, Field(ge=1)] = 20
    samples: Annotated[int, Field(ge=4)] = 128
    iterations: Annotated[int, Field(ge=1)] = 3
    spread: Annotated[float, Field(gt=0)] = 0.5
    gamma: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: Seed = 0


class _Episode(NamedTuple):
    """What `predict` carries from one step of an episode to the next."""

    model_state: Array
    action: np.ndarray
    plan: np.ndarray
    time: int


class _Copying(NamedTuple):
    """Keeps a rollout's arrays out of the reach of a model that works in place."""

    model: Model

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        return self.model.observe(state, action, observation)

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array]:
        return self.model.step(np.array(state), np.array(action), noise)


def _each(name: str, values: Any, count: int) -> np.ndarray:
    if np.shape(values) != (count,):
        raise DynaloopError(
            f"The {name} gave the shape {np.shape(values)} for {count} rows. "
            "Return one number for each row."
        )
    return np.asarray(values, float)


class MPPI:
    """A policy that tries many sequences of actions in a model before each real one.

    Args:
        model: Any `Model`.
        objective: Any `Objective`, or a cost. No plan passes its limits, unless all do.
        guide: From rows of observations to rows of actions. Plans are then departures from it.
        value: From rows of observations to the return that lies beyond the horizon.
        settings: The fields of `MPPISettings`.
    """

    def __init__(
        self,
        model: Model,
        objective: Objective | QuadraticCost,
        observation_space: gym.Space,
        action_space: gym.Space,
        *,
        guide: Act | None = None,
        value: Callable[[np.ndarray], np.ndarray] | None = None,
        **settings: Any,
    ) -> None:
        is_model = all(callable(getattr(model, name, None)) for name in ("observe", "step"))
        if not (is_model and callable(objective)):
            raise DynaloopError(
                "MPPI takes a model with observe() and step(), such as fit(...).model, and an "
                "objective that is a function or a QuadraticCost. See docs/models.md."
            )
        is_cost = isinstance(objective, QuadraticCost)
        self.objective: Any = CostObjective(cast(Cost, objective)) if is_cost else objective
        self.model, self.guide, self.value = model, guide, value
        self.observation_space, self.action_space = observation_space, action_space
        self._observations, self._actions = Observations(observation_space), Actions(action_space)
        self.settings = chosen = MPPISettings.checked(settings)
        sizes = self._observations.size, self._actions.count
        if isinstance(model, BaseModel) and model.sizes != sizes:
            raise DynaloopError(
                f"The model's observation and action hold {model.sizes} numbers, but the spaces "
                f"hold {sizes}. Give the spaces that it was learned for."
            )
        size, pairs = self._actions.size, chosen.samples // 2
        if chosen.iterations * chosen.horizon * chosen.samples * size > MAX_PLANNED_NUMBERS:
            raise DynaloopError("The plans are too large. Lower horizon, samples or iterations.")
        # Drawn once and in opposite pairs, so that the same situation gets the same action.
        rng = np.random.default_rng(chosen.seed)
        noise = rng.standard_normal((chosen.iterations, chosen.horizon, pairs, size))
        for step in range(1, chosen.horizon):  # departures that persist reach further
            noise[:, step] = 0.7 * noise[:, step - 1] + np.sqrt(1 - 0.7**2) * noise[:, step]
        noise[:, :, 0] = 0  # the plan as it stands is tried too
        narrowing = 0.6 ** np.arange(chosen.iterations)[:, None, None, None]
        self._noise = chosen.spread * narrowing * np.concatenate([noise, -noise], axis=2)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation or a batch. Pass the state back at the next step."""
        rows, batched, allowed = self._read(observation, action_masks)
        fresh = np.broadcast_to(state is None or np.asarray(episode_start, bool), len(rows))
        if not fresh.all() and len(state) != len(rows):
            raise DynaloopError("The state is of another batch. Pass the last call's, or None.")
        state = [
            self._decide(rows[[index]], None if fresh[index] else state[index], allowed[index])
            for index in range(len(rows))
        ]
        actions = np.concatenate([episode.action for episode in state])
        return structured(self.action_space, actions if batched else actions[0]), state

    def _read(self, observation: Any, masks: Any) -> tuple[np.ndarray, bool, list[Any]]:
        """Flat rows, whether they were a batch, and a mask or None for each."""
        rows, batched = self._observations.rows(observation)
        if masks is None:
            return rows, batched, [None] * len(rows)
        size, allowed = self._actions.layout.mask_size, np.atleast_2d(np.asarray(masks, bool))
        if allowed.shape not in ((1, size), (len(rows), size)) or not allowed.any(1).all():
            raise DynaloopError(f"Give action_masks {size} flags, of which at least one is true.")
        return rows, batched, list(np.broadcast_to(allowed, (len(rows), size)))

    def _later_masks(self, rows: np.ndarray) -> np.ndarray | None:
        """Those that are expected with imagined observations. A model does not tell them."""
        return None

    def _decide(self, seen: np.ndarray, last: _Episode | None, allowed: Array) -> _Episode:
        plan = np.zeros((self.settings.horizon, 1, self._actions.size))
        if last is None:
            time, state = 0, self.model.observe(None, None, seen)
        else:
            time = last.time + 1
            state = self.model.observe(last.model_state, last.action, seen)
            if self.guide is None:  # a guide is a better start than the last plan
                plan[:-1] = last.plan[1:]
        for noise in self._noise:
            plans = np.clip(plan + noise, -2, 2) if self.guide else np.clip(plan + noise, -1, 1)
            first, weights, all_safe = self._try(state, seen, time, plans, allowed)
            plan = (weights @ plans)[:, None]
        # Near a limit, the mean of safe plans need not be safe.
        action = weights @ first if all_safe else first[weights.argmax()]
        action = self._actions.layout.sample(action, 0.0, allowed)
        return _Episode(state, self._actions.exact_numbers(action[None]), plan, time)

    def _try(
        self, state: Array, seen: np.ndarray, time: int, plans: np.ndarray, allowed: Array
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Each plan's first action and weight, and whether all keep the limits."""
        actions, count, steps = self._actions, plans.shape[1], enumerate(plans)

        def act(rows: np.ndarray) -> np.ndarray:
            step, departure = next(steps)
            guided = actions.from_numbers(self.guide(rows.copy())) if self.guide else 0 * departure
            masks = self._later_masks(rows) if step else allowed
            return actions.exact_numbers(actions.layout.sample(guided, departure, masks))

        before, state = np.repeat(seen, count, axis=0), np.repeat(state, count, axis=0)
        paths = rollout(_Copying(self.model), act, before, len(plans), state)
        returns, excess, going = np.zeros(count), np.zeros(count), np.ones(count)
        for step, (after, action) in enumerate(zip(*paths, strict=True)):
            judged = self.objective(before, action, after, time + step)
            if not (isinstance(judged, tuple | np.ndarray | list) and len(judged) == 3):
                raise DynaloopError("The objective must return (reward, termination, violation).")
            reward = _each("objective's reward", judged[0], count)
            ends, violation = (
                _each("objective", part + np.zeros(count), count) for part in judged[1:]
            )
            returns, excess = returns + going * reward, excess + going * np.maximum(violation, 0)
            before, going = after, going * self.settings.gamma * (1 - ends)
        returns += going * _each("value", self.value(before), count) if self.value else 0
        if not (sound := np.isfinite(returns + excess)).any():
            raise DynaloopError("Every plan's return is NaN or infinite. Check the model.")
        sound &= excess <= excess[sound].min()
        gap = (returns[sound] - returns[sound].max()) / (returns[sound].std() + 1e-300)
        weights = np.zeros(count)
        weights[sound] = np.exp(SHARPNESS * gap)
        return actions.from_numbers(paths.actions[0]), weights / weights.sum(), not excess.any()
