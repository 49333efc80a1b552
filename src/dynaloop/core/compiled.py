"""How dynaloop compiles with Numba, and the random numbers that compiled code draws.

Compiled code neither allocates nor checks bounds: Python does both before it calls a kernel.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from dynaloop.core.kernel_cache import cached, source_hash
from dynaloop.core.linking import PIPELINE

Function = TypeVar("Function", bound=Callable[..., Any])
Record = Any
"""One element of a NumPy record array, whose fields compiled code reads as attributes."""

# Casts for indices. Numba needs a variable to keep one type, and indexes faster when unsigned.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint32)

# Without Numba's runtime, passing arrays between functions costs no atomic reference counts.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED = _OPTIONS | {"forceinline": True, "pipeline_class": PIPELINE}
_SOURCES = [
    path.read_bytes()
    for layer in ("core", "tabular")
    for path in sorted(Path(__file__).parents[1].glob(f"{layer}/**/*.py"))
]
_SOURCE_HASH = source_hash(s for s in _SOURCES if re.search(rb"@(inlined|kernel|intrinsic)", s))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return cast(Function, cached(function, _SOURCE_HASH, **_OPTIONS))


def undispatched(function: Function, *like: Any) -> Function:
    """A kernel's machine code for arguments `like` these, without a search on each call."""
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, like))))


def inlined(function: Function) -> Function:
    """Compile a function into the kernels that call it."""
    return cast(Function, register_jitable(**_INLINED)(function))


def inlined_often(function: Function) -> Function:
    """Like `inlined`, but optimised before it is copied to its many callers."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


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


@intrinsic
def _copy_to_stack(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        copy = context.make_array(array)(context, builder, arguments[0])
        slot = cgutils.alloca_once(builder, copy.data.type.pointee)
        slot.align = 8
        one = context.get_constant(numba.intp, 1)
        cgutils.raw_memcpy(builder, slot, copy.data, one, array.dtype.size)
        copy.data = slot
        return copy._getvalue()

    return array(array), generate


copy_to_stack = cast(Callable[[np.ndarray], np.ndarray], _copy_to_stack)
"""A private copy of a one-record array, whose fields the compiler can then keep in registers."""


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])
        return context.get_dummy_value()

    return numba.void(array, numba.uint64), generate


prefetch = cast(Callable[[np.ndarray, int], None], _prefetch)
"""Start loading `array[index]` into the cache. The index may be out of bounds."""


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
