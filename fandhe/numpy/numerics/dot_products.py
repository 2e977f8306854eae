"""NumPy's products beyond the standard, and the distances between points."""

from __future__ import annotations

import operator
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arithmetic import matmul
from fandhe.numpy.arithmetic.precision import with_precision
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.linalg import matrix_functions, norms
from fandhe.numpy.operands import as_array, inexact_dtype, promoted, working_dtype
from fandhe.numpy.ragged import reductions as ragged
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.numpy.rearranging import joining
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert

__all__ = ["cdist", "cross", "dot", "inner", "kron", "matvec", "outer", "vdot", "vecmat"]


def _contract(operation: str, a: ArrayLike, b: ArrayLike, axis: int) -> Array:
    """The sum of products over the last axis of `a` and `axis` of `b`."""
    left, right = as_array(operation, a), as_array(operation, b)
    if not left.ndim or not right.ndim:
        return left * right
    if any_ragged(left, right) and right.ndim <= 2:
        return ragged.matmul(operation, left, right.T if axis == -1 else right)
    axis = max(axis, -right.ndim)
    if left.shape[-1] != right.shape[axis]:
        raise ShapeError(
            f"{operation}: axis -1 of {describe(left)} and axis {axis} of {describe(right)} differ in size."
        )
    if right.ndim == -axis:
        return matmul.matmul(left, right)
    return matmul.tensordot(left, right, (-1, axis))


def dot(a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """Sums of products over the last axis of `a` and the last but one of `b`, or its only one.

    >>> dot([[1, 2], [3, 4]], [1, 1])
    Array([3, 7], dtype=int64)
    """
    if precision is not None or preferred_element_type is not None:
        return with_precision("dot", dot, (a, b), precision, preferred_element_type)
    return _contract("dot", a, b, -2)


def inner(
    a: ArrayLike, b: ArrayLike, /, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """Sums of products over the last axes, with no conjugation.

    >>> inner([[1, 2], [3, 4]], [[1, 0]])
    Array([[1],
           [3]], dtype=int64)
    """
    if precision is not None or preferred_element_type is not None:
        return with_precision("inner", inner, (a, b), precision, preferred_element_type)
    return _contract("inner", a, b, -1)


def vdot(
    a: ArrayLike, b: ArrayLike, /, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The sum of `conj(a) * b`, with both flattened.

    >>> vdot([1j, 1], [1j, 1])
    Array(2.+0.j, dtype=complex128)
    """
    if precision is not None or preferred_element_type is not None:
        return with_precision("vdot", vdot, (a, b), precision, preferred_element_type)
    left, right = as_array("vdot", a), as_array("vdot", b)
    if not any_ragged(left, right) and left.size != right.size:
        raise ShapeError(f"vdot: {describe(left)} and {describe(right)} must have as many elements.")
    return matmul.vecdot(manipulation.ravel(left), manipulation.ravel(right))


@names_its_errors
def outer(a: ArrayLike, b: ArrayLike) -> Array:
    """The matrix of the products of each element of `a` with each of `b`.

    >>> outer([1, 2], [1, 10])
    Array([[ 1, 10],
           [ 2, 20]], dtype=int64)
    """
    return manipulation.reshape(a, (-1, 1)) * manipulation.ravel(b)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: blocks that are `b` times each element of `a`.

    >>> kron([1, 10], [1, 2])
    Array([ 1,  2, 10, 20], dtype=int64)
    """
    left, right = as_array("kron", a), as_array("kron", b)
    rank = max(left.ndim, right.ndim)
    blocks, within = ((1,) * (rank - x.ndim) + x.shape for x in (left, right))
    spaced = manipulation.reshape(left, [n for size in blocks for n in (size, 1)])
    product = spaced * manipulation.reshape(right, [n for size in within for n in (1, size)])
    return Array(layout.reshape(product._value, tuple(map(operator.mul, blocks, within))))


@names_its_errors
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """Cross products of 3-vectors along `axisa` and `axisb`, laid along `axisc`. `axis` sets all three.

    A 2-vector has a third component of 0. Two of them give only the third component of their product.

    >>> cross([1, 0, 0], [0, 1, 0])
    Array([0, 0, 1], dtype=int64)
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    pair = [manipulation.moveaxis(a, axisa, -1), manipulation.moveaxis(b, axisb, -1)]
    planar = [x.shape[-1] == 2 for x in pair]
    if all(planar):
        return pair[0][..., 0] * pair[1][..., 1] - pair[0][..., 1] * pair[1][..., 0]
    pair = [joining.concat([x, creation.zeros_like(x[..., :1])], -1) if x.shape[-1] == 2 else x for x in pair]
    return manipulation.moveaxis(matrix_functions.cross(*pair), -1, axisc)


def _check_ranks(operation: str, matrix: Array, vector: Array) -> None:
    if matrix.ndim < 2 or not vector.ndim:
        raise ShapeError(
            f"{operation}: needs a matrix and a vector, not {describe(matrix)} and {describe(vector)}."
        )


@names_its_errors
def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The product of each matrix in `x1` and each vector in `x2`. Leading axes broadcast.

    >>> matvec([[1, 2], [3, 4]], [1, 1])
    Array([3, 7], dtype=int64)
    """
    matrix, vector = as_array("matvec", x1), as_array("matvec", x2)
    _check_ranks("matvec", matrix, vector)
    return matmul.matmul(matrix, vector[..., None])[..., 0]


@names_its_errors
def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The product of the conjugate of each vector in `x1` and each matrix in `x2`. Leading axes broadcast."""
    vector, matrix = as_array("vecmat", x1), as_array("vecmat", x2)
    _check_ranks("vecmat", matrix, vector)
    return matmul.matmul(vector.conj()[..., None, :], matrix)[..., 0, :]


def cdist(x1: ArrayLike, x2: ArrayLike, p: float = 2.0) -> Array:
    """The `p`-norm of the difference of each row of `x1` and each row of `x2`. Leading axes broadcast.

    It is accurate for nearby points, and its gradient at a distance of 0 is 0.

    >>> cdist([[0.0, 0.0]], [[3.0, 4.0], [0.0, 1.0]])
    Array([[5., 1.]], dtype=float64)
    """
    a, b = promoted("cdist", x1, x2)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"cdist: {describe(a)} and {describe(b)} must be matrices with rows of one length.")
    if not p >= 0:
        raise ArgumentError(f"cdist: p must be 0 or more, not {p}.")
    layout.broadcast_shapes("cdist", a.shape[:-2], b.shape[:-2])
    dtype = inexact_dtype(a.dtype)
    left, right = (Array(convert(x, working_dtype(dtype))) for x in (a, b))
    out = norms.vector_norm(left[..., None, :] - right[..., None, :, :], axis=-1, ord=p)
    return Array(convert(out._value, dtypes.real_dtype(dtype)))
