"""The one default configuration. It scales with the spaces and the data, never with a task."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dynaloop.core.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Width = Annotated[int, Field(ge=4, le=2048)]
Updates = Annotated[int, Field(ge=1, le=100_000)]


def _usual_gap(steps: int) -> int:
    """Rounds thin out as data grows, because each new step then adds less."""
    return 50 if steps < 1000 else 100 if steps < 2000 else 250 if steps < 25_000 else 500


def _limit_tables(limits: Any) -> Any:
    """Pairs become tables of "min" and "max", which a recipe or a save can hold."""
    try:
        tables = {
            str(key): own
            if isinstance(own, Mapping)
            else dict(zip(("min", "max"), own, strict=True))
            for key, own in ({} if limits is None else limits).items()
        }
        unbounded = ("min", -math.inf), ("max", math.inf)
        return {
            key: {
                side: v for side, v in own.items() if v is not None and (side, v) not in unbounded
            }
            for key, own in tables.items()
        }
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"limits cannot be {limits!r:.80}. Give the least and the greatest value of each "
            "limited number, as in {0: (None, 0.9)}."
        ) from None


Limits = Annotated[dict[str, dict[Literal["min", "max"], float]], BeforeValidator(_limit_tables)]


class NeuralSettings(Settings):
    """See docs/neural.md. A setting left at None follows the size of the spaces, or of the data."""

    gamma: Annotated[float, Field(gt=0, lt=1)] = 0.99
    exploration_noise: Share = 0.45
    curiosity: Literal["auto", "always", "never"] = "auto"
    round_steps: Annotated[int, Field(ge=1)] | None = None
    history: Annotated[int, Field(ge=0, le=256)] | None = None
    limits: Limits = Field(default_factory=dict)

    members: Annotated[int, Field(ge=2, le=16)] = 4
    model_width: Width | None = None
    model_updates: Updates | None = None
    model_rate: Positive | None = None

    horizon: Annotated[int, Field(ge=2, le=32)] = 5
    policy_width: Width | None = None
    planning_updates: Updates | None = None
    planning_noise: Share = 0.17
    trace_decay: Annotated[float, Field(ge=0.1, le=1)] = 0.95
    actor_rate: Positive | None = None
    critic_rate: Positive | None = None
    real_share: Annotated[float, Field(ge=0)] = 0.4

    def next_round(self, numbers: int, steps: int, copies: int) -> int:
        """The step count at which the round after `steps` is due, for `copies` of a world."""
        first = 50 * min(max(numbers // 4, 1), 5)
        gap = self.round_steps or (_usual_gap(steps) if steps else first) * ((3 * copies + 3) // 4)
        return (steps // gap + 1) * gap

    def filled_in(self, numbers: int, steps: int) -> "NeuralSettings":
        """With a round's defaults, for spaces of so many numbers in all and so many real steps."""
        width = min(max(32 * round(numbers**0.5), 64), 128)
        model_width, policy_width = self.model_width or width, self.policy_width or width
        effort, settling = min(_usual_gap(steps) / 250, 1), (5000 / max(steps, 5000)) ** 0.25
        defaults = {
            "model_width": width,
            "policy_width": width,
            "model_updates": 300,
            "planning_updates": round(400 * effort**0.7),
            # The wider a network, the more the same step moves its output.
            "model_rate": 2e-3 * (128 / max(model_width, 64)) ** 0.5,
            "actor_rate": settling * 1.5e-3 * 128 / max(policy_width, 128),
            "critic_rate": settling * 2e-3 * 128 / max(policy_width, 64),
        }
        return self.model_copy(update=defaults | self.model_dump(exclude_none=True))
