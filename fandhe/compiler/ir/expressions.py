"""Scalar expressions: what a loop computes for one element.

Expressions are interned (hash-consed), so a common subexpression is one object, and is computed once.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from fandhe.compiler.ir.buffers import Buffer
from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.primitive import QUIET
from fandhe.primitives.arithmetic import subtract
from fandhe.primitives.elementwise import Elementwise, add, chain, multiply, negative, where

# What `data` holds for each:
#   literal  the bytes of a number      apply   an Elementwise primitive      axis    a loop's position
#   load     a Buffer                   affine  (coefficients, constant)      divide  a positive divisor
#   convert  nothing                    clamp   the largest value allowed; the smallest is 0
# `real` and `imag` take a complex number apart, and `complex` makes one. They hold nothing.
# A `variable` is a scalar that a statement of a region defines. It holds a number of its own.
Op = Literal[
    "literal", "load", "convert", "apply", "affine", "clamp", "axis", "divide", "real", "imag", "complex",
    "variable",
]  # fmt: skip

INT64_RANGE = -(2**63), 2**63 - 1
# The `latest` of what depends on memory or on a loop of a nest, and so cannot be moved.
PINNED = 1 << 62


class Expr:
    """`bounds` is inclusive, and known for indices. Bit `i` of `axes` says that it varies with loop `i`.

    `latest` is the `serial` of the newest variable in it. It is `PINNED` if it has a load or an axis.
    """

    __slots__ = ("args", "axes", "bounds", "data", "dtype", "latest", "op", "serial")
    op: Op
    dtype: DType
    args: tuple[Expr, ...]
    data: Any
    bounds: tuple[int, int] | None
    axes: int
    latest: int
    serial: int

    @property
    def number(self) -> Any:
        """The value of a literal."""
        return np.frombuffer(self.data, self.dtype)[0]

    @property
    def cost(self) -> int:
        return int(self.data.cost) if self.op == "apply" else int(self.op in ("load", "convert", "divide"))


class _Interned(threading.local):
    def __init__(self) -> None:
        self.table: dict[tuple[Any, ...], Expr] = {}


_interned = _Interned()


def forget_expressions() -> None:
    """Ends a compilation. The next numbers its expressions afresh, so its source is reproducible."""
    _interned.table = {}


def make(
    op: Op, dtype: DType, args: tuple[Expr, ...], data: Any = None, bounds: tuple[int, int] | None = None
) -> Expr:
    table, key = _interned.table, (op, dtype, args, data, bounds)
    expr = table.get(key)
    if expr is None:
        expr = table[key] = Expr()
        expr.op, expr.dtype, expr.args, expr.data, expr.bounds = key
        expr.serial = len(table)
        expr.axes = 1 << data if op == "axis" else 0
        expr.latest = expr.serial if op == "variable" else PINNED if op in ("load", "axis") else 0
        for arg in args:
            expr.axes |= arg.axes
            if arg.latest > expr.latest:
                expr.latest = arg.latest
    return expr


def variable(dtype: DType, bounds: tuple[int, int] = INT64_RANGE) -> Expr:
    """A new variable. Only an int64 has bounds."""
    return make("variable", dtype, (), len(_interned.table), bounds if dtype == dtypes.INT64 else None)


def may_wrap(x: Expr) -> bool:
    """Whether the bounds of an affine sum go past int64, so that it may differ from the exact sum."""
    return x.bounds is not None and (x.bounds[0] < INT64_RANGE[0] or x.bounds[1] > INT64_RANGE[1])


def literal(number: Any, dtype: DType) -> Expr:
    if dtype == dtypes.INT64:
        return make("affine", dtype, (), ((), int(number)), (int(number), int(number)))
    return make("literal", dtype, (), np.asarray(number, dtype).tobytes())


def load(buffer: Buffer, index: Expr) -> Expr:
    return make("load", buffer.dtype, (index,), buffer)


def convert(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else make("convert", dtype, (x,))


def real(z: Expr) -> Expr:
    return make("real", dtypes.real_dtype(z.dtype), (z,))


def imag(z: Expr) -> Expr:
    return make("imag", dtypes.real_dtype(z.dtype), (z,))


def from_parts(x: Expr, y: Expr) -> Expr:
    return make("complex", dtypes.complex_dtype(x.dtype), (x, y))


def symbolic_zero(dtype: DType) -> Expr:
    """A zero from the chain rule. Unlike a literal, its sign does not count, so adding it does nothing."""
    return make("literal", dtype, (), bytes(dtype.itemsize), (0, 0))


def _selects_constants(x: Expr) -> bool:
    """Whether it is a finite constant or else zero, as an element of a Jacobian's basis is."""
    if x.op != "apply" or x.data is not where or any(arg.op != "literal" for arg in x.args[1:]):
        return False
    return bool(np.isfinite(x.args[1].number) and x.args[2].number == 0)


def _fold(primitive: Elementwise, x: Expr, y: Expr) -> Expr | None:
    """Constant folding for sums and products, which removes the work on a sparse constant's zeros."""
    if x.op == y.op == "literal" and primitive in (add, subtract, multiply, negative):
        number = QUIET.copy().run(primitive.reference, *(x.number, y.number)[: len(primitive.partials)])
        return symbolic_zero(x.dtype) if (x.bounds or y.bounds) and number == 0 else literal(number, x.dtype)
    for first, second in ((x, y), (y, x)):
        if primitive is chain and _selects_constants(first):
            test, *factors = first.args
            return apply(where, test, *(apply(chain, factor, second) for factor in factors))
        if first.op != "literal":
            continue
        if primitive is chain and np.isfinite(first.number):
            if first.number == 0:
                return symbolic_zero(x.dtype)
            return second if first.number == 1 else apply(multiply, x, y)
        if first.bounds and (primitive is add or (primitive is subtract and first is y)):
            return second
        if first.bounds and primitive is subtract:
            return apply(negative, y)
    return None


def apply(primitive: Elementwise, *args: Expr) -> Expr:
    if len(args) <= 2 and args[0].dtype.kind == "f" and (folded := _fold(primitive, args[0], args[-1])):
        return folded
    return make("apply", dtypes.BOOL if primitive.predicate else args[-1].dtype, args, primitive)


def code_size(cost: int) -> int:
    """How much code an operation of this cost makes. An elementary function is inlined, and is long."""
    return min(cost, 1) if cost < 16 else 60


def walk(roots: Iterable[Expr], seen: set[Expr] | None = None) -> list[Expr]:
    """The expressions under `roots` that are not in `seen`, each after its operands. It adds to `seen`."""
    seen = set() if seen is None else seen
    order: list[Expr] = []
    # The expressions on the way down, each with those of its siblings that are still to be visited.
    path: list[tuple[Expr, Iterator[Expr]]] = []
    remaining = iter(list(roots))
    while True:
        for expr in remaining:
            if expr not in seen:
                seen.add(expr)
                if expr.args:
                    path.append((expr, remaining))
                    remaining = iter(expr.args)
                    break
                order.append(expr)
        else:
            if not path:
                return order
            expr, remaining = path.pop()
            order.append(expr)
