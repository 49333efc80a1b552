"""JAX's disk cache of compiled rounds, kept within a size and free of damaged entries."""

import json
import os
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile

import jax
from jax.experimental.compilation_cache import compilation_cache

MAX_BYTES = 2**29
_COMPRESSORS = ("zlib", "compression.zstd", "zstandard")  # JAX uses whichever is installed


def _is_whole(content: bytes) -> bool:
    for name in _COMPRESSORS:
        with suppress(Exception):
            return bool(import_module(name).decompress(content))
    return False


def _drop_damaged(folder: Path) -> None:
    """JAX writes an entry in place and never replaces it, so a cut-off one would stay."""
    notes, checked, whole = folder / "checked.json", {}, {}
    with suppress(OSError, TypeError, ValueError):
        checked = dict(json.loads(notes.read_bytes()))
    for entry in folder.glob("*-cache"):
        with suppress(OSError):  # another process may have evicted it
            status, last_used = entry.stat(), Path(str(entry).removesuffix("cache") + "atime")
            stamp = [status.st_size, status.st_mtime_ns]
            if checked.get(entry.name) == stamp or _is_whole(entry.read_bytes()):
                whole[entry.name] = stamp
                last_used.open("ab").close()  # JAX can evict nothing while an entry lacks this
            else:
                entry.unlink()
                last_used.unlink()
    if whole != checked:
        notes.write_text(json.dumps(whole))


@cache
def use_disk_cache() -> None:
    """Use the folder that the user has chosen for JAX, or else one in their cache folder."""
    with suppress(OSError, RuntimeError):  # without a home to write in, each process compiles
        if (folder := jax.config.jax_compilation_cache_dir) is None:  # type: ignore[attr-defined]
            home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
            (folder := Path(home, "dynaloop", "jax")).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
            if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
                jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
            compilation_cache.set_cache_dir(str(folder))
            compilation_cache.reset_cache()  # JAX may already have noted that there is none
        if folder:
            _drop_damaged(Path(folder))
