"""Scalars for TensorBoard, under Stable-Baselines3's tags where they mean the same."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from secrets import token_hex
from time import monotonic
from typing import Any, Protocol

import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.core.errors import DynaloopError
from dynaloop.core.extras import import_extra
from dynaloop.core.protocols import Episodes
from dynaloop.core.store import PathLike

WINDOW = 100  # episodes in the running means
MOST_POINTS = 1000  # of each tag, for one call to `learn`
Exclude = str | tuple[str, ...] | None


class Followed(Protocol):
    """What a log reads of an agent."""

    @property
    def budget(self) -> Budget: ...
    @property
    def episode_count(self) -> int: ...
    def episodes_from(self, first: int) -> Episodes: ...
    def findings(self, first: int) -> list[tuple[int, dict[str, float]]]: ...


def tensorboard_writer() -> Any:
    return import_extra("tensorboardX", "tensorboard", "TensorBoard logging").SummaryWriter


def _add(writer: Any, tag: str, value: Any, step: int) -> None:
    """Write a number, a text or an array, or one of Stable-Baselines3's wrappers for media."""
    match type(value).__name__:
        case "Image":
            writer.add_image(tag, value.image, step, dataformats=value.dataformats)
        case "Figure":
            writer.add_figure(tag, value.figure, step, close=value.close)
        case "Video":
            writer.add_video(tag, value.frames, step, fps=value.fps)
        case "HParam":  # `add_hparams` would write them as another run
            known = {name: "None" if v is None else v for name, v in value.hparam_dict.items()}
            for summary in import_module("tensorboardX.summary").hparams(known, value.metric_dict):
                writer.file_writer.add_summary(summary)
        case _ if isinstance(value, str):
            writer.add_text(tag, value, step)
        case _ if np.prod(np.shape(value)) > 1:
            writer.add_histogram(tag, np.array(value) if type(value) is list else value, step)
        case _ if value is not None:
            writer.add_scalar(tag, value, step)


class Logger:
    """An agent's `logger`. Without `tensorboard_log` it only keeps the latest values."""

    def __init__(self, root: PathLike | None) -> None:
        if root is not None:
            tensorboard_writer()  # a missing extra shows before any real step
        self.root = None if root is None else Path(root)
        self.folder: Path | None = None
        self.name_to_value: dict[str, Any] = defaultdict(float)
        self.name_to_count: Counter[str] = Counter()
        self.name_to_excluded: dict[str, Exclude] = {}
        self._writer: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy of an agent logs to a folder of its own."""
        return vars(self) | {"_writer": None, "folder": None}

    def record(self, key: str, value: Any, exclude: Exclude = None) -> None:
        """Note a value for the next `dump`."""
        self.name_to_value[key], self.name_to_excluded[key] = value, exclude

    def record_mean(self, key: str, value: float | None, exclude: Exclude = None) -> None:
        """Like `record`, but the values since the last `dump` are averaged."""
        if value is not None:
            self.name_to_count[key] += 1
            mean = self.name_to_value[key]
            self.record(key, mean + (value - mean) / self.name_to_count[key], exclude)

    def log(self, *words: Any, level: int = 0) -> None:
        print(*words, file=sys.stderr)

    info = warn = error = log

    def debug(self, *words: Any) -> None:
        """Silent, as at Stable-Baselines3's usual level."""

    def get_dir(self) -> str | None:
        return None if self.folder is None else str(self.folder)

    dir = property(get_dir)

    @property
    def output_formats(self) -> list[Any]:
        """The way to TensorBoard's `writer` in Stable-Baselines3, whose users find it by class."""
        if self._writer is None:
            return []
        theirs = sys.modules.get("stable_baselines3.common.logger")
        bases = (theirs.TensorBoardOutputFormat,) if theirs else ()
        members = {"__init__": object.__init__, "writer": self._writer}
        return [type("TensorBoardOutputFormat", bases, members)()]

    def record_evaluation(self, measured: Any) -> None:
        self.record("eval/mean_reward", measured.mean)
        self.record("eval/mean_ep_length", measured.lengths.mean())

    def dump(self, step: int = 0) -> None:
        """Write what was recorded, at this real step."""
        excluded = {key for key, at in self.name_to_excluded.items() if "tensorboard" in (at or "")}
        self._write(step, {k: v for k, v in self.name_to_value.items() if k not in excluded})
        for recorded in (self.name_to_value, self.name_to_count, self.name_to_excluded):
            recorded.clear()

    def _write(self, step: int, values: dict[str, Any]) -> None:
        for tag, value in values.items() if self._writer else ():
            _add(self._writer, tag, value, step)

    def choose_folder(self, name: str, new: bool | None) -> None:
        """`NAME_1`, `NAME_2` and so on. Unless told, an agent stays in the folder that it has."""
        if self.root is None:
            return
        if not new and self.folder and self.folder.name.rpartition("_")[0] == name:
            return
        taken = [path.name.rpartition("_") for path in self.root.glob("*_*")]
        latest = max((int(n) for stem, _, n in taken if stem == name and n.isdecimal()), default=0)
        self.folder = self.root / f"{name}_{max(latest, 1) if new is False else latest + 1}"

    @contextmanager
    def following(
        self, agent: Followed, last_step: int, log_interval: int = 4
    ) -> Iterator[Callable[[], None]]:
        """Gives a function to call as the agent learns, which logs whatever is new."""
        if self.folder is None:
            yield lambda: None
            return
        step = agent.budget.real
        try:
            # TensorBoard reads files in order of name, and drops what a lost run wrote past `step`.
            self._writer = tensorboard_writer()(
                str(self.folder),
                purge_step=step + 1,
                flush_secs=5,
                max_queue=MOST_POINTS,
                filename_suffix=f".{step:019}.{token_hex(2)}",
            )
        except OSError as error:
            raise DynaloopError(
                f"Cannot write the log in {self.folder}: {error.strerror}. Choose another folder."
            ) from error
        curves = _Curves(self, agent, last_step, log_interval)
        try:
            yield curves.catch_up
            curves.catch_up(last=True)
        finally:
            self._writer.close()
            self._writer = None


class _Curves:
    def __init__(self, logger: Logger, agent: Followed, last_step: int, interval: int) -> None:
        self.logger, self.agent, self.interval = logger, agent, interval
        self.first_step = self.step = self.point = agent.budget.real
        self.episodes, self.began = agent.episode_count, monotonic()
        self.last_step, self.findings = last_step, len(agent.findings(0))

    def _stride(self, step: int) -> int:
        """Steps between points. Fewer early on, as a run may stop long before its end."""
        return max(1, min(self.last_step - self.first_step, 10 * step) // MOST_POINTS)

    def catch_up(self, last: bool = False) -> None:
        agent, logger, budget = self.agent, self.logger, self.agent.budget
        if not last and budget.real < self.step + 10 * self._stride(budget.real):
            return
        self._log_episodes()
        for step, values in agent.findings(self.findings):
            self.findings += 1
            logger._write(step, values)
        if budget.real > self.step:
            logger.record("time/fps", (budget.real - self.first_step) / (monotonic() - self.began))
            logger.record("budget/imagined", budget.imagined)
            logger.record("budget/evaluation", budget.evaluation)
        logger.dump(budget.real)
        self.step = budget.real

    def _log_episodes(self) -> None:
        first = max(self.episodes - WINDOW, 0)
        ends, lengths, returns = self.agent.episodes_from(first)
        count = self.episodes  # of episodes up to the point at hand
        while True:
            late_enough = first + 1 + int(ends.searchsorted(self.point + self._stride(self.point)))
            count = -(-max(count + 1, late_enough) // self.interval) * self.interval
            if count > first + len(ends):
                break
            window = slice(max(count - WINDOW, 0) - first, count - first)
            self.point = int(ends[window][-1])
            means = {"ep_rew_mean": returns[window].mean(), "ep_len_mean": lengths[window].mean()}
            self.logger._write(self.point, {f"rollout/{tag}": mean for tag, mean in means.items()})
        self.episodes = first + len(ends)
