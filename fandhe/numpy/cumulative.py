"""Running sums and products, and differences."""

from __future__ import annotations

from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.primitive import Primitive
from fandhe.core.spec import describe
from fandhe.numpy import manipulation
from fandhe.numpy.operands import along_axis, as_array, normalize_axis, total_dtype, value_of, working_dtype
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import cut
from fandhe.primitives.recurrence import cumprod_p
from fandhe.primitives.reduction import cumsum_p

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff"]


def _running(
    operation: str, primitive: Primitive, x: ArrayLike, axis: int | None, dtype: Any, include_initial: bool
) -> Array:
    value = value_of(operation, x)
    if axis is None and value.ndim > 1 and operation.startswith("cumulative"):
        raise ShapeError(f"{operation}: {describe(value)} has several axes. Say which with axis=.")
    value, axis = along_axis(operation, Array(layout.reshape(value, value.shape or (1,))), axis)
    dtype = total_dtype(operation, value, dtype)
    out = convert(primitive(convert(convert(value, dtype), working_dtype(dtype)), axis=axis), dtype)
    if include_initial:
        first = layout.full((*out.shape[:axis], 1, *out.shape[axis + 1 :]), primitive is cumprod_p, dtype)
        out = layout.concat([first, out], axis)
    return Array(out)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running sums along `axis`, starting from a 0 with `include_initial`."""
    return _running("cumulative_sum", cumsum_p, x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running products along `axis`, from a 1 with `include_initial`. Derivatives are right at zeros.

    >>> cumulative_prod([2, 3, 4], include_initial=True)
    Array([ 1,  2,  6, 24], dtype=int64)
    """
    return _running("cumulative_prod", cumprod_p, x, axis, dtype, include_initial)


def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Array:
    """Running sums along `axis`, or of the flattened array."""
    return _running("cumsum", cumsum_p, x, axis, dtype, False)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Array:
    """Running products along `axis`, or of the flattened array."""
    return _running("cumprod", cumprod_p, x, axis, dtype, False)


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Array:
    """Differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append` on."""
    array = as_array("diff", x)
    axis = normalize_axis("diff", axis, array.ndim)
    if n < 0:
        raise ArgumentError(f"diff: the order n must not be negative, but is {n}.")
    if n and (prepend is not None or append is not None):
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [as_array("diff", part) for part in (prepend, array, append) if part is not None]
        array = manipulation.concat(
            [p if p.ndim else manipulation.broadcast_to(p, edge) for p in parts], axis
        )
    for _ in range(n):
        positions = range(array.shape[axis])
        later, earlier = (Array(cut(array._value, axis, part)) for part in (positions[1:], positions[:-1]))
        array = later != earlier if array.dtype.kind == "b" else later - earlier
    return array
