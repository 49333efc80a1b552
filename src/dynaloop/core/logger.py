"""Scalars for TensorBoard, under Stable-Baselines3's tags where they mean the same."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from time import monotonic
from typing import TYPE_CHECKING, Any

from dynaloop.core.errors import DynaloopError
from dynaloop.core.extras import import_extra
from dynaloop.core.store import PathLike

if TYPE_CHECKING:
    from dynaloop.core.agent import BaseAgent

WINDOW = 100  # episodes in the running means
MOST_POINTS = 1000  # of each tag, for one call to `learn`


def tensorboard_writer() -> Any:
    return import_extra("tensorboardX", "tensorboard", "TensorBoard logging").SummaryWriter


class Logger:
    """An agent's `logger`. Without `tensorboard_log` it only keeps the latest values."""

    def __init__(self, root: PathLike | None) -> None:
        if root is not None:
            tensorboard_writer()  # a missing extra shows before any real step
        self.root = None if root is None else Path(root)
        self.folder: Path | None = None
        self.name_to_value: dict[str, Any] = {}
        self._writer: Any = None

    def record(self, key: str, value: Any, exclude: str | tuple[str, ...] | None = None) -> None:
        """Note a number or a text for the next `dump`."""
        if "tensorboard" not in (exclude or ""):
            self.name_to_value[key] = value

    def record_evaluation(self, measured: Any) -> None:
        self.record("eval/mean_reward", measured.mean)
        self.record("eval/mean_ep_length", measured.lengths.mean())

    def dump(self, step: int = 0) -> None:
        """Write what was recorded, at this real step."""
        self._write(step, self.name_to_value)
        self.name_to_value.clear()

    def _write(self, step: int, values: dict[str, Any]) -> None:
        for tag, value in values.items() if self._writer else ():
            add = self._writer.add_text if isinstance(value, str) else self._writer.add_scalar
            add(tag, value, step)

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
        self, agent: "BaseAgent", last_step: int, log_interval: int = 4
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
    def __init__(self, logger: Logger, agent: "BaseAgent", last_step: int, interval: int) -> None:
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
