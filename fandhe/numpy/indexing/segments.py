"""Reductions over the rows that share an id, as in `jax.ops`."""

from __future__ import annotations

from collections.abc import Callable

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import concrete
from fandhe.numpy.index_items import is_unknown, normalize_item
from fandhe.numpy.indexing.index_modes import MODES, identity_element
from fandhe.numpy.indexing.scatter import scatter_reduce
from fandhe.numpy.indexing.selection import as_indices
from fandhe.numpy.operands import as_shape, check_choice, owned, value_of
from fandhe.numpy.regions import as_value
from fandhe.numpy.ufuncs import named
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.casts import convert, widen
from fandhe.primitives.elementwise import where

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

_DOC = """Row `i` is the {noun} of the rows of `data` whose id is `i`, or {empty} if there are none.

    A row whose id is negative or too large is dropped. With `mode="clip"` it goes to the nearest segment, and
    with "promise_in_bounds" it raises. `num_segments` defaults to the largest id plus 1, which `jit` and
    `vmap` cannot know. The other options are hints, and change nothing.

    >>> segment_{reduce}([2.0, 3.0, 4.0, 5.0], [0, 0, 2, -1])
    Array({example}, dtype=float64)
    """


def _segment_count(operation: str, ids: Value, num_segments: int | None) -> int:
    if num_segments is not None:
        return as_shape(operation, [num_segments])[0]
    if is_unknown(ids):
        raise ArgumentError(f"{operation}: the ids are traced, so give num_segments, as a Python integer.")
    return int(concrete(ids, operation).max(initial=-1)) + 1


def _places(operation: str, ids: Value, count: int, mode: str | None) -> Value:
    """The segment of each row. One that is dropped goes to a spare segment at the end."""
    if mode == "promise_in_bounds":
        message = f"{operation}: the id {{}} is out of bounds for {count} segments"
        return indexing.check_range_p(ids, low=0, high=count, error=IndexError, message=message)
    if mode == "clip":
        return arithmetic.maximum(arithmetic.minimum(ids, as_value(count - 1)), as_value(0))
    return where((ids >= 0) & (ids < count), ids, as_value(count))


def _make(reduce: str, noun: str, empty: str, example: str) -> Callable[..., Array]:
    name = f"segment_{reduce}"

    def segment(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: str | None = None,
    ) -> Array:
        check_choice(name, "mode", mode, MODES)
        rows, given = value_of(name, data), as_indices(name, segment_ids)
        if given.ndim != 1 or rows.shape[:1] not in (given.shape, (1,), ()):
            raise ShapeError(
                f"{name}: {describe(rows)} needs a vector with an id for each row, not {describe(given)}."
            )
        ids = normalize_item(given)
        count, rest = _segment_count(name, ids, num_segments), rows.shape[1:]
        wide = layout.broadcast(widen(rows), (given.size, *rest))
        start = layout.full((count + 1, *rest), identity_element(reduce, wide.dtype), wide.dtype)
        totals = scatter_reduce(reduce, start, wide, _places(name, ids, count, mode))
        return owned(convert(indexing.cut(totals, 0, range(count)), rows.dtype))

    return named(segment, name, _DOC.format(reduce=reduce, noun=noun, empty=empty, example=example))


segment_sum = _make("sum", "sum", "0", "[5., 0., 4.]")
segment_prod = _make("prod", "product", "1", "[6., 1., 4.]")
segment_max = _make("max", "maximum", "the lowest number of the dtype", "[  3., -inf,   4.]")
segment_min = _make("min", "minimum", "the highest number of the dtype", "[ 2., inf,  4.]")
