"""The one default configuration. It scales with the spaces and the data, never with a task."""

from typing import Annotated, Literal

from pydantic import Field

from dynaloop.core.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Width = Annotated[int, Field(ge=4, le=2048)]
Updates = Annotated[int, Field(ge=1, le=100_000)]


class NeuralSettings(Settings):
    """See docs/neural.md. A setting left at None is chosen from the size of the spaces."""

    gamma: Annotated[float, Field(gt=0, lt=1)] = 0.99
    exploration_noise: Share = 0.15
    curiosity: Literal["auto", "always", "never"] = "auto"
    round_steps: Annotated[int, Field(ge=1)] | None = None

    members: Annotated[int, Field(ge=2, le=16)] = 4
    model_width: Width | None = None
    model_updates: Updates | None = None
    model_rate: Positive = 3e-3

    horizon: Annotated[int, Field(ge=2, le=32)] = 10
    policy_width: Width | None = None
    planning_updates: Updates | None = None
    planning_noise: Share = 0.1
    trace_decay: Annotated[float, Field(ge=0.1, le=1)] = 0.95
    actor_rate: Positive = 2e-3
    critic_rate: Positive = 4e-3
    real_share: Annotated[float, Field(ge=0)] = 0.1


def next_round(settings: NeuralSettings, large: bool, steps: int) -> int:
    """The step count at which the round after `steps` is due.

    Rounds thin out as data grows, because each new step then adds less.
    """
    gap = 50 if steps < 1000 else 100 if steps < 2000 else 250 if steps < 10_000 else 500
    if large:
        gap = max(gap, 250)
    gap = settings.round_steps or gap
    return (steps // gap + 1) * gap
