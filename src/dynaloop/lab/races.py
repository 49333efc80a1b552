"""The races of all open tabs, bounded in number and in idle time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from secrets import token_urlsafe
from threading import Lock
from time import monotonic

from dynaloop.core.errors import DynaloopError
from dynaloop.lab.race import Race

MAX_RACES = 100
IDLE_SECONDS = 3600


class RaceGoneError(DynaloopError):
    """The page can recover from this, by starting a race with the same set-up."""


@dataclass
class _Entry:
    race: Race
    used_at: float
    lock: Lock = field(default_factory=Lock)


class Races:
    """When it is full, a new race is refused: no tab ever loses its race to another."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock, self._clock = Lock(), clock

    def _expire(self) -> None:
        oldest = self._clock() - IDLE_SECONDS
        self._entries = {name: e for name, e in self._entries.items() if e.used_at > oldest}

    def add(self, race: Race) -> str:
        with self._lock:
            self._expire()
            if len(self._entries) >= MAX_RACES:
                raise DynaloopError(f"The lab already holds {MAX_RACES} races. Close a few tabs.")
            name = token_urlsafe(12)
            self._entries[name] = _Entry(race, self._clock())
        return name

    def drop(self, name: str) -> None:
        with self._lock:
            self._entries.pop(name, None)

    @contextmanager
    def using(self, name: str) -> Iterator[Race]:
        """One request at a time works on a race."""
        with self._lock:
            self._expire()
            if (entry := self._entries.get(name)) is None:
                raise RaceGoneError(
                    f"This race is gone: it was idle for {IDLE_SECONDS // 60} minutes, or the lab "
                    "was restarted. Your set-up is kept, so you can start it again."
                )
            entry.used_at = self._clock()
        with entry.lock:
            yield entry.race
