"""Reading a goal, with errors that point at its line."""

import json
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from dynaloop.core.errors import DynaloopError, unknown
from dynaloop.core.formats import check_format
from dynaloop.core.settings import Settings
from dynaloop.core.store import read_text

GOAL_FORMAT = 1
MAX_BYTES = 1_000_000
S = TypeVar("S", bound=Settings)


def quoted(name: str) -> str:
    """Any name as a TOML string."""
    return json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f")


class GoalFile:
    """A goal from a TOML file, or from a dict of the same shape."""

    def __init__(self, source: Any) -> None:
        self.path: str | None = None
        self.text = ""
        self.values = dict(source) if isinstance(source, Mapping) else self._read(source)
        check_format(self.values.get("format", GOAL_FORMAT), GOAL_FORMAT, self.path or "The goal")

    def _read(self, source: Any) -> dict[str, Any]:
        if not isinstance(source, str | os.PathLike):
            raise DynaloopError(
                f"A goal cannot be a {type(source).__name__}. Give a path or a dict."
            )
        self.path, self.text = os.fspath(source), read_text(source, "goal", MAX_BYTES)
        try:
            return tomllib.loads(re.sub("\xa0(?==)|(?<==)\xa0", " ", self.text))
        except tomllib.TOMLDecodeError as error:
            raise DynaloopError(
                f"{source} is not valid TOML: {error}. Correct that line."
            ) from error

    def _line(self, keys: tuple[str, ...]) -> int | None:
        """Of the deepest of these keys that the file has."""
        table: list[str] = []
        depths: dict[int, int] = {}
        for number, line in enumerate(self.text.splitlines(), 1):
            found = re.match(r"""\s*(\[)?((?:"(?:\\.|[^"])*"|'[^']*'|[\w. \t-])+)[\]=]""", line)
            try:
                node, path = tomllib.loads(f"{found[2]} = 0" if found else ""), []
            except tomllib.TOMLDecodeError:
                continue
            while found and node:
                ((key, node),) = node.items()
                path.append(key)
            table, path = (path, path) if found and found[1] else (table, table + path)
            if path and tuple(path) == keys[: len(path)]:
                depths.setdefault(len(path), number)
        return depths[max(depths)] if depths else None

    def error(self, keys: tuple[str, ...], problem: object) -> DynaloopError:
        line = self._line(keys)
        place = [self.path or "The goal", f"line {line}" if line else "", ".".join(keys)]
        return DynaloopError(f"{', '.join(filter(None, place))}: {problem}")

    def checked(self, settings: type[S], values: Any, *keys: str) -> S:
        if not isinstance(values, Mapping):
            raise self.error(
                keys, f"This must be a table. Write [{'.'.join(keys)}] above its keys."
            )
        try:
            return settings.checked(values)
        except DynaloopError as error:
            words = re.findall(r"\w+", str(error))
            key = [word for word in words if word in values or word in settings.model_fields][:1]
            raise self.error((*keys, *key), error) from error

    def tables(self, group: str, settings: type[S], names: Collection[str]) -> dict[str, S]:
        """The tables [group.NAME], each checked."""
        tables = self.values.get(group, {})
        if not isinstance(tables, Mapping):
            raise self.error((group,), f"This must hold tables such as [{group}.NAME].")
        for name in map(str, tables):
            if name not in names:
                raise self.error((group, name), unknown(f"name among the {group}", name, names))
        return {str(k): self.checked(settings, v, group, str(k)) for k, v in tables.items()}
