"""What Numba's public API does not offer. Only `compiled` imports this, on versions it knows."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import cgutils, config
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from numba.extending import intrinsic

from dynaloop.core import progress

# Without Numba's runtime, passing arrays between functions costs no atomic reference counts.
NO_ALLOCATION: dict[str, Any] = {"_nrt": False}
ALWAYS_INLINE: dict[str, Any] = {"forceinline": True}


def undispatched(kernel: Any, *like: Any) -> Any:
    """A kernel's machine code for arguments `like` these, without a search on each call."""
    return kernel.compile(tuple(map(numba.typeof, like)))


@intrinsic
def _copy_to_stack(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        copy = context.make_array(array)(context, builder, arguments[0])
        slot = cgutils.alloca_once(builder, context.get_data_type(array.dtype))
        slot.align = 8
        one = context.get_constant(numba.intp, 1)
        cgutils.raw_memcpy(builder, slot, copy.data, one, array.dtype.size)
        copy.data = slot
        return copy._getvalue()

    return array(array), generate


copy_to_stack: Any = _copy_to_stack
"""A private copy of a one-record array, whose fields the compiler can then keep in registers."""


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
        # Numba first imports its whole library, a fifth of a second that only allocation needs.
        load = super().load_overload if self._allocates else self._load_overload
        if (compiled := load(signature, context)) is None:
            context.refresh()
            progress.note_compiling()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Unlocked, two processes can give one file name to two different kernels.
        with suppress(OSError), FileLock(Path(self.cache_path, "kernels.lock")):
            super().save_overload(signature, compiled)


def cache_on_disk(kernel: Any, source_hash: int, allocates: bool) -> None:
    """Like `cache=True`, but safe for edits, several processes, damaged files and a full disk."""
    # Numba notices edits to a kernel's own file only. It names the cache after this attribute.
    # Nor does it notice that NUMBA_BOUNDSCHECK has changed.
    kernel.py_func.__qualname__ += f"_{source_hash:08x}_{config.BOUNDSCHECK or 0}"  # type: ignore[attr-defined]
    with suppress(RuntimeError):  # no folder can be written, so each process compiles
        kernel._cache = _Cache(kernel.py_func, allocates)
