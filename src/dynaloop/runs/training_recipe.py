"""What recipes that train agents in one world have in common."""

from typing import Any, Self

from pydantic import Field, model_validator

from dynaloop.agents.registry import RECOMMENDED, agent_class
from dynaloop.core.errors import DynaloopError, unknown
from dynaloop.core.settings import Seed, Settings
from dynaloop.worlds.maze import read_maze
from dynaloop.worlds.naming import is_maze_file


class TrainingRecipe(Settings):
    """One world, and the agents that learn in it.

    A key that is not a field is an agent's setting, for every agent that has it and does not
    set it itself. `agents` maps a label to an agent's own settings, among them its `agent`.
    """

    title: str | None = None
    env: str
    env_args: dict[str, Any] = Field(default_factory=dict)
    agent: str = RECOMMENDED
    seed: Seed = 0
    seeds: int = Field(1, ge=1, le=100_000)
    threads: int | None = Field(None, ge=1, le=1024)
    settings: dict[str, Any] = Field(default_factory=dict)
    agents: dict[str, dict[str, Any]] = Field(default_factory=dict, max_length=100)

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        own = {name: value for name, value in values.items() if name in cls.model_fields}
        if isinstance(own.setdefault("settings", {}), dict):
            own["settings"] = own["settings"] | {n: v for n, v in values.items() if n not in own}
        # The drawing itself goes into the recipe, which then reproduces the run on its own.
        if is_maze_file(name := str(own.get("env"))) and isinstance(own.get("env_args", {}), dict):
            own["env_args"] = own.get("env_args", {}) | {"layout": read_maze(name)}
            own["env"] = "dynaloop/Maze-v0"
        return own

    @model_validator(mode="after")
    def _seeds_fit(self) -> Self:
        if self.seed + self.seeds >= 2**63:
            raise ValueError("The last seed would pass 2**63. Give a smaller seed.")
        return self

    def agent_configs(self, env: Any) -> dict[str, tuple[Any, dict[str, Any]]]:
        """For each label, the agent's class and its checked settings."""
        configs, known, used = {}, set(type(self).model_fields), set()
        for label, table in (self.agents or {"": {}}).items():
            own = dict(table)
            chosen = agent_class(str(own.pop("agent", self.agent)), env, self.settings | own)
            fields = chosen.Settings.model_fields
            shared = {n: v for n, v in self.settings.items() if n in fields and n not in own}
            known |= set(fields)
            used |= set(shared)
            settings = chosen.Settings.checked(shared | own)
            configs[label or chosen.name] = chosen, settings.model_dump(exclude_unset=True)
        for name in self.settings.keys() - used:
            if name not in known:
                raise unknown("setting", name, known - {"settings"})
            raise DynaloopError(
                f"Every agent in this recipe has its own {name}, so yours would change nothing. "
                f"Set it for one of them: --set 'agents.{next(iter(configs))}.{name}=...'."
            )
        return configs
