"""Arrays of sets of input positions. Each element is an int32 that names a set in the open `SetStore`.

The operations are primitives, so a loop of them is compiled like any other.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.backends.cpu.native_calls import native_kernel
from fandhe.core.lowering import Lowering, NativeCall
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.casts import convert

ID = np.dtype(np.int32)
_KINDS = ("unite", "reduce", "accumulate", "scatter", "interact", "open", "close")  # as in native/cpu/abi.h


class SetOperation(Primitive):
    differentiable = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.kernel = native_kernel(self)

    def infer(self, a: Spec, b: Spec, *, kind: str, shape: Shape, width: int) -> Spec:
        return Spec(shape, ID)

    def lower(self, a: Spec, b: Spec, *, kind: str, shape: Shape, width: int) -> Lowering:
        numbers = {"kind": _KINDS.index(kind), "count": math.prod(shape), "width": width}
        return NativeCall("index_sets", "fd_set_operation", ("a", "b", "result"), numbers)


class SetEffect(SetOperation):
    effectful = True


_operation_p, _effect_p = SetOperation("index_sets"), SetEffect("index_sets_effect")


def empty(shape: Shape) -> Value:
    return layout.full(shape, 0, ID)


def _pairwise(primitive: Primitive, kind: str, a: Value, b: Value) -> Value:
    shape = np.broadcast_shapes(a.shape, b.shape)
    return primitive(layout.broadcast(a, shape), layout.broadcast(b, shape), kind=kind, shape=shape, width=1)


def unite(a: Value, b: Value) -> Value:
    return a if a is b else _pairwise(_operation_p, "unite", a, b)


def reduce(x: Value, axes: Shape) -> Value:
    """The union along `axes`, which are kept with length 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if shape == x.shape:
        return x
    rows = layout.transpose(x, (*(axis for axis in range(x.ndim) if axis not in axes), *axes))
    return _operation_p(
        rows, empty(()), kind="reduce", shape=shape, width=math.prod(x.shape[i] for i in axes)
    )


def accumulate(x: Value, axis: int) -> Value:
    """The running union along an axis."""
    rows = layout.move_axis(x, axis, x.ndim - 1)
    out = _operation_p(rows, empty(()), kind="accumulate", shape=rows.shape, width=x.shape[axis])
    return layout.move_axis(out, x.ndim - 1, axis)


def scatter(x: Value, targets: Value, shape: Shape) -> Value:
    """For each flat position in `shape`, the union of the elements of `x` that have it as their target."""
    return _operation_p(x, convert(targets, ID), kind="scatter", shape=shape, width=x.size)


def interact(a: Value, b: Value) -> None:
    """Notes that a second derivative may couple each member of `a` with each member of `b`."""
    _pairwise(_effect_p, "interact", a, b)


def opened(x: Value, step: Any) -> Value:
    """New sets that hold those of `x`, and can be used before `close` adds more.

    `step` is the index of the loop around, or None. It keeps the steps from sharing one result.
    """
    return _effect_p(x, empty(()) if step is None else step, kind="open", shape=x.shape, width=1)


def close(sets: Value, more: Value) -> None:
    _pairwise(_effect_p, "close", sets, more)
