"""The handle of `x[mask]` for a traced mask, which keeps the elements that are not selected too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fandhe.control.scratch import scratch
from fandhe.core.array import Array, ArrayLike, View, WeakScalar
from fandhe.core.dtypes import INT64, DType
from fandhe.core.ownership import snapshot
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Shape, Spec, Value
from fandhe.interpreters.affine import same
from fandhe.interpreters.flags import Values
from fandhe.numpy.ragged import formulas
from fandhe.numpy.ragged.arrays import Lazy, from_table, viewed
from fandhe.numpy.ragged.formulas import Positions, filling
from fandhe.numpy.regions import Place, Region, larger, sized, smaller
from fandhe.primitives import indexing, layout
from fandhe.primitives.cumulative import cumsum_p
from fandhe.primitives.elementwise import constant, convert, where


class _Moved(NamedTuple):
    """The lens that puts each element along `axis` at its place in `slots`, which is a permutation."""

    slots: Value
    axis: int

    def get(self, value: Value) -> Value:
        rows = layout.move_axis(value, self.axis, 0)
        rows = indexing.scatter_p(layout.zeros(rows), rows, self.slots, add=False, unique=True)
        return layout.move_axis(rows, 0, self.axis)

    def put(self, value: Value, part: Value) -> Value:
        return layout.move_axis(
            indexing.gather_p(layout.move_axis(part, self.axis, 0), self.slots), 0, self.axis
        )

    def layout(self, shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
        return shape, strides


class Masked(Ragged):
    """The elements along `axis` of `data` where the flattened `mask` holds."""

    __slots__ = ("_axis", "_data", "_mask")

    def __init__(self, data: Array, mask: Value, axis: int) -> None:
        self._data, self._mask, self._axis, self._version = data, mask, axis, 0

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes = self._data.shape
        return (*sizes[: self._axis], WeakScalar(self._count()), *sizes[self._axis + 1 :])

    def _count(self) -> Value:
        count = layout.sum_p(convert(self._mask, INT64), axes=tuple(range(self._mask.ndim)), dtype=INT64)
        return smaller(larger(count, 0), self._mask.size)  # These give the affine analysis its bounds.

    def _selected(self) -> Value:
        """The mask, shaped to broadcast with the data."""
        return layout.reshape(self._mask, (self._mask.size,) + (1,) * (self.ndim - self._axis - 1))

    def _filled(self, fill: Any) -> Value:
        """The data, with `fill` in place of what is not selected."""
        return where(self._selected(), self._data._value, np.asarray(fill, self.dtype))

    def _fits(self, other: ArrayLike) -> bool:
        """Whether `other` can be combined with the data as it is, element by element."""
        axis = self._axis - self.ndim
        if isinstance(other, Masked):
            return other._axis - other.ndim == axis and self._has_mask_of(other)
        return not isinstance(other, Ragged) and (other.ndim < -axis or other.shape[axis] == 1)

    def _has_mask_of(self, other: Masked) -> bool:
        return self._mask.shape == other._mask.shape and same(self._mask, other._mask)

    def _with_shape(self, operation: str, shape: tuple[Any, ...]) -> Array:
        found = self._compacted()
        return found._with_shape(operation, shape) if isinstance(found, Lazy) else found

    def _compacted(self) -> Array:
        """A view of the same elements as a slice, for what needs their positions."""
        mask, size = layout.reshape(self._mask, (self._mask.size,)), self._mask.size
        count, before = self._count(), cumsum_p(convert(mask, INT64), axis=0)
        slots = where(mask, before - constant(1, before), count + layout.iota((size,), 0) - before)
        region = Region.whole(self._data.shape)
        axes = list(region.axes)
        axes[self._axis] = sized(self._axis, 1, count, size)
        return viewed(Place(View(self._data, _Moved(slots, self._axis)), region._replace(axes=tuple(axes))))


def positional(x: ArrayLike) -> Any:
    """`x`, as a slice if it is a selection."""
    return x._compacted() if isinstance(x, Masked) else x


def common_selection(operands: Sequence[Array]) -> Masked | None:
    """One of the operands, if all the ragged ones are selections by its mask and the others fit it."""
    first = next((x for x in operands if isinstance(x, Masked)), None)
    return first if first is not None and all(map(first._fits, operands)) else None


def nonzero(x: Array) -> tuple[Array, ...]:
    """For each axis, the positions of the nonzero elements of a ragged array, or of one that is traced."""
    x = positional(x != 0 if x.dtype.kind != "b" else x)
    if not isinstance(x, Lazy):
        grids = (layout.broadcast(layout.iota(x.shape, i), x.shape) for i in range(x.ndim))
        return tuple(Masked(Array(layout.reshape(grid, (x.size,))), snapshot(x._value), 0) for grid in grids)
    mask = x._formula()
    mask, bound = (
        mask.then(filling(list(map(formulas.looped, mask.axes)))),
        math.prod(filling(mask.axes).under),
    )
    if not bound:
        return tuple(Array(np.zeros(0, INT64)) for _ in mask.axes)

    def step(positions: Positions, state: Values) -> Values:
        # A position that is not selected is overwritten by the next one.
        pairs = zip(state[1:], positions, strict=True)
        tables = [indexing.scatter_p(table, k, state[0], add=False, unique=True) for table, k in pairs]
        return [state[0] + convert(mask.element(positions), INT64), *tables]

    blanks = [scratch(Spec((bound,), INT64), [axis.size for axis in mask.axes]) for _ in mask.axes]
    count, *tables = formulas.loop_over(mask.axes, step, [np.zeros((), INT64), *blanks])
    axis = sized(0, 1, smaller(larger(count, 0), bound), bound)
    return tuple(from_table(table, (axis,)) for table in tables)
