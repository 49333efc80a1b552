"""The model that `fit` gives to its user."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.goal_file import GoalFile
from dynaloop.data.log import Layout, read_log
from dynaloop.models.env import ModelEnv, no_objective
from dynaloop.models.sysid.model import PlantModel, Signal
from dynaloop.planning.goal_env import GoalEnv, Scheduled
from dynaloop.planning.pid.reaction import Reaction, response_time
from dynaloop.workflows.logs.goals import read_goal


def _is_named(values: Any) -> bool:
    """A Series is, if it is a row of a DataFrame, and not if it is a column."""
    is_row = hasattr(values, "keys") and all(isinstance(key, str) for key in values.keys())  # noqa: SIM118
    return is_row or isinstance(values, Mapping) or hasattr(values, "columns")


def _in_order(what: str, values: Any, signals: tuple[Signal, ...]) -> Any:
    """A dict, DataFrame or Series, by name, as a column for each signal."""
    if not _is_named(values):
        return values
    names = [signal.name for signal in signals]
    keys = {str(key): key for key in (values.keys() if hasattr(values, "keys") else values.columns)}
    if missing := [name for name in names if name not in keys]:
        raise DynaloopError(f"There is no {missing[0]!r} in the {what}. Give {', '.join(names)}.")
    try:
        return np.column_stack(np.broadcast_arrays(*(values[keys[name]] for name in names)))
    except ValueError as error:
        raise DynaloopError(f"The {what} differ in length. Give a value for each step.") from error


@dataclass(frozen=True, eq=False)
class FittedModel(PlantModel):
    """A plant's model, with the reaction of each output to each input and disturbance.

    Attributes:
        logged_late: For each input, the seconds by which the log may have shown its changes late.
    """

    reactions: tuple[list[Reaction], ...] = ()
    layout: Layout = Layout((), ())  # noqa: RUF009
    logged_late: tuple[float, ...] = ()

    @classmethod
    def from_document(cls, stored: Mapping[str, Any]) -> "FittedModel":
        model, effects = PlantModel.from_dict(stored["model"]), stored["summary"]["effects"]
        found = tuple([Reaction(**each) for each in row.values()] for row in effects.values())
        parts = {field.name: getattr(model, field.name) for field in fields(model)}
        late = stored["summary"].get("logged_late", {})
        parts["logged_late"] = tuple(float(late.get(each.name, 0)) for each in model.inputs)
        return cls(**parts, reactions=found, layout=Layout(**stored["layout"] | {"episode": None}))

    def __repr__(self) -> str:
        groups = self.outputs, self.inputs + self.disturbances
        outputs, drives = (", ".join(signal.name for signal in group) for group in groups)
        return f"<model of {outputs} from {drives}, every {self.dt:g} s>"

    def simulate(self, inputs: Any, start: Any = None) -> np.ndarray:
        """The outputs every `dt` seconds, a column for each. Row 0 is `start`, at rest.

        Args:
            inputs: Rows of the inputs and then the disturbances, or a dict or DataFrame of them.
            start: The outputs, in order or by name, under the first row's disturbances. By default,
                the log's first state.
        """
        self._require_own_clock(inputs)
        planned = self._planned(_in_order("inputs", inputs, self.inputs + self.disturbances))
        model, disturbances = self, planned[0, len(self.inputs) :]
        if start is not None and planned.shape[1] == self.sizes[1]:
            model = self.starting_in(disturbances)
        return PlantModel.simulate(model, planned, _in_order("start", start, self.outputs))

    def _require_own_clock(self, inputs: Any) -> None:
        """`fit` may choose a longer step than its log's, whose rows would then run too slowly."""
        if self.layout.dt or not _is_named(inputs):
            return
        try:
            log = read_log(inputs, replace(self.layout, inputs=[self.inputs[0].name], outputs=[]))
        except DynaloopError:
            return  # a plan need not be a log
        if log.timed and not math.isclose(log.dt, self.dt, rel_tol=0.02):
            raise DynaloopError(
                f"The rows are {log.dt:g} s apart, but the model steps every {self.dt:g} s. "
                f"Resample them, or fit with sample_time={log.dt:g}."
            )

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
        return gym.wrappers.TimeLimit(trials, wanted.steps(self.dt))
