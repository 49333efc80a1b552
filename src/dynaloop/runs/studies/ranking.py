"""Scoring settings over their seeds, at equal real steps."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError, unknown
from dynaloop.evaluation.scores import estimate_iqm

TRAINING_METRIC = {
    "return": "training_return",
    "length": "training_length",
    "cumulative_reward": "cumulative_reward",
}
FINAL_RETURNS = ("measured_return", "return_in_model")
MAX_CURVES = 6


@dataclass(frozen=True)
class Sample:
    """One seed of one setting, on one task. Only training has `milestones`."""

    setting: str
    env: str
    task: str
    seed: int
    row: Mapping[str, Any]
    milestones: Mapping[str, list[Any]] | None = None

    def value(self, metric: str, steps: int | None) -> float | None:
        if self.milestones is None or metric not in self.milestones:
            return self.row.get(metric)
        return self.milestones[metric][self.milestones["real_steps"].index(steps)]


def _shared_steps(samples: Sequence[Sample], most: int | None) -> list[int]:
    """The real steps at which every one of these was read."""
    if samples[0].milestones is None:
        return []
    shared = set.intersection(*(set((each.milestones or {})["real_steps"]) for each in samples))
    if not (steps := sorted(int(step) for step in shared if most is None or step <= most)):
        raise DynaloopError("The runs share fewer than 10 real steps. Compare them at more.")
    return steps


class Ranking:
    """Settings from best to worst by one metric.

    Args:
        metrics: Those that can be chosen, with 1 if more is better and else -1.
        curve: The training curve that the recipe cares about.
        most_steps: Read training at no more than this many real steps.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        metrics: Mapping[str, int],
        metric: str | None = None,
        curve: str = "return",
        most_steps: int | None = None,
    ) -> None:
        self.notes: list[str] = []
        self.tasks = list(dict.fromkeys(sample.task for sample in samples))
        self.samples = self._on_every_task(samples)
        self.steps = {task: _shared_steps(self._on(task), most_steps) for task in self.tasks}
        self.in_model = any("return_in_model" in sample.row for sample in samples)
        if self.in_model:
            metrics = {"return_in_model": 1, **metrics}
        if metric is not None and metric not in metrics:
            raise unknown("metric", metric, metrics)
        self.curve_metric = (
            metric if metric and metric in TRAINING_METRIC.values() else TRAINING_METRIC[curve]
        )
        self.metric = self._choose(metric, next(iter(metrics)), curve)
        self.sign = metrics[self.metric]
        self.values = {
            setting: [self._read(by_task[task]) for task in self.tasks]
            for setting, by_task in self.samples.items()
        }
        pooled = [np.concatenate(each) for each in zip(*self.values.values(), strict=True)]
        self._scales = [((self.sign * each).min(), np.ptp(each) or 1.0) for each in pooled]
        self._strata = self._sharing_seeds()
        self.iqms = {setting: estimate_iqm(self._shown(setting)) for setting in self.values}
        direction = 1 if len(self.tasks) > 1 else self.sign
        self.order = sorted(self.iqms, key=lambda setting: -direction * self.iqms[setting].mean)

    def _sharing_seeds(self) -> list[list[int]]:
        """Tasks by number. One seed in two versions of an environment is not two samples."""
        strata: dict[tuple, list[int]] = {}
        for number, task in enumerate(self.tasks):
            runs = (self._scored(by_task[task]) for by_task in self.samples.values())
            seeds = tuple(tuple((each.env, each.seed) for each in samples) for samples in runs)
            strata.setdefault(seeds, []).append(number)
        return list(strata.values())

    def _scored(self, samples: Sequence[Sample]) -> list[Sample]:
        """A recipe may measure only its first seeds."""
        if self.metric in FINAL_RETURNS:
            samples = [sample for sample in samples if sample.row[self.metric] is not None]
        return sorted(samples, key=lambda sample: sample.seed)

    def _on_every_task(self, samples: Sequence[Sample]) -> dict[str, dict[str, list[Sample]]]:
        grouped: dict[str, dict[str, list[Sample]]] = {}
        for sample in samples:
            grouped.setdefault(sample.setting, {}).setdefault(sample.task, []).append(sample)
        for setting, by_task in list(grouped.items()):
            if missing := [task for task in self.tasks if task not in by_task]:
                self.notes.append(f"{setting} is left out: it has no result for {missing[0]}.")
                del grouped[setting]
        if not grouped:
            raise DynaloopError(f"{self.notes[0]} Run every setting on the same environments.")
        return grouped

    def _on(self, task: str) -> list[Sample]:
        return [sample for by_task in self.samples.values() for sample in by_task[task]]

    def _choose(self, asked: str | None, usual: str, curve: str) -> str:
        if (final := asked or usual) not in FINAL_RETURNS:
            return asked or usual
        lack = None
        for task, steps in self.steps.items():
            if any(sample.row["real_steps"] != steps[-1] for sample in self._on(task)):
                lack = f"Not every policy was measured after the same {steps[-1]:,} real steps"
            elif not all(
                any(sample.row.get(final) is not None for sample in by_task[task])
                for by_task in self.samples.values()
            ):
                lack = "Not every policy was measured"
        remedy = "Give every run the same steps, and some episodes, to compare measured returns."
        if lack and asked:
            raise DynaloopError(f"{lack}. {remedy}")
        if lack and curve == "return":
            self.notes.append(f"{lack}, so training is compared, exploration included. {remedy}")
        return final if asked or (curve == "return" and not lack) else self.curve_metric

    def _read(self, samples: Sequence[Sample]) -> np.ndarray:
        steps = max(self.steps[samples[0].task], default=None)
        values = [sample.value(self.metric, steps) for sample in self._scored(samples)]
        if None in values:
            setting = samples[0].setting or "the recipe"
            raise DynaloopError(
                f"A seed of {setting} ended no episode in {steps:,} real steps, so it has no "
                "return. Give more steps, or compare with --metric training_length."
                if steps
                else f"There is no {self.metric} for {setting}. Set fresh_starts to measure it."
            )
        return np.array(values, float)

    def scores(self, setting: str) -> list[np.ndarray]:
        """More is better. With several tasks, 0 is a task's worst seed and 1 its best."""
        signed = [self.sign * values for values in self.values[setting]]
        if len(self.tasks) == 1:
            return signed
        scaled = [(x - low) / span for x, (low, span) in zip(signed, self._scales, strict=True)]
        return [np.array([scaled[task] for task in stratum]) for stratum in self._strata]

    def _shown(self, setting: str) -> list[np.ndarray]:
        return self.scores(setting) if len(self.tasks) > 1 else self.values[setting]

    def summary(self) -> dict[str, Any]:
        settings = {setting: {"iqm": asdict(self.iqms[setting])} for setting in self.order}
        for setting, figures in settings.items():
            if len(self.tasks) > 1:
                each = (asdict(estimate_iqm([values])) for values in self.values[setting])
                figures["by_task"] = dict(zip(self.tasks, each, strict=True))
        return {
            "metric": self.metric,
            "more_is_better": self.sign > 0,
            "tasks": self.tasks,
            "real_steps": [steps[-1] for steps in self.steps.values() if steps],
            "settings": settings,
            "notes": self.notes,
        }

    def curves(self, also: str | None = None) -> dict[str, Any]:
        """Training on the first few tasks, for the best few settings and `also`."""
        shown = sorted(self.order, key=lambda setting: setting != also)[:MAX_CURVES]
        by_task = {
            task: {setting: self._curve(setting, task) for setting in shown}
            for task in self.tasks[:MAX_CURVES]
            if self.steps[task]
        }
        return {"metric": self.curve_metric, "tasks": by_task}

    def _curve(self, setting: str, task: str) -> dict[str, list[Any]]:
        curve: dict[str, list[Any]] = {"x": [], "mean": [], "low": [], "high": []}
        for steps in self.steps[task]:
            values = [each.value(self.curve_metric, steps) for each in self.samples[setting][task]]
            if None not in values and steps * 100 >= self.steps[task][-1]:
                at = estimate_iqm([np.array(values)])
                ends = (at.mean, at.mean) if at.low is None else (at.low, at.high)
                for column, value in zip(curve.values(), (steps, at.mean, *ends), strict=True):
                    column.append(value)
        return curve
