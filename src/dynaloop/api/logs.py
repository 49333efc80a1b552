"""`fit`, `improve` and `verdict` as Python functions."""

import tomllib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dynaloop.api.notebook import framed
from dynaloop.core.errors import DynaloopError
from dynaloop.core.settings import Settings
from dynaloop.core.store import PathLike
from dynaloop.report.drawing import html_of, write_report
from dynaloop.report.page import page_for
from dynaloop.runs.folders import new_run_folder
from dynaloop.runs.result import Result
from dynaloop.runs.run import run_recipe
from dynaloop.runs.store import run_files, write_files
from dynaloop.workflows.logs.recipes import fit_recipe, improve_recipe, verdict_recipe
from dynaloop.workflows.logs.sources import opened

if TYPE_CHECKING:
    from dynaloop.planning.pid.controller import ControllerPolicy
    from dynaloop.workflows.logs.fitted import FittedModel


class LogResult(Result):
    """`summary` is what the command prints with `--json`. Printing it gives the finding."""

    @property
    def goal(self) -> dict[str, Any]:
        """A fresh copy of the goal that `fit` suggests, to change and pass to `improve`."""
        if "goal.toml" not in self.files:
            raise DynaloopError("Only what fit() returns suggests a goal. Ask that for it.")
        return tomllib.loads(self.files["goal.toml"].decode())

    def _require_kind(self, kind: str, what: str) -> None:
        if self.summary["kind"] != kind:
            raise DynaloopError(
                f"Only {kind}() on a continuous plant gives {what}. Ask that for it."
            )

    @cached_property
    def model(self) -> "FittedModel":
        """What `fit` found, to simulate or to learn in."""
        from dynaloop.workflows.logs.fitted import FittedModel

        self._require_kind("fit", "a model")
        with opened(self, "model.json", "fit") as stored:
            return FittedModel.from_document(stored)

    def _policy(self, name: str) -> "ControllerPolicy":
        from dynaloop.planning.goal import Goal
        from dynaloop.planning.pid.controller import Controller, ControllerPolicy

        self._require_kind("improve", "a controller")
        controller = Controller.checked(self.summary[name]["controller"])
        return ControllerPolicy(controller, Goal.checked(self.summary["goal"]))

    @property
    def controller(self) -> "ControllerPolicy":
        """What `improve` found, as a policy with `predict`."""
        return self._policy("improved")

    @property
    def baseline(self) -> "ControllerPolicy":
        """The goal's baseline, likewise."""
        return self._policy("baseline")

    def save(self, folder: PathLike) -> None:
        """Write the folder that the command would have written, with its report."""
        with new_run_folder(Path(folder), "") as made:
            write_files(run_files(self), made)
            write_report(self, made)

    def _repr_html_(self) -> str:
        return framed(html_of(self))

    def __repr__(self) -> str:
        page = page_for(self)
        return f"Verdict: {page.verdict}. {page.headline}" if page.verdict else page.headline


def _run(recipe: Settings) -> LogResult:
    return LogResult(**vars(run_recipe(recipe)))


def fit(logs: Any, **columns_and_options: Any) -> LogResult:
    """Fit a model to a log or a list of logs: paths, DataFrames, dicts of columns or 2-D arrays.

    Give `inputs` and `outputs` for a continuous plant, or `state` and `action` for discrete
    decisions. Every option of `dynaloop fit` is a keyword.
    """
    return _run(fit_recipe(logs=logs, **columns_and_options))


def improve(model: Any, goal: Any, *, anyway: bool = False, seed: int = 0) -> LogResult:
    """Improve a policy in what `fit` returned or wrote. The goal is a dict or a TOML file."""
    return _run(improve_recipe(model=model, goal=goal, anyway=anyway, seed=seed))


def verdict(policy: Any, *, old: Any, new: Any) -> LogResult:
    """Judge logs of real trials of the baseline and of the policy that `improve` gave."""
    return _run(verdict_recipe(policy=policy, old=old, new=new))
