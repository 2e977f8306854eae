"""Values that are square roots of smooth functions, and the operations under which they stay so.

`abs(x)`, `hypot(x, y)`, a norm and `sqrt(x)` have no slope where they are 0, but their squares do. The chain
rule cannot recover it, so a derivative trace notes the radicand of each such value. `trace.py` uses it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fandhe.core import dtypes
from fandhe.core.ownership import snapshot
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import TapeTracer
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters.flags import Values
from fandhe.primitives import arithmetic, concatenation, indexing, layout
from fandhe.primitives.arithmetic import divide, square, stop_gradient, subtract, surrogate
from fandhe.primitives.casts import conj, conj_p, convert, convert_p
from fandhe.primitives.elementwise import Elementwise, add, chain, constant, multiply, negative, scale, where
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.reduction import max_p, min_p, total
from fandhe.primitives.transcendental import hypot, power
from fandhe.primitives.windows import gather_window_p, scatter_window_p

# A root holds on to the values that it came from, so a long chain of operations is not followed.
MAX_DEPTH = 32
# Arrays with no more elements than this are followed through any indexing.
_SMALL = 64

# Each source of roots, with its radicand as a function of its operands. For `power`, the exponent is 0.5.
RADICANDS: dict[Primitive, Callable[..., Value]] = {
    arithmetic.absolute: lambda x: (
        convert(x * conj(x), dtypes.real_dtype(x.dtype)) if x.dtype.kind == "c" else square(x)
    ),
    hypot: lambda x, y: add(square(x), square(y)),
    norm_p: lambda x, axes: total(square(x), axes),
    arithmetic.copysign: lambda x, y: square(x),
    arithmetic.sqrt: lambda x: x,
    power: lambda x, y: x,
    arithmetic.with_square: lambda x, y: y,
}
for _source in RADICANDS:
    _source.makes_roots = True

# Primitives that return their operand. Modules above this one add their own.
IDENTITIES: set[Primitive] = set()
# Those that take each element of their result from one of several operands.
JOINS = {where, concatenation.concat_p, indexing.update_p, indexing.scatter_p, scatter_window_p}
_BOUNDS = {arithmetic.maximum, arithmetic.minimum, arithmetic.clip}
_SCALINGS = {multiply, chain, divide, negative}
# The primitives whose result may be a root if an operand is, besides those that move elements.
CARRIERS = {*JOINS, *_BOUNDS, *_SCALINGS, convert_p, conj_p, surrogate}


def touches_little(primitive: Primitive, args: Sequence[Any], out: Any) -> bool:
    """Whether it reads or writes a small part of a large array at an index, as a step of a loop may.

    Keeping the squares of the whole array beside it would cost each step far more than its own work.
    """
    if primitive not in (indexing.gather_p, gather_window_p, indexing.scatter_p, scatter_window_p):
        return False
    return bool(args[0].size > max(_SMALL, 4 * (args[1] if primitive.updates else out).size))


class Parts(NamedTuple):
    """A value as `factor * sqrt(radicand)`, up to the sign of the root. None is a factor of 1."""

    radicand: Value
    factor: Value | None = None


class Root:
    """What is known of one traced value. Its parts are computed only if it comes to be squared.

    Two values with equal `number` and `shape` have the same radicand. `real` says that its root is real.
    `rule` gives the parts from `inputs`, and gets the parts of those that are roots.
    """

    __slots__ = ("_inputs", "_parts", "_rule", "depth", "kinks", "number", "real", "shape")

    def __init__(
        self, number: int, shape: Shape, real: bool, rule: Callable[..., Parts], *inputs: Any
    ) -> None:
        self.number, self.shape, self.real = number, shape, real
        self._rule, self._inputs = rule, inputs
        self._parts: Parts | None = None
        self.depth = 0
        # The checks of `debug_nans` that wait to see whether this value is squared.
        self.kinks: set[Any] = set()

    def parts(self) -> Parts:
        # Not recursive, since an array filled in a loop is a root with a long line of ancestors.
        stack = [self]
        while stack:
            top = stack[-1]
            if waiting := [x for x in top._inputs if type(x) is Root and x._parts is None]:
                stack += waiting
            elif stack.pop()._parts is None:
                top._parts = top._rule(*(x._parts if type(x) is Root else x for x in top._inputs))
                top._inputs = ()
        assert self._parts is not None
        return self._parts

    def flat_number(self, shape: Shape) -> int:
        """The number of the radicand once it is broadcast to `shape` and flattened."""
        return self.number if shape == self.shape else hash((self.number, self.shape, shape))

    def is_like(self, other: Root) -> bool:
        return self.number == other.number and self.shape == other.shape

    def derive(self, rule: Callable[..., Parts], *inputs: Any) -> Root:
        """A root with the same radicand."""
        return Root(self.number, self.shape, self.real, rule, self, *inputs)


Roots = Sequence[Root | None]


def squared(x: Parts | Value) -> Value:
    if type(x) is not Parts:
        return square(x)
    return x.radicand if x.factor is None else chain(square(x.factor), x.radicand)


def everywhere(x: Value, number: float) -> bool:
    """Whether `x` is a constant, and all its elements are `number`."""
    return not isinstance(x, Tracer) and bool(np.all(x == number))


def source_root(primitive: Primitive, args: Values, params: Params, out: Value, number: int) -> Root:
    """The root that one of `RADICANDS` makes."""
    operands = [x if isinstance(x, Tracer) else snapshot(x) for x in args]
    real = out.dtype.kind != "c"
    return Root(number, out.shape, real, lambda: Parts(RADICANDS[primitive](*operands, **params)))


def carried_root(
    primitive: Primitive,
    args: Values,
    params: Params,
    roots: Roots,
    out: Value,
    number: Callable[[Value], int],
) -> Root | None:
    """The root of a result, if it has one, from the `roots` of the operands. `number` numbers a value."""
    if primitive in JOINS:
        if touches_little(primitive, args, out) and any(isinstance(x, TapeTracer) for x in args[2:]):
            return None
        if params.get("add") and not (primitive is indexing.update_p and everywhere(args[0], 0)):
            return None
        return _joined(primitive, args, params, roots, out, number(out))
    if isinstance(primitive, Elementwise) and primitive in _BOUNDS:
        return _bounded(primitive, args, roots, out, number(out))
    if primitive is surrogate:
        return roots[1] and roots[1].derive(lambda parts: parts)
    if primitive in (add, subtract) and roots[0] and roots[1] and roots[0].is_like(roots[1]):
        return roots[0].derive(_combined, roots[1], primitive)
    if primitive in (multiply, chain, add):
        i = int(roots[1] is not None)
        root, other = roots[i], args[1 - i]
    else:
        root, other = roots[0], args[-1]
    if root is None:
        return None
    if primitive in IDENTITIES or (primitive in (add, subtract) and everywhere(other, 0)):
        return root.derive(lambda parts: parts)
    if primitive in (multiply, chain, divide):
        return root.derive(_over if primitive is divide else _times, snapshot(other))
    if primitive is negative:
        return root.derive(_times, constant(-1, out))
    shape, new_shape = args[0].shape, out.shape
    if primitive in (convert_p, conj_p) and (root.real or (primitive is convert_p and out.dtype.kind == "c")):
        return root.derive(lambda parts: _each(parts, lambda x: primitive(x, **params)))
    if is_reshape(primitive, args[0], params, out):

        def reshaped(parts: Parts) -> Parts:
            return _each(parts, lambda x: layout.reshape(layout.broadcast(x, shape), new_shape))

        return Root(root.flat_number(shape), new_shape, root.real, reshaped, root)
    if primitive.moves:

        def moved(parts: Parts, *indices: Value) -> Parts:
            return _each(parts, lambda x: primitive(layout.broadcast(x, shape), *indices, **params))

        key = hash((root.flat_number(shape), shape, primitive, *params.values(), *map(number, args[1:])))
        return Root(key, new_shape, root.real, moved, root, *map(snapshot, args[1:]))
    return None


def is_reshape(primitive: Primitive, x: Value, params: Params, out: Value) -> bool:
    if primitive is layout.transpose_p:
        order = [axis for axis in params["axes"] if x.shape[axis] != 1]
        return order == sorted(order)
    return primitive in (layout.reshape_p, layout.sum_p, max_p, min_p) and (x.size, x.dtype) == (
        out.size,
        out.dtype,
    )


def _each(parts: Parts, change: Callable[[Value], Value]) -> Parts:
    return Parts(change(parts.radicand), None if parts.factor is None else change(parts.factor))


def _times(parts: Parts, other: Value) -> Parts:
    return Parts(parts.radicand, other if parts.factor is None else multiply(parts.factor, other))


def _over(parts: Parts, other: Value) -> Parts:
    return Parts(parts.radicand, divide(constant(1, other) if parts.factor is None else parts.factor, other))


def _combined(parts: Parts, other: Parts, primitive: Primitive) -> Parts:
    factors = (constant(1, x.radicand) if x.factor is None else x.factor for x in (parts, other))
    return Parts(parts.radicand, primitive(*factors))


def _joined(
    primitive: Primitive, args: Values, params: Params, roots: Roots, out: Value, number: int
) -> Root:
    """The square of a selection of elements is the same selection of their squares."""
    shapes = [x.shape if dtypes.is_inexact(x.dtype) else None for x in args]

    def rule(*inputs: Any) -> Parts:
        pairs = zip(inputs, shapes, strict=True)
        squares = (x if shape is None else layout.broadcast(squared(x), shape) for x, shape in pairs)
        return Parts(primitive(*squares, **params))

    inputs = [root or snapshot(x) for root, x in zip(roots, args, strict=True)]
    return Root(number, out.shape, out.dtype.kind != "c", rule, *inputs)


def _bounded(
    primitive: Elementwise, args: Sequence[Value], roots: Sequence[Root | None], out: Value, number: int
) -> Root:
    """A maximum selects too: each slope is 1 where its operand is taken, and 0 or a share elsewhere."""
    values = [snapshot(stop_gradient(x)) for x in (out, *args)]

    def rule(*inputs: Any) -> Parts:
        terms = (scale(squared(x), primitive.slope(i, values)) for i, x in enumerate(inputs))
        return Parts(functools.reduce(add, terms))

    return Root(
        number, out.shape, True, rule, *(root or snapshot(x) for root, x in zip(roots, args, strict=True))
    )
