"""A model that the user hands over. The ensemble copies it, so it needs no gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Array
from dynaloop.models.actions import Actions
from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.state import Steps
from dynaloop.models.rollout import Metered

ROLLOUTS, LENGTH = 512, 24
REACH = 1.5  # times the range of the real observations, beyond which a step is not worth copying


def _numbers(observations: Any) -> np.ndarray:
    try:
        return np.array(observations, float)
    except (TypeError, ValueError):
        raise DynaloopError(
            f"The model gave {observations!r:.80}. Return one array of next observations."
        ) from None


class GivenModel:
    """A user's `Model`, or function of (observations, actions), with its answers checked."""

    def __init__(self, model: Any) -> None:
        is_model = all(callable(getattr(model, name, None)) for name in ("observe", "step"))
        if isinstance(model, type) or not (is_model or callable(model)):
            raise DynaloopError(
                f"{model!r:.80} is not a model. Give a function from rows of observations and "
                "actions to the next observations, or an object with observe() and step()."
            )
        self._model = model if is_model else Metered(lambda *step: _numbers(model(*step)))

    def observe(self, state: Array | None, action: Array | None, observation: Array) -> Array:
        return self._model.observe(state, action, np.array(observation))

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array]:
        answer = self._model.step(state, np.array(action), noise)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise DynaloopError("The model's step() must return (state, observation). Return both.")
        if (seen := _numbers(answer[1])).shape != np.shape(noise):
            raise DynaloopError(
                f"The model gave observations of the shape {seen.shape}, where "
                f"{np.shape(noise)} is due. Return a flat row for each row that it is given."
            )
        return answer[0], seen


def modelled_steps(
    model: GivenModel,
    seen: np.ndarray,
    encoding: Encoding,
    actions: Actions,
    mean_action: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> Steps:
    """Noisy rollouts in the user's model, from real observations."""
    flat, layout = rng.choice(seen, ROLLOUTS), actions.layout
    middle, reach = (seen.max(axis=0) + seen.min(axis=0)) / 2, (0.5 + REACH) * np.ptp(seen, axis=0)
    reach = np.where(reach > 0, reach, np.inf)
    hidden, state = model.observe(None, None, flat), encoding.start(flat)
    level, near, found = rng.uniform(0.3, 1.2, (ROLLOUTS, 1)), np.ones(ROLLOUTS, bool), []
    with np.errstate(all="ignore"):
        for _ in range(LENGTH):
            noise = level * rng.standard_normal((ROLLOUTS, layout.size))
            action = layout.sample(np.nan_to_num(mean_action(state)), noise)
            noise = rng.standard_normal(flat.shape)
            hidden, flat = model.step(hidden, actions.exact_numbers(action), noise)
            following = encoding.following(state, action, encoding.present(flat))
            near &= (np.abs(flat - middle) < reach).all(axis=1)
            nothing = np.zeros(near.sum())
            found.append((state[near], action[near], nothing, following[near], nothing))
            state = following
    if 4 * len(found[0][0]) < ROLLOUTS:
        raise DynaloopError(
            "Most of the model's predictions are NaN, or far from all that the world has shown. "
            "Check its units, and the order of its numbers."
        )
    return Steps(*map(np.concatenate, zip(*found, strict=True)))
