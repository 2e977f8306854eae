"""Products of vectors and matrices, and the powers, diagonals and exponential of a matrix."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arithmetic.matmul import matmul
from fandhe.numpy.arithmetic.precision import check_precision
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import diagonals
from fandhe.numpy.indexing.assignment import store
from fandhe.numpy.linalg.matrix_operands import check_matrices, matrices, result
from fandhe.numpy.linalg.systems import inverse
from fandhe.numpy.memory_order import with_axis_order
from fandhe.numpy.operands import as_array, normalize_axis, owned, promoted, working_dtype
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.linalg.expm import expm_p
from fandhe.primitives.linalg.matrices import identity

__all__ = ["cross", "diagonal", "expm", "matrix_power", "multi_dot", "outer", "trace"]


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """The diagonal of each matrix, or the one `offset` above it."""
    array = as_array("diagonal", x)
    check_matrices("diagonal", array)
    return diagonals.diagonal(array, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum along `diagonal`."""
    array = as_array("trace", x)
    check_matrices("trace", array)
    return diagonals.trace(array, offset, -2, -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of the products of each element of the vector `x1` with each of the vector `x2`."""
    a, b = as_array("outer", x1), as_array("outer", x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"outer: {describe(a)} and {describe(b)} must be vectors. xp.outer flattens them.")
    return a[:, None] * b


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross products of the 3-vectors along `axis`. The other axes broadcast.

    >>> cross([1, 0, 0], [0, 1, 0])
    Array([0, 0, 1], dtype=int64)
    """
    a, b = promoted("cross", x1, x2)
    axes = [normalize_axis("cross", axis, x.ndim) for x in (a, b)]
    if (a.shape[axes[0]], b.shape[axes[1]]) != (3, 3):
        raise ShapeError(f"cross: {describe(a)} and {describe(b)} must both have size 3 along axis {axis}.")
    u, v = (
        [Array(indexing.cut(convert(x, working_dtype(x.dtype)), along, i)) for i in range(3)]
        for x, along in zip((a, b), axes, strict=True)
    )
    rank = len(layout.broadcast_shapes("cross", u[0].shape, v[0].shape)) + 1
    parts = [(u[i] * v[j] - u[j] * v[i])._value for i, j in ((1, 2), (2, 0), (0, 1))]
    along = axis % rank
    result = Array(convert(concatenation.stack(parts, along), a.dtype))
    return with_axis_order(result, (*(i for i in range(rank) if i != along), along))


def matrix_power(a: ArrayLike, n: int) -> Array:
    """`a @ a @ ...`, with `n` factors. A negative `n` takes powers of the inverse.

    >>> matrix_power([[1, 1], [1, 0]], 10)[0]
    Array([89, 55], dtype=int64)
    """
    base = as_array("matrix_power", a)
    check_matrices("matrix_power", base, square=True)
    if not hasattr(n, "__index__"):
        raise DTypeError(f"matrix_power: the exponent must be an integer, not {n!r}.")
    n = operator.index(n)
    if n == 1 and isinstance(a, Array):
        return a  # NumPy makes no copy
    if n == 0:
        return Array(identity(base).copy())
    base = inverse("matrix_power", base) if n < 0 else base
    power = base
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return owned(power._value)


@names_its_errors
def multi_dot(arrays: Sequence[ArrayLike], *, out: Any = None, precision: Any = None) -> Array:
    """The product of two or more matrices, taken in the cheapest order. The first and last may be vectors.

    >>> multi_dot([[1, 1], [[1, 2], [3, 4]], [1, 0]])
    Array(4, dtype=int64)
    """
    check_precision("multi_dot", precision)
    factors = [as_array("multi_dot", x) for x in arrays]
    if len(factors) < 2:
        raise ArgumentError(f"multi_dot: there must be at least two arrays, not {len(factors)}.")
    for i, factor in enumerate(factors):
        if factor.ndim != 2 and (factor.ndim != 1 or 0 < i < len(factors) - 1):
            raise ShapeError(f"multi_dot: array {i} is {describe(factor)}, and must be a matrix.")
    first, last = factors[0], factors[-1]
    sizes = [first.shape[0] if first.ndim == 2 else 1, *(factor.shape[0] for factor in factors[1:])]
    sizes.append(last.shape[1] if last.ndim == 2 else 1)

    @functools.cache
    def plan(start: int, stop: int) -> tuple[int, int]:
        """The least cost of `factors[start:stop]`, and where to split it."""
        costs = (
            (plan(start, i)[0] + plan(i, stop)[0] + sizes[start] * sizes[i] * sizes[stop], i)
            for i in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def run(start: int, stop: int) -> Array:
        split = plan(start, stop)[1]
        return factors[start] if split == start else matmul(run(start, split), run(split, stop))

    product: Array = run(0, len(factors))
    return product if out is None else store("multi_dot", out, product)


def expm(A: ArrayLike, /) -> Array:
    """The matrix exponential.

    >>> expm([[0.0, 2.0], [0.0, 0.0]])
    Array([[1., 2.],
           [0., 1.]], dtype=float64)
    """
    value, dtype = matrices("expm", A, square=True)
    return result(expm_p(value), dtype)
