"""The settings of each tabular agent, and how they become choices of Dyna's parts."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dynaloop.core.settings import Settings
from dynaloop.tabular import tables

MAX_UPDATES_PER_STEP = 1_000_000  # a real step cannot be interrupted, so it must stay short
LARGEST_DISCOUNT = 0.9999  # for bonuses and for solving a learned model, which may never end
Updates = Annotated[int, Field(ge=0, le=MAX_UPDATES_PER_STEP)]
Kappa = Annotated[float, Field(ge=0, le=1e50)]
Fraction = Annotated[float, Field(ge=0, le=1)]

MODELS = {"counts": tables.COUNTS, "last": tables.LAST, "replay": tables.REPLAY}
SearchControl = Literal["uniform", "cycle", "trajectory", "sweeping"]
SEARCH_CONTROLS = {
    "uniform": tables.UNIFORM,
    "cycle": tables.CYCLE,
    "trajectory": tables.TRAJECTORY,
    "sweeping": tables.SWEEPING,
}
SEARCHES = {"bellman-uct": tables.BELLMAN_UCT, "uct": tables.UCT, "rollouts": tables.ROLLOUTS}


class TabularSettings(Settings):
    gamma: Fraction = 0.99
    epsilon: Fraction = 0.1
    action_masks: bool = True

    def parameters(self) -> dict[str, Any]:
        """Fields of the run record. Those left out are 0."""
        fields = tables.PARAMETERS | tables.COUNTERS
        own = {name: value for name, value in self if name in fields}
        return own | {"undiscounted": self.gamma == 1}


class QLearningSettings(TabularSettings):
    alpha: Annotated[float, Field(gt=0, le=1)] | None = None
    initial_value: float = Field(0.0, ge=-1e100, le=1e100)

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"alpha": self.alpha or 0.0, "direct": True}


class DynaQSettings(QLearningSettings):
    planning_steps: Updates = 50
    model: Literal["counts", "last", "replay"] = "counts"
    backup: Literal["expected", "sample"] | None = None
    search_control: SearchControl = "uniform"
    theta: float = Field(0.0, ge=0)

    @property
    def expected(self) -> bool:
        """Sample backups need a step size, so they are the default only where one is implied."""
        if self.backup is None:
            return self.model == "counts" and self.alpha is None
        return self.backup == "expected"

    @model_validator(mode="after")
    def _replay_only_replays(self) -> Self:
        if self.model == "replay" and (self.expected or self.search_control != "uniform"):
            raise ValueError(
                "Replay can only draw past steps at random. "
                "For expected backups or another search_control, use model='counts'."
            )
        return self

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {
            "model": MODELS[self.model],
            "search_control": SEARCH_CONTROLS[self.search_control],
            "expected": self.expected,
            # The textbook's sweeping queues the real step's pair instead of updating it.
            "direct": self.expected or self.search_control != "sweeping",
        }


class DynaQPlusSettings(DynaQSettings):
    kappa: Kappa | None = None
    bonus: Literal["planning", "acting"] = "planning"

    @model_validator(mode="after")
    def _bonus_needs_every_pair(self) -> Self:
        if self.bonus == "planning" and (
            self.model == "replay" or self.search_control == "sweeping"
        ):
            raise ValueError(
                "A bonus in planning grows at every pair, tried or not, which replay and "
                "sweeping cannot follow. Use bonus='acting' with them."
            )
        return self

    def parameters(self) -> dict[str, Any]:
        kappa = 1.0 if self.kappa is None else self.kappa  # the run replaces the 1 before using it
        bonus = {f"{self.bonus}_kappa": kappa, "scales_kappa": self.kappa is None}
        return super().parameters() | bonus


class SweepingSettings(DynaQSettings):
    search_control: SearchControl = "sweeping"


class DynaSettings(TabularSettings):
    epsilon: Fraction = 0.0
    planning_steps: Updates = 200

    def parameters(self) -> dict[str, Any]:
        parts = {"search_control": tables.SWEEPING, "expected": True, "optimistic": True}
        return super().parameters() | parts | {"undiscounted": self.gamma > LARGEST_DISCOUNT}


class RTDPSettings(TabularSettings):
    initial_value: float = Field(0.0, ge=-1e100, le=1e100)
    rollout_depth: int = Field(20, ge=0, le=10_000)

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"decision": tables.RTDP, "expected": True}


class MCTSSettings(QLearningSettings):
    search: Literal["bellman-uct", "uct", "rollouts"] = "bellman-uct"
    simulations: int = Field(50, ge=1, le=100_000)
    rollout_depth: Annotated[int, Field(ge=0, le=10_000)] | None = None
    exploration: float = Field(1.0, ge=0, le=1e6)

    @property
    def depth(self) -> int:
        """Bellman backups take a maximum, which would pick out the luckiest rollouts."""
        if self.rollout_depth is None:
            return 0 if self.search == "bellman-uct" else 20
        return self.rollout_depth

    @model_validator(mode="after")
    def _bounded_search(self) -> Self:
        if self.simulations * (self.depth + 1) > 10 * MAX_UPDATES_PER_STEP:
            raise ValueError(
                f"The search would take over {10 * MAX_UPDATES_PER_STEP:,} steps for each "
                "decision. Lower simulations or rollout_depth."
            )
        return self

    def parameters(self) -> dict[str, Any]:
        search = {"decision": SEARCHES[self.search], "rollout_depth": self.depth}
        return super().parameters() | search | {"expected": True}
