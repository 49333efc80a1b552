"""Numba's disk cache, made safe for edits, several processes, damaged files and a full disk."""

import pickle
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from dynaloop.core import progress


class _CheckedFiles:
    """Numba's files with a checksum, since damaged machine code would crash the process."""

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling can raise anything
            checksum, content = self._files.load(key)
            if checksum == zlib.crc32(content):
                saved_key, kernel = pickle.loads(content)
                return kernel if saved_key == key else None
        return None

    def save(self, key: Any, kernel: Any) -> None:
        content = dumps((key, kernel))
        try:
            self._files.save(key, (zlib.crc32(content), content))
        except Exception:  # the index is damaged, so it starts afresh
            self.flush()
            self._files.save(key, (zlib.crc32(content), content))


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        super().__init__(function)
        self._allocates = allocates
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba first imports its whole library, a third of a second that only allocation needs.
        load = super().load_overload if self._allocates else self._load_overload
        if (compiled := load(signature, context)) is None:
            context.refresh()
            progress.note_compiling()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Unlocked, two processes can give one file name to two different kernels.
        with suppress(OSError), FileLock(Path(self.cache_path, "kernels.lock")):
            super().save_overload(signature, compiled)


def source_hash(sources: Iterable[bytes]) -> str:
    return f"{zlib.crc32(b''.join(sources)):08x}"


def cached(function: Callable[..., Any], callees: str = "", **options: Any) -> Any:
    """Compile a function that releases the GIL. `callees` is the `source_hash` of what it calls."""
    # Numba notices edits to a kernel's own file only. It names the cache after this attribute.
    # Nor does it notice that NUMBA_BOUNDSCHECK has changed.
    checks = "_checked" if numba.config.BOUNDSCHECK else ""  # type: ignore[attr-defined]
    function.__qualname__ += f"_{callees}{checks}"
    dispatcher = numba.njit(nogil=True, **options)(function)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # no folder can be written, so each process compiles
            dispatcher._cache = _Cache(function, options.get("_nrt", True))
    return dispatcher
