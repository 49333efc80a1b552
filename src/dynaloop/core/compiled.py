"""How dynaloop compiles with Numba, and the random numbers that compiled code draws.

Compiled code checks no bounds and seldom allocates: Python does both before it calls a kernel.
"""

import re
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
Record = Any
"""One element of a NumPy record array, whose fields compiled code reads as attributes."""

# Casts for indices. Numba needs a variable to keep one type, and indexes faster when unsigned.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint32)

if (0, 60) <= numba.version_info.short <= (0, 68):  # the versions that its reaches were tried on
    from dynaloop.core.internals.numba import (
        ALWAYS_INLINE,
        NO_ALLOCATION,
        cache_on_disk,
        copy_to_stack,
        undispatched,
    )
else:
    warnings.warn(
        f"dynaloop has not been tried on Numba {numba.__version__}, so each process compiles "
        "afresh and runs slower. For full speed, upgrade dynaloop or install 'numba<0.69'.",
        stacklevel=1,
    )
    ALWAYS_INLINE, NO_ALLOCATION = {}, {}
    copy_to_stack = register_jitable(lambda array: array)

    def cache_on_disk(kernel: Any, source_hash: int, allocates: bool) -> None:
        """Numba's own cache can crash on a damaged file, or give one kernel another's code."""

    def undispatched(kernel: Any, *like: Any) -> Any:
        return kernel


_INLINED: dict[str, Any] = NO_ALLOCATION | ALWAYS_INLINE | {"error_model": "numpy"}
# A kernel holds code from other files, so an edit to any that compiles something outdates them all.
_SOURCES = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_COMPILES = re.compile(rb"@(inlined|\w*kernel|intrinsic)")
_SOURCE_HASH = zlib.crc32(b"".join(filter(_COMPILES.search, _SOURCES)))


def kernel(function: Function, allocates: bool = False, **options: Any) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    options |= {} if allocates else NO_ALLOCATION
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    cache_on_disk(compiled, _SOURCE_HASH, allocates)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a function into the kernels that call it."""
    return cast(Function, register_jitable(**_INLINED)(function))


def inlined_by_type(function: Function, choose: Callable[[Any], Callable[..., Any]]) -> Function:
    """Like `inlined`, but what is compiled is chosen from the type of the first argument."""

    def implementation(first: Any, *others: Any) -> Any:
        return choose(first)

    overload(function, jit_options=cast(Any, _INLINED), strict=False)(implementation)
    return function


def inlined_if_none(function: Function) -> Function:
    """Like `inlined`, but the function does nothing unless its first argument is None.

    Numba leaves out a branch that needs an argument to be something, but not the other way round.
    """
    return inlined_by_type(
        function, lambda first: function if first == numba.none else lambda *arguments: None
    )


@inlined
def larger(a: float, b: float) -> float:
    return a if a > b else b  # one instruction; max() also looks for NaN


@inlined
def scramble(bits: np.uint64) -> np.uint64:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def random_bits(owner: Record) -> np.uint64:
    """The next 64 bits of the stream whose whole state is the counter `owner.random`."""
    owner.random += np.uint64(0x9E3779B97F4A7C15)
    return scramble(owner.random)


@inlined
def cheap_next(bits: np.uint64) -> np.uint64:
    """More bits for `below` in a tight loop: one congruential step (Steele and Vigna, 2022)."""
    return bits * np.uint64(0xD1342543DE82EF95) + np.uint64(1)


@inlined
def below(bits: np.uint64, count: int) -> int:
    """Random bits as an index under `count`, by multiplication: division is slow."""
    return signed((bits >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@inlined
def random_fraction(owner: Record) -> float:
    return signed(random_bits(owner) >> np.uint64(11)) * 2.0**-53
