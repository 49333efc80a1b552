"""Taking the files that a cell reads to another disk, whose system may write paths differently."""

import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from dynaloop.runs.inputs.files import PATH_SETTINGS, files_at, is_large_folder
from dynaloop.runs.inputs.record import Inputs


def contents_of(inputs: Inputs) -> dict[str, bytes]:
    """By absolute path. A large folder is not sent, and must be on the workers already."""
    small = [
        at for text, at in inputs.named.items() if at and not is_large_folder(text, files_at(text))
    ]
    paths = [path for at in (inputs.code, *small) for path, digest in at.items() if digest]
    contents = {path: Path(path).read_bytes() for path in paths}
    inputs.require_unchanged()
    return contents


def _parsed(absolute: str) -> PurePath:
    return PurePosixPath(absolute) if absolute.startswith("/") else PureWindowsPath(absolute)


def mirrored(path: str, root: Path) -> Path:
    """Where one of the client's absolute paths lies in a copy of its disks."""
    parsed = _parsed(path)
    drive = parsed.drive.lower().replace(":", "").replace("?", "").split("\\")
    return Path(os.path.normpath(root.joinpath(*drive, *parsed.parts[1:])))


class Mirror:
    """A copy of the client's files under `root`, seen from the client's working folder."""

    def __init__(self, root: Path, client_folder: str) -> None:
        self.root, self._client_folder = root, _parsed(client_folder)
        self._typed: dict[str, str] = {}

    def _place_of(self, text: str) -> Path:
        return mirrored(str(self._client_folder / text), self.root)

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._moved(part) for part in value]
        if not isinstance(value, str):
            return value
        source, colon, attribute = value.rpartition(":")
        path, rest = (source, colon + attribute) if source.endswith(".py") else (value, "")
        parsed = type(self._client_folder)(path)
        works_here = not parsed.anchor and parsed.parts == Path(path).parts
        # Every copy has the folders above the working one, so "/" is no sign of a path.
        if works_here or not parsed.name or not os.path.exists(self._place_of(path)):
            return value
        self._typed[str(self._place_of(path))] = path
        return f"{self._place_of(path)}{rest}"

    def relocated(self, recipe: Mapping[str, Any]) -> dict[str, Any]:
        """The recipe, with each path that would not work here pointing at its copy."""
        return {k: self._moved(v) if k in {*PATH_SETTINGS, "env"} else v for k, v in recipe.items()}

    def restored(self, name: str, content: bytes) -> bytes:
        """A file of a result, which names the client's paths wherever it was computed."""
        if name.endswith((".json", ".jsonl", ".toml")):
            for pair in [*sorted(self._typed.items(), reverse=True), (str(self.root), "")]:
                here, there = (json.dumps(p, ensure_ascii=".json" in name)[1:-1] for p in pair)
                content = content.replace(here.encode(), there.encode())
        return content
