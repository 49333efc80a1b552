"""The user's limits on observed numbers, and a shield that keeps exploration inside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from dynaloop.core.errors import DynaloopError
from dynaloop.models.ensemble.dynamics import DynamicsModel
from dynaloop.models.ensemble.encoding import Encoding
from dynaloop.models.ensemble.normaliser import normalise
from dynaloop.models.ensemble.state import Steps
from dynaloop.models.observations import Observations
from dynaloop.planning.actor_critic import PolicyParams, StaticConfig

LOOKAHEAD = 10  # steps, of which the actor takes all but the first
DEVIATIONS = 2.0  # of a step's noise, beyond the margin that planning keeps
HEADROOM = 8.0  # usual steps from a limit, within which the baseline's noise fades


class Limits:
    """`low` and `high` bound each observed number, and are infinite where the user set none."""

    def __init__(self, tables: Mapping[str, Mapping[Any, float]], seen: Observations) -> None:
        self._seen, count = seen, len(seen.sizes)
        self.low, self.high = np.full(count, -np.inf), np.full(count, np.inf)
        places = {str(index): np.array([index]) for index in range(count)}
        if isinstance(seen.space, spaces.Dict):
            places |= seen.numbers_by_name()
        for key, table in tables.items():
            low, high = table.get("min", -np.inf), table.get("max", np.inf)
            if key not in places:
                names = "".join(f" or {name!r}" for name in list(places)[count:])
                raise DynaloopError(
                    f"limits names {key!r}, which is not observed. Use 0 to {count - 1}{names}."
                )
            if not low < high:
                raise DynaloopError(f"The limits of {key} leave no room. Give the least one first.")
            self.low[places[key]], self.high[places[key]] = low, high
        self.limited = np.isfinite(self.low) | np.isfinite(self.high)

    def __bool__(self) -> bool:
        return bool(self.limited.any())

    def room(self, flat: np.ndarray) -> np.ndarray:
        """How far each number of each row is inside its limits."""
        numbers = self._seen.numbers(flat)
        return np.minimum(numbers - self.low, self.high - numbers)

    def caution(self, before: np.ndarray, after: np.ndarray, now: np.ndarray) -> float:
        """With no model yet, the share of the noise that is safe, from the steps taken so far."""
        if not len(before):
            return 0.0
        moves = self._seen.numbers(after) - self._seen.numbers(before)
        usual = np.sqrt(np.mean(moves**2, axis=0)) + 1e-30
        return float(np.clip(self.room(now) / (HEADROOM * usual), 0, 1).min())

    def of_present(self, encoding: Encoding) -> np.ndarray | None:
        if not self:
            return None
        seen, bounds = self._seen, np.outer([-np.inf, np.inf], np.ones(encoding.present_size))
        least = np.where(seen.sizes > 0, seen.low, 0)  # from which a count is counted
        own = np.array([self.low, self.high]) - least
        bounds[:, encoding.columns[0][seen.firsts[self.limited]]] = own[:, self.limited]
        return bounds


def safest(
    model: DynamicsModel, policy: PolicyParams, last: Steps, state: np.ndarray, rows: np.ndarray
) -> int:
    """The first of these actions after which the actor keeps the limits, in every member.

    If there is none, it is the one that passes them least, and latest. What each member missed of
    the `last` steps, it is taken to miss again, since near a limit it is often beyond its data.
    """
    config: StaticConfig = model.config  # type: ignore[assignment]
    scales, actor = model.scales, config.actor.layers(policy.weights)
    last = normalise(last, scales)
    missed = (last.next_state - model.step(last.state, last.action, 0.0)).mean(1, keepdims=True)
    state = np.tile((state - scales.centre) / scales.spread, (len(rows), 1)).astype(np.float32)
    action, excess = rows.astype(np.float32), np.zeros((config.members, len(rows)))
    for time in range(LOOKAHEAD):
        if not time:
            extremes = (model.step(state, action, z) + missed for z in (-DEVIATIONS, DEVIATIONS))
            excess += sum(map(model.excess, extremes))
        state = model.step(state, action, 0.0) + missed
        excess += 0.5**time * np.tanh(model.excess(state))  # wild guesses must not decide
        allowed = model.allowed(state)
        seen = (state * scales.spread + (scales.centre - policy.centre)) / policy.spread
        action = config.layout.sample(config.mean_action(actor, seen, allowed), 0.0, allowed)
    return int(excess.max(axis=0).argmin())
