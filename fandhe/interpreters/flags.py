"""Lists of values with a flag for each, which says that it has a tangent, or is batched, or is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from operator import or_
from typing import Any, TypeVar

from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.primitives.casts import derivative_spec
from fandhe.primitives.layout import or_zeros

T = TypeVar("T")
Values = Sequence[Value]


def groups(items: Iterable[T], *counts: int) -> list[tuple[T, ...]]:
    """The first `counts[0]` items, the next `counts[1]` and so on, and last the rest."""
    remaining = iter(items)
    return [*(tuple(islice(remaining, count)) for count in counts), tuple(remaining)]


def fixed_point(flags: Flags, step: Callable[[Flags], Iterable[bool]]) -> Flags:
    """The flags of a loop's carry, once each that `step` ever turns on is on."""
    while (grown := tuple(map(or_, flags, step(flags)))) != flags:
        flags = grown
    return flags


def present(values: Iterable[Any]) -> Flags:
    """Which tangents or cotangents are not symbolic zeros."""
    return tuple(value is not None for value in values)


def uncompress(flags: Iterable[bool], values: Iterable[Any]) -> list[Any]:
    """The inverse of `itertools.compress`: None where a flag is false."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]


def merged(flags: Flags, values: Iterable[Value], others: Iterable[Value]) -> list[Value]:
    """`others`, with `values` in place of the flagged ones."""
    remaining = iter(values)
    return [next(remaining) if flag else other for flag, other in zip(flags, others, strict=True)]


def dense(flags: Flags, tangents: Iterable[Any], likes: Iterable[Value]) -> list[Value]:
    """The flagged tangents or cotangents, with symbolic zeros written out."""
    return [or_zeros(x, like) for flag, x, like in zip(flags, tangents, likes, strict=True) if flag]


def dense_wide(flags: Flags, tangents: Iterable[Any], likes: Iterable[Value]) -> list[Value]:
    """`dense`, within a transform, where the derivative of a half-precision value is in float32."""
    return dense(flags, tangents, map(derivative_spec, likes))
