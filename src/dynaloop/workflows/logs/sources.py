"""Settings that hold a path or an object in memory, and the files that one step leaves the next."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from dynaloop.core.errors import DynaloopError
from dynaloop.core.formats import check_format
from dynaloop.core.store import read_text, to_json
from dynaloop.data.table import named_sources
from dynaloop.runs.result import Result

FILE_FORMAT = 1
MAX_BYTES = 2**30


def name_of(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "<in memory>"


def _listed(names: Any) -> Any:
    names = names if isinstance(names, list | tuple | range) else [names]
    return [str(name) if isinstance(name, int) else name for name in names]


Source = Annotated[Any, PlainSerializer(name_of)]
Logs = Annotated[Any, PlainSerializer(lambda logs: [name for name, _ in named_sources(logs)])]
Name = Annotated[str, BeforeValidator(lambda name: _listed([name])[0])]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
"""Columns by heading. An array's columns go by their numbers."""


def document(kind: str, **content: Any) -> bytes:
    return to_json({"format": FILE_FORMAT, "kind": kind, **content}).encode()


@contextmanager
def opened(source: Any, filename: str, command: str) -> Iterator[Mapping[str, Any]]:
    """A document from an earlier result, its folder, or the file itself.

    A key that is missing or malformed while the block reads it is reported as damage.
    """
    remedy = f"Give the result of `dynaloop {command}`: its folder, or in Python what it returned."
    if isinstance(source, Result) and filename in source.files:
        text = source.files[filename].decode()
    elif isinstance(source, str | os.PathLike):
        path = Path(source, filename) if Path(source).is_dir() else Path(source)
        if not path.is_file():
            raise DynaloopError(f"There is no {filename} at {source}. {remedy}")
        text = read_text(path, "file", MAX_BYTES)
    else:
        raise DynaloopError(f"This {type(source).__name__} holds no {filename}. {remedy}")
    try:
        stored = json.loads(text)
        check_format(stored["format"], FILE_FORMAT, name_of(source))
        yield stored
    except DynaloopError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise DynaloopError(
            f"{name_of(source)} is damaged, or is no {filename} ({error!r:.80}). {remedy}"
        ) from error
