"""The lines that `verbose=1` prints while an agent learns."""

from time import monotonic

from dynaloop.agents.base import BaseAgent
from dynaloop.core.protocols import Progress

SECONDS_BETWEEN_LINES = 1.0


class Commentary:
    """A `Progress` that passes its news on. It prints at the end, and after so many episodes."""

    def __init__(self, agent: BaseAgent, episodes: int, progress: Progress) -> None:
        self._agent, self._interval, self._progress = agent, episodes, progress
        self._step, self._episodes = agent.budget.real, agent.episode_count
        self._began = self._printed = monotonic()

    def __call__(self, done: int, total: int) -> None:
        self._progress(done, total)
        agent, now = self._agent, monotonic()
        enough = agent.episode_count >= self._episodes + self._interval
        due = done >= total or (enough and now >= self._printed + SECONDS_BETWEEN_LINES)
        if not due or agent.budget.real == self._step:
            return
        returns = agent.episodes_from(self._episodes).returns
        news = [f"step {agent.budget.real:,}", f"{now - self._began:.1f} s"]
        if len(returns):
            news.append(f"training return {returns.mean():.4g} over {len(returns):,} more episodes")
        if agent.violations is not None:
            news.append(f"steps beyond limits {agent.violations:,}")
        print(", ".join(news), flush=True)
        self._step, self._episodes, self._printed = agent.budget.real, agent.episode_count, now
