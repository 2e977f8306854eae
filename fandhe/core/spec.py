"""What is known of a value without its elements."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from fandhe.core.dtypes import DType

Shape: TypeAlias = tuple[int, ...]

# An immutable array: a NumPy array or scalar, or a Tracer. NumPy's stubs cannot express the
# operators that the two share, so to the type checker it is opaque.
Value: TypeAlias = Any


class Shaped:
    """Anything with a shape and a dtype."""

    __slots__ = ("dtype", "shape")
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Spec(Shaped):
    """A shape and a dtype, and no elements."""

    __slots__ = ()

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return describe(self)


def spec_of(value: Value) -> Spec:
    return Spec(value.shape, value.dtype)


def describe(value: Value) -> str:
    """`float32[2,3]`, as errors and printed tapes show a value."""
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"
