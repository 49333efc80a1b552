"""Gymnasium spaces as JSON, and discrete ones as whole numbers: a key for each element."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from dynaloop.core.errors import DynaloopError

MAX_JOINT_ACTIONS = 256  # beyond so many combinations, masks are kept for each dimension
NUMERIC = spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete
_MISFIT = (TypeError, ValueError, KeyError, IndexError, OverflowError)


def subspaces(space: gym.Space, keep_order: bool = False) -> dict[Any, gym.Space] | None:
    """The subspaces of a Tuple or a Dict. Names are sorted, unless their order is to matter."""
    if isinstance(space, spaces.Dict):
        items = space.spaces.items()
        return dict(items if keep_order else sorted(items, key=lambda item: str(item[0])))
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def is_discrete(space: gym.Space) -> bool:
    if (parts := subspaces(space)) is not None:
        return all(map(is_discrete, parts.values()))
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def is_text(space: gym.Space) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


def leaves(space: gym.Space, keep_order: bool = False) -> Iterator[Any]:
    """The spaces inside any nesting of Tuples and Dicts."""
    if (parts := subspaces(space, keep_order)) is None:
        yield space
    for part in (parts or {}).values():
        yield from leaves(part, keep_order)


def dimensions(parts: Sequence[Any], bits_are_choices: bool = True) -> list[np.ndarray]:
    """For each number of these leaves: its least and greatest value, how many values it is a
    choice among, or else 0, and whether it is whole."""
    found = [np.zeros((4, 0))]
    own: tuple[Any, ...]
    for part in parts:
        if isinstance(part, spaces.Box):
            own = part.low, part.high, 0, part.dtype.kind != "f"
        elif isinstance(part, spaces.MultiBinary):
            own = np.zeros(part.shape), 1, 2 * bits_are_choices, True
        else:
            size = np.asarray(part.n if isinstance(part, spaces.Discrete) else part.nvec, float)
            own = part.start, part.start + size - 1, size, True
        found.append(np.array(np.broadcast_arrays(*own), float).reshape(4, -1))
    low, high, sizes, whole = np.hstack(found)
    return [low, high, sizes.astype(int), whole > 0]


def numbers_of(space: gym.Space, element: Any) -> np.ndarray:
    """An element as one number for each dimension, with a Dict's names sorted."""
    if (parts := subspaces(space)) is None:
        return np.array(element, float).reshape(math.prod(space.shape or ()))
    if len(element) != len(parts):
        raise ValueError("wrong length")
    return np.concatenate([numbers_of(part, element[name]) for name, part in parts.items()])


def _in_own_type(numbers: np.ndarray, leaf: gym.Space) -> Any:
    numbers = numbers.astype(leaf.dtype)
    return numbers[()] if isinstance(leaf, spaces.Discrete) else numbers


def structured(
    space: gym.Space,
    numbers: Any,
    keep_order: bool = False,
    cast: Callable[[Any, Any], Any] = _in_own_type,
) -> Any:
    """The inverse of `numbers_of`. Leading axes are kept, and any text is empty."""
    used = 0

    def build(part: Any) -> Any:
        nonlocal used
        if (inner := subspaces(part, keep_order)) is not None:
            built = {name: build(each) for name, each in inner.items()}
            return tuple(built.values()) if isinstance(part, spaces.Tuple) else built
        if is_text(part):
            return ""
        own = numbers[..., used : (used := used + math.prod(part.shape))]
        return cast(own.reshape((*own.shape[:-1], *part.shape)), part)

    return build(space)


def describe(space: gym.Space, keep_order: bool = False, dtypes: bool = False) -> dict[str, Any]:
    """A space as JSON. Without `dtypes`, spaces with the same elements are described alike."""
    if (parts := subspaces(space, keep_order)) is not None:
        described = [[name, describe(part, keep_order, dtypes)] for name, part in parts.items()]
        return {"type": "Dict" if isinstance(space, spaces.Dict) else "Tuple", "parts": described}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        is_scalar = isinstance(space, spaces.Discrete)
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return {
            "type": "Discrete" if is_scalar else "MultiDiscrete",
            "n": sizes.tolist(),
            "start": space.start.tolist(),
            **({"dtype": np.dtype(space.dtype).name} if dtypes and space.dtype != np.int64 else {}),
        }
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    if isinstance(space, spaces.Box):  # bounds are text, since JSON has no infinity
        bounds = [bound.astype(float).astype(str).tolist() for bound in (space.low, space.high)]
        return {"type": "Box", "bounds": bounds, "dtype": np.dtype(space.dtype).name}
    return {"type": "Text" if is_text(space) else type(space).__name__}


def rebuild(description: Mapping[str, Any]) -> gym.Space:
    """The space that `describe` described."""
    match description["type"]:
        case "Dict":
            return spaces.Dict([(name, rebuild(part)) for name, part in description["parts"]])
        case "Tuple":
            return spaces.Tuple([rebuild(part) for _, part in description["parts"]])
        case "Discrete" | "MultiDiscrete" as kind:
            options = {key: description[key] for key in description.keys() & {"start", "dtype"}}
            return getattr(spaces, kind)(description["n"], **options)
        case "Text":
            return spaces.Text(1000, min_length=0)
        case "Box":
            low, high = np.array(description["bounds"], float).astype(description["dtype"])
            return spaces.Box(low, high, low.shape, description["dtype"])
    shape = description["shape"]
    return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)


class Codec:
    """Numbers the elements of a discrete space in row-major order.

    Keys are Python integers, so a space may have any number of elements.
    """

    def __init__(self, space: gym.Space, role: str) -> None:
        if not is_discrete(space):
            raise DynaloopError(
                f"The {role} space {space} is not discrete. Tabular agents take Discrete, "
                "MultiDiscrete and MultiBinary spaces, and Tuples and Dicts of those. "
                f"Wrap the environment to make its {role}s discrete."
            )
        self.space, self.role = space, role
        self.is_scalar = isinstance(space, spaces.Discrete)
        self._parts = {name: Codec(part, role) for name, part in (subspaces(space) or {}).items()}
        self._starts: list[int] = []
        self._narrow = np.dtype(space.dtype).type if space.dtype != np.int64 else None
        if isinstance(space, spaces.Discrete):
            self.radices, self._starts = [int(space.n)], [int(space.start)]
        elif isinstance(space, spaces.MultiDiscrete):
            self.radices, self._starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            self.radices = [2] * math.prod(space.shape)
            self._starts = [0] * len(self.radices)
        else:
            self.radices = [part.size for part in self._parts.values()]
        self.size: int = math.prod(self.radices)

    def encode(self, element: Any) -> int:
        try:
            return self._key(element)
        except _MISFIT:
            raise DynaloopError(
                f"The {self.role} {element!r:.200} is outside the {self.role} space {self.space}. "
                f"Correct the {self.role}, or declare a space that holds it."
            ) from None

    def _key(self, element: Any) -> int:
        if type(element) is int and self.is_scalar:
            if 0 <= (key := element - self._starts[0]) < self.size:
                return key
            raise ValueError
        key = 0
        if not self._starts:
            if len(element) != len(self._parts):
                raise ValueError
            for name, part in self._parts.items():
                key = key * part.size + part._key(element[name])
            return key
        array = np.asarray(element)
        if array.shape != self.space.shape:
            raise ValueError
        for value, start, radix in zip(
            array.ravel().tolist(), self._starts, self.radices, strict=True
        ):
            digit = int(value) - start
            if digit + start != value or not 0 <= digit < radix:
                raise ValueError
            key = key * radix + digit
        return key

    def decode(self, key: int) -> Any:
        if self.is_scalar:
            return self._narrow(key + self._starts[0]) if self._narrow else key + self._starts[0]
        digits: list[int] = []
        for radix in reversed(self.radices):
            key, digit = divmod(key, radix)
            digits.append(digit)
        digits.reverse()
        if self._starts:
            array = np.add(digits, self._starts).astype(self.space.dtype)
            return array.reshape(self.space.shape or ())
        parts = {
            name: part.decode(digit)
            for (name, part), digit in zip(self._parts.items(), digits, strict=True)
        }
        return parts if isinstance(self.space, spaces.Dict) else tuple(parts.values())

    def encode_any(self, elements: Any) -> int | list[int]:
        """The key of one element, or the keys of a batch: a list, or as vector envs give it."""
        try:
            return self.encode(elements)
        except DynaloopError as error:
            try:
                return self._batch_keys(elements)
            except _MISFIT:
                raise error from None

    def _batch_keys(self, batch: Any) -> list[int]:
        if self._starts or not isinstance(batch, tuple | Mapping):
            return [self._key(element) for element in batch]
        if len(batch) != len(self._parts):
            raise ValueError
        first, *others = self._parts.items()
        keys = first[1]._batch_keys(batch[first[0]])
        for name, part in others:
            digits = part._batch_keys(batch[name])
            keys = [key * part.size + digit for key, digit in zip(keys, digits, strict=True)]
        return keys

    def decode_batch(self, keys: Sequence[int]) -> Any:
        """Elements stacked the way vector environments take them."""
        empty: Any = create_empty_array(self.space, len(keys))
        return concatenate(self.space, [*map(self.decode, keys)], empty) if keys else empty
