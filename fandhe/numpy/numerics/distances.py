"""Distances between points."""

from __future__ import annotations

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.linalg import norms
from fandhe.numpy.operands import inexact_dtype, promoted, working_dtype
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert

__all__ = ["cdist"]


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
