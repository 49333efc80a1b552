"""The model that `fit` gives to its user."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from dynaloop.core.errors import DynaloopError
from dynaloop.data.goal_file import GoalFile
from dynaloop.models.env import ModelEnv, no_objective
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal_env import GoalEnv, Scheduled
from dynaloop.planning.pid.reaction import Reaction, response_time
from dynaloop.workflows.logs.goals import read_goal


@dataclass(frozen=True, eq=False)
class FittedModel(PlantModel):
    """A plant's model, with the reaction of each output to each input and disturbance."""

    reactions: tuple[list[Reaction], ...] = ()

    @classmethod
    def from_document(cls, stored: Mapping[str, Any]) -> "FittedModel":
        model, effects = PlantModel.from_dict(stored["model"]), stored["summary"]["effects"]
        found = tuple([Reaction(**each) for each in row.values()] for row in effects.values())
        return cls(**{f.name: getattr(model, f.name) for f in fields(model)}, reactions=found)

    def __repr__(self) -> str:
        groups = self.outputs, self.inputs + self.disturbances
        outputs, drives = (", ".join(signal.name for signal in group) for group in groups)
        return f"<model of {outputs} from {drives}, every {self.dt:g} s>"

    def simulate(self, inputs: Any, start: ArrayLike | None = None) -> np.ndarray:
        """The outputs every `dt` seconds, a column for each. Row 0 is `start`, at rest.

        Args:
            inputs: Rows of the inputs and then the disturbances, or a dict or DataFrame of them.
            start: The outputs. By default, the log's first readings.
        """
        if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):
            names = [signal.name for signal in self.inputs + self.disturbances]
            columns = {str(name): name for name in getattr(inputs, "columns", inputs)}
            if missing := [name for name in names if name not in columns]:
                raise DynaloopError(f"The inputs lack {missing[0]!r}. Give {', '.join(names)}.")
            inputs = np.column_stack(np.broadcast_arrays(*(inputs[columns[n]] for n in names)))
        return super().simulate(inputs, start)

    def as_env(self, goal: Any, plant: gym.Env | None = None) -> gym.Env:
        """Trials of a goal, given as a dict or a TOML file, as an environment.

        Args:
            plant: The true plant, to run the same trials on in place of the model. It takes the
                inputs every `dt` seconds, and observes the outputs and then the disturbances.
        """
        file = GoalFile(goal)
        file.values["baseline"] = {self.inputs[0].name: {}}  # which a task does not need
        wanted = read_goal(file, self, self.reactions)
        start, disturbances = wanted.start, wanted.disturbance_values(np.zeros(1))[0]
        initial = self.holding_inputs(self.equilibria(start, disturbances))
        if plant is None:
            drives = gym.spaces.Box(-np.inf, np.inf, self.sizes[1:], np.float64)
            imagined = ModelEnv(self.starting_in(disturbances), no_objective, start[None], drives)
            plant = Scheduled(imagined, wanted, self.dt)
        elif not isinstance(plant, gym.Env):
            raise DynaloopError(f"plant is {plant!r:.80}. Give a Gymnasium environment.")
        seconds = response_time(wanted, self.reactions)
        trials = GoalEnv(plant, wanted, self.dt, initial.clip(*wanted.input_limits), seconds)
        return gym.wrappers.TimeLimit(trials, round(wanted.duration / self.dt))
