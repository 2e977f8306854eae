"""Slice and update for static windows, gather and scatter for index arrays, and bounds checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import (
    NO_ARITHMETIC,
    Builder,
    Composition,
    Expression,
    Index,
    IndexMap,
    Lowering,
    PythonCall,
    RangeCheck,
    Scalar,
    Write,
    Writes,
    at_edges,
    has_arithmetic,
)
from fandhe.core.ownership import is_borrowed, writeable
from fandhe.core.primitive import Flags, Linear, Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import arithmetic, elementwise, layout
from fandhe.primitives.casts import in_float32
from fandhe.primitives.elementwise import Elementwise, constant, convert, scale, where

# For each axis, the positions taken, all in range. An integer also drops the axis.
Window: TypeAlias = tuple[int | range, ...]

# The most steps of a running sum, or writes of a scatter, that one GPU thread takes in order.
SERIAL_STEPS = 128
# Repeats among writes are found through a table of all places, unless there are this few, or fewer pairs.
_FEW_WRITES = 32

EMPTY_SOURCE = PythonCall("an empty array has no element to read, even in place of one out of range")


class Patch:
    """A cotangent given as an edit, which the backward pass can then make in place.

    `edit` applies to `base`, or if there is none, to the sum of the operand's other cotangents. That keeps
    a loop over the elements of an array linear in its length.
    """

    __slots__ = ("base", "edit", "spec")

    def __init__(self, spec: Spec, edit: Callable[[Value], Value], base: Value | None = None) -> None:
        self.spec, self.edit, self.base = spec, edit, base


def window_shape(window: Window) -> Shape:
    return tuple([len(entry) for entry in window if type(entry) is range])


def _numpy_index(window: Window) -> tuple[Any, ...]:
    return tuple([_as_slice(entry) if type(entry) is range else entry for entry in window])


def _as_slice(positions: range) -> slice:
    if not positions:
        return slice(0, 0)
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def window_index(b: Builder, index: Index, window: Window) -> Index:
    """The element of a whole array that is element `index` of its `window`."""
    rest = iter(index)
    return tuple(
        b.affine([], entry) if isinstance(entry, int) else b.affine([(next(rest), entry.step)], entry.start)
        for entry in window
    )


class Slice(Linear):
    moves = True

    def evaluate(self, x: Value, *, window: Window) -> Value:
        part = x[_numpy_index(window)]
        # A view of a small part would pin the whole buffer, and stop it from being updated in place.
        return part.copy() if part.shape and 4 * part.size <= x.size and not is_borrowed(x) else part

    def infer(self, x: Spec, *, window: Window) -> Spec:
        return Spec(window_shape(window), x.dtype)

    def adjoint(self, cotangent: Value, x: Spec, *, window: Window) -> Patch:
        return Patch(x, lambda total: update_p(total, cotangent, window=window, add=True))

    def batch(self, batched: Flags, x: Value, *, window: Window) -> Value:
        return self(x, window=(range(x.shape[0]), *window))

    def lower(self, x: Spec, *, window: Window) -> Lowering:
        return IndexMap(lambda b, index: window_index(b, index, window), slices=True)


class _Write(Primitive):
    """Sets a part of `x` to `part`, or with `add` adds to it. It is linear in the two together."""

    updates = True

    def infer(self, x: Spec, *rest: Spec, **params: Any) -> Spec:
        return Spec(x.shape, x.dtype)

    def jvp(
        self, tangents: Sequence[Any], out: Value, x: Value, part: Value, *indices: Value, **params: Any
    ) -> Value:
        return self(layout.or_zeros(tangents[0], x), layout.or_zeros(tangents[1], part), *indices, **params)

    def saves(self, needs: Flags) -> Flags:
        return (False, False, False, *(True,) * (len(needs) - 2))

    def vjp(
        self, cotangent: Value, needs: Flags, out: Spec, x: Spec, part: Spec, *indices: Value, **params: Any
    ) -> list[Any]:
        def erase(whole: Value) -> Value:
            return self(whole, layout.zeros(part), *indices, **params)

        return [
            cotangent if params["add"] else Patch(x, erase, cotangent),
            self.survivors(cotangent, *indices, **params) if needs[1] else None,
            *(None for _ in indices),
        ]

    def survivors(self, *args: Any, **params: Any) -> Value:
        """`(result, *indices)` to the elements that came from `part`, laid out as it is."""
        raise NotImplementedError


class Update(_Write):
    def evaluate(self, x: Value, part: Value, *, window: Window, add: bool) -> Value:
        out = writeable(x)
        if add:
            out[_numpy_index(window)] += part
        else:
            out[_numpy_index(window)] = part
        return out

    def survivors(self, whole: Value, *, window: Window, add: bool) -> Value:
        return slice_p(whole, window=window)

    def batch(self, batched: Flags, x: Value, part: Value, *, window: Window, add: bool) -> Value:
        x, part = layout.batch_all(batched, (x, part))
        return self(x, part, window=(range(x.shape[0]), *window), add=add)

    def lower(self, x: Spec, part: Spec, *, window: Window, add: bool) -> Lowering:
        if add and dtypes.is_half(x.dtype):
            return Composition(_add_by_setting)
        if add and not has_arithmetic(x):
            return NO_ARITHMETIC

        def element(b: Builder, index: Index) -> Scalar:
            return _updated_element(b, index, x, part, window, add)

        def inline(unrolled: range) -> Expression | None:
            if not all(
                (isinstance(entry, int) or entry.step == 1) if axis in unrolled else entry == range(size)
                for axis, (entry, size) in enumerate(zip(window, x.shape, strict=True))
            ):
                return None
            return Expression(element, broadcasts=False)

        write = Write(
            part.shape,
            lambda b, index: window_index(b, index, window),
            lambda b, index: b.element(part, index),
            elementwise.add if add else None,
        )
        edges = all(
            span.step == 1 and at_edges((span.start, span.stop), size)
            for span, size in zip(spans(window), x.shape, strict=True)
        )
        return Writes([write], patches=True, inline=inline, stencil=Expression(element, 3) if edges else None)


def spans(window: Window) -> list[range]:
    return [range(entry, entry + 1) if isinstance(entry, int) else entry for entry in window]


def _add_by_setting(x: Value, part: Value, *, window: Window, add: bool) -> Value:
    return update_p(x, elementwise.add(slice_p(x, window=window), part), window=window, add=False)


def _updated_element(b: Builder, index: Index, x: Spec, part: Spec, window: Window, add: bool) -> Scalar:
    """An element of an update whose steps are 1: a test on each axis chooses between `x` and `part`."""
    ranges = spans(window)

    def old() -> Scalar:
        return b.element(x, index)

    def new(axis: int = 0) -> Scalar:
        if axis == x.ndim:
            inside = tuple(
                i if len(span) == size else b.clamp(b.affine([(i, 1)], -span.start), len(span))
                for i, span, size, entry in zip(index, ranges, x.shape, window, strict=True)
                if type(entry) is range
            )
            return (
                b.apply(elementwise.add, old(), b.element(part, inside)) if add else b.element(part, inside)
            )
        i, span = index[axis], ranges[axis]
        if len(span) == x.shape[axis]:
            return new(axis + 1)
        return b.if_below(i, span.start, old, lambda: b.if_below(i, span.stop, lambda: new(axis + 1), old))

    return new()


def _gathered_index(b: Builder, index: Index, x: Spec, indices: Sequence[Spec]) -> Index:
    """The element of `x` that a gather or a scatter reaches for its element `index`."""
    rank = indices[0].ndim
    # A check may be about to fail, or come later, so nothing read from memory is trusted.
    return (*map(b.clamp, (b.element(each, index[:rank]) for each in indices), x.shape), *index[rank:])


def scatter_loop(x: Spec, part: Spec, indices: Sequence[Spec], combine: Elementwise | None) -> Lowering:
    if combine and not has_arithmetic(x):
        return NO_ARITHMETIC
    write = Write(
        part.shape,
        lambda b, index: _gathered_index(b, index, x, indices),
        lambda b, index: b.element(part, index),
        combine,
        ordered=range(indices[0].ndim),
    )
    return Writes([write], patches=True)


def index_shape(indices: Sequence[Value]) -> Shape:
    return layout.broadcast_shapes("indexing", *(index.shape for index in indices))


def batch_indices(batched: Flags, indices: Sequence[Value], size: int, own_rows: bool) -> list[Value]:
    """Indices with a batch axis. With `own_rows`, each example indexes its own row of a batched array."""
    indices = [
        index if flag else layout.reshape(index, (1, *index.shape))
        for index, flag in zip(indices, batched, strict=True)
    ]
    return [layout.iota((size, *indices[0].shape[1:]), 0), *indices] if own_rows else indices


class Gather(Primitive):
    """`x[indices]`, one index for each leading axis: int64, of one rank, and from `check_index`."""

    moves = True

    def evaluate(self, x: Value, *indices: Value) -> Value:
        if len(indices) == 1:
            return x.take(indices[0], axis=0) if x.flags.c_contiguous else x[indices[0], ...].copy()
        return x[indices] if indices[0].shape else x[indices].copy()

    def infer(self, x: Spec, *indices: Spec) -> Spec:
        return Spec(index_shape(indices) + x.shape[len(indices) :], x.dtype)

    def jvp(self, tangents: Sequence[Any], out: Value, x: Value, *indices: Value) -> Value:
        return self(tangents[0], *indices)

    def saves(self, needs: Flags) -> Flags:
        return (False, False, *(True,) * (len(needs) - 1))

    def vjp(self, cotangent: Value, needs: Flags, out: Spec, x: Spec, *indices: Value) -> list[Any]:
        def add_to(total: Value) -> Value:
            return scatter_p(total, cotangent, *indices, add=True, unique=False)

        return [Patch(x, add_to), *(None for _ in indices)]

    def batch(self, batched: Flags, x: Value, *indices: Value) -> Value:
        size = layout.batch_size(batched, (x, *indices))
        return self(x, *batch_indices(batched[1:], indices, size, batched[0]))

    def lower(self, x: Spec, *indices: Spec) -> Lowering:
        if not x.size:
            return EMPTY_SOURCE
        return Expression(lambda b, index: b.element(x, _gathered_index(b, index, x, indices)), gathers=True)


def write_at(out: Value, part: Value, indices: tuple[Value, ...], add: bool) -> None:
    """The kernel of a scatter, on a NumPy array that may be overwritten."""
    if add:
        np.add.at(out, indices, part)
    else:
        # NumPy picks its order of iteration by the strides, and so which write comes last.
        places = tuple(np.array(index, order="C", copy=None) for index in indices)
        out[places] = np.array(part, order="C", copy=None)


def last_writes(part: Value, indices: Sequence[Value], places: Shape) -> Value:
    """`part`, with zero for each write that a later one overwrites. `places` bounds the indices."""
    shape = index_shape(indices)
    count = math.prod(shape)
    if count <= 1:
        return part
    if count <= _FEW_WRITES or count * count <= math.prod(places):
        lost = ~np.tri(count, dtype=bool)
        for index in indices:
            row = layout.reshape(layout.broadcast(index, shape), (count,))
            lost = lost & (row == layout.reshape(row, (count, 1)))
        won = ~layout.sum_p(lost, axes=(1,), dtype=dtypes.BOOL)
    else:
        order = np.arange(count, dtype=np.int64).reshape(shape)
        last = scatter_p(layout.full(places, 0, order.dtype), order, *indices, add=False, unique=False)
        won = gather_p(last, *indices) == order
    return where(layout.reshape(won, shape + (1,) * (part.ndim - len(shape))), part, constant(0, part))


class Scatter(_Write):
    """The counterpart of `Gather`. When setting, the last of several writes to one place wins.

    `unique` promises that there are no such repeats, which spares the derivative a search for them.
    """

    def evaluate(self, x: Value, part: Value, *indices: Value, add: bool, unique: bool) -> Value:
        out = writeable(x)
        write_at(out, part, indices, add)
        return out

    def survivors(self, whole: Value, *indices: Value, add: bool, unique: bool) -> Value:
        part = gather_p(whole, *indices)
        return part if add or unique else last_writes(part, indices, whole.shape[: len(indices)])

    def batch(self, batched: Flags, x: Value, part: Value, *indices: Value, **params: Any) -> Value:
        x, part, *_ = layout.batch_all(batched, (x, part, *indices))
        return self(x, part, *batch_indices(batched[2:], indices, x.shape[0], True), **params)

    def lower(self, x: Spec, part: Spec, *indices: Spec, add: bool, unique: bool) -> Lowering:
        if add and dtypes.is_half(x.dtype):
            return in_float32(self)
        loop = scatter_loop(x, part, indices, elementwise.add if add else None)
        if not add and SERIAL_STEPS < math.prod(part.shape[: indices[0].ndim]) < 2**31:
            loop.parallel = _scatter_by_gather
        return loop


def _scatter_by_gather(x: Value, part: Value, *indices: Value, add: bool, unique: bool) -> Value:
    """Of several writes to one place the last wins, so each place finds its last, and gathers that."""
    places, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    count, flat = part.size // math.prod(rest), indices[0]
    for index, size in zip(indices[1:], places[1:], strict=True):
        flat = flat * size + index
    last = scatter_extremum_p(
        layout.full((math.prod(places),), -1, np.dtype(np.int32)),
        np.arange(count, dtype=np.int32),
        layout.reshape(flat, (count,)),
        largest=True,
    )
    last = layout.reshape(convert(last, dtypes.INT64), places)
    written = gather_p(layout.reshape(part, (count, *rest)), where(last < 0, constant(0, last), last))
    return where(layout.reshape(last < 0, places + (1,) * len(rest)), x, written)


def _add_at(x: Value, part: Value, places: Value) -> Value:
    return scatter_p(x, part, places, add=True, unique=False)


def _tie_shares(out: Value, x: Value, part: Value, places: Value) -> tuple[Value, Value]:
    """The slopes in `x` and in `part`. Ties share equally."""
    old, new = (
        convert((each == best) | (each != each), x.dtype)
        for each, best in ((x, out), (part, gather_p(out, places)))
    )
    ties = _add_at(old, new, places)
    return old / ties, new / gather_p(ties, places)


def merge_examples(batched: Flags, *args: Value) -> tuple[Shape, list[Value]]:
    """The batched shape of a scatter of rows, and its operands with the rows of all examples together."""
    x, part, places = layout.batch_all(batched, args)
    places = places + layout.iota(places.shape, 0) * x.shape[1]
    return x.shape, [layout.reshape(y, (y.shape[0] * y.shape[1], *y.shape[2:])) for y in (x, part, places)]


class ScatterExtremum(Primitive):
    """`x`, with each row of `part` competing at its entry of `places`, which are in range."""

    def evaluate(self, x: Value, part: Value, places: Value, *, largest: bool) -> Value:
        out = np.array(x)
        (np.maximum if largest else np.minimum).at(out, places, part)
        return out

    def infer(self, x: Spec, *rest: Spec, largest: bool) -> Spec:
        return Spec(x.shape, x.dtype)

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value, largest: bool) -> Value:
        terms = map(scale, map(layout.or_zeros, tangents[:2], args), _tie_shares(out, *args))
        return _add_at(next(terms), next(terms), args[2])

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value, largest: bool) -> list[Any]:
        old, new = _tie_shares(out, *args)
        return [scale(cotangent, old), scale(gather_p(cotangent, args[2]), new), None]

    def batch(self, batched: Flags, *args: Value, largest: bool) -> Value:
        shape, flat = merge_examples(batched, *args)
        return layout.reshape(self(*flat, largest=largest), shape)

    def lower(self, x: Spec, part: Spec, places: Spec, *, largest: bool) -> Lowering:
        if dtypes.is_half(x.dtype):
            return in_float32(self)
        return scatter_loop(x, part, [places], arithmetic.maximum if largest else arithmetic.minimum)


class CheckRange(Primitive):
    """Passes integers on if all are in `[low, high)`, and otherwise raises `error`.

    `message` has a `{}` where the offending value goes.
    """

    differentiable = False
    effectful = True
    can_fail = True

    def evaluate(self, x: Value, *, low: int, high: int, error: type[Exception], message: str) -> Value:
        if x.size:
            for extreme in (x.min(), x.max()) if x.shape else (x,):
                if not low <= extreme < high:
                    raise error(message.replace("{}", str(extreme)))
        return x

    def infer(self, x: Spec, **params: Any) -> Spec:
        return Spec(x.shape, dtypes.INT64)

    def batch(self, batched: Flags, x: Value, **params: Any) -> Value:
        return self(x, **params)

    def lower(self, x: Spec, **params: Any) -> Lowering:
        return RangeCheck(lambda b, index: b.element(x, index))


slice_p = Slice("slice")
update_p = Update("update")
gather_p = Gather("gather")
scatter_p = Scatter("scatter")
scatter_extremum_p = ScatterExtremum("scatter_extremum")
check_range_p = CheckRange("check_range")


def _band(x: Value, axis: int, positions: int | range) -> Window:
    return tuple(positions if i == axis else range(size) for i, size in enumerate(x.shape))


def cut(x: Value, axis: int, positions: int | range) -> Value:
    """A slice along one axis."""
    if positions == range(x.shape[axis]):
        return x
    return slice_p(x, window=_band(x, axis, positions))


def paste(x: Value, axis: int, positions: range, part: Value, *, add: bool = False) -> Value:
    """`x` with `part` set, or added, where `cut` would read."""
    return update_p(x, part, window=_band(x, axis, positions), add=add) if positions else x


def check_index(index: Value, size: int, axis: int) -> Value:
    """A user's int64 index, checked against `size`, with negative positions counted from the end."""
    message = f"index {{}} is out of bounds for axis {axis} with size {size}"
    index = check_range_p(index, low=-size, high=size, error=IndexError, message=message)
    return where(index < 0, index + size, index)
