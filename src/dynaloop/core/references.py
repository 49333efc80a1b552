"""Passing a named tuple of arrays between compiled functions as one pointer.

Numba passes each array as seven numbers, and compiles every function that it will inline on its
own first. With a dozen arrays, most of the compile time goes into moving those numbers. Once all is
inlined the pointer disappears, so the machine code is as fast.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

Arrays = TypeVar("Arrays")


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"&{target}")


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.target.fields, reference.target, strict=True)).get(name)


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))


def field_is_none(arrays: Any, name: str) -> bool:
    """From the Numba type of a named tuple, or of a reference to one."""
    target = arrays.target if isinstance(arrays, _Reference) else arrays
    return target[target.fields.index(name)] == types.none


@intrinsic
def _by_reference(typing_context: Any, arrays: Any) -> Any:
    if arrays == types.none:
        return arrays(arrays), lambda context, builder, signature, arguments: arguments[0]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(arrays)(arrays), generate


@intrinsic
def _by_value(typing_context: Any, reference: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(arguments[0])

    return reference.target(reference), generate


by_reference = cast(Callable[[Arrays], Arrays], _by_reference)
"""Has the tuple's fields, until the function that called this returns. None stays None."""

by_value = cast(Callable[[Arrays], Arrays], _by_value)
"""The tuple behind a reference."""
