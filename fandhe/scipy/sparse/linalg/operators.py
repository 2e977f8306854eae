"""Linear operators, which are known only by their products, and the norms of sparse matrices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.operands import as_shape, check_supported, normalize_axes
from fandhe.scipy.sparse.storage import as_sparse, dense, issparse, made
from fandhe.transforms.implicit import linear_transpose
from fandhe.transforms.vmap import vmap

__all__ = ["LinearOperator", "aslinearoperator", "norm"]

Product = Callable[[Array], ArrayLike]


class LinearOperator:
    """A matrix given by `matvec`, a linear function of a vector, which may close over traced values.

    Without `rmatvec`, the adjoint comes from transposing `matvec`. A subclass defines `_matvec`, and calls
    `super().__init__(dtype=dtype, shape=shape)`.

    >>> LinearOperator((3, 3), xp.cumsum).T @ np.ones(3)
    Array([3., 2., 1.], dtype=float64)
    """

    ndim, __array_ufunc__ = 2, None

    def __init__(
        self,
        shape: Any,
        matvec: Product | None = None,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: Any = None,
        rmatmat: Product | None = None,
    ) -> None:
        self.shape = as_shape("LinearOperator", shape)
        for name, given in {
            "matvec": matvec,
            "rmatvec": rmatvec,
            "matmat": matmat,
            "rmatmat": rmatmat,
        }.items():
            if given is not None:
                setattr(self, f"_{name}", given)
        if len(self.shape) != 2 or not hasattr(self, "_matvec"):
            raise ArgumentError("LinearOperator: it needs a shape of two sizes, and a matvec.")
        self._dtype = dtype

    _matvec: Product

    @functools.cached_property
    def dtype(self) -> Any:
        return self.matvec(np.zeros(self.shape[1])).dtype if self._dtype is None else np.dtype(self._dtype)

    def _rmatvec(self, x: Array) -> ArrayLike:
        like = xp.zeros(self.shape[1], xp.result_type(self.dtype, x.dtype, np.float32))
        return xp.conj(linear_transpose(self.matvec, like)(xp.astype(xp.conj(x), like.dtype))[0])

    def _matmat(self, x: Array) -> ArrayLike:
        return vmap(self.matvec, 1, 1)(x)

    def _rmatmat(self, x: Array) -> ArrayLike:
        return vmap(self.rmatvec, 1, 1)(x)

    def _apply(self, name: str, given: ArrayLike) -> Array:
        x, (rows, cols) = dense(name, given), self.shape[:: -1 if name[0] == "r" else 1]
        is_vector = name.endswith("vec")
        if x.shape not in ((cols,), (cols, 1)) if is_vector else x.shape[:-1] != (cols,):
            raise ShapeError(f"{name}: {describe(x)} does not fit an operator of shape {self.shape}.")
        y = dense(name, getattr(self, f"_{name}")(xp.ravel(x) if is_vector else x))
        return xp.reshape(y, (rows, *x.shape[1:]))

    def matvec(self, x: ArrayLike) -> Array:
        return self._apply("matvec", x)

    def rmatvec(self, x: ArrayLike) -> Array:
        """The product of the conjugate transpose with a vector."""
        return self._apply("rmatvec", x)

    def matmat(self, X: ArrayLike) -> Array:
        return self._apply("matmat", X)

    def rmatmat(self, X: ArrayLike) -> Array:
        return self._apply("rmatmat", X)

    def dot(self, x: Any) -> Any:
        """The product with a vector, a matrix, a scalar or another operator."""
        if hasattr(x, "matvec") or issparse(x):
            other = aslinearoperator(x)
            if other.shape[0] != self.shape[1]:
                raise ShapeError(f"dot: operators of shapes {self.shape} and {other.shape} do not fit.")
            return LinearOperator((self.shape[0], other.shape[1]), lambda v: self.matvec(other.matvec(v)))
        array = dense("dot", x)
        if not array.ndim:
            return LinearOperator(self.shape, lambda v: x * self.matvec(v))
        return self.matvec(array) if array.ndim == 1 else self.matmat(array)

    __call__ = __mul__ = __matmul__ = dot

    def __rmatmul__(self, x: Any) -> Any:
        if issparse(x):
            return aslinearoperator(x).dot(self)
        array = dense("dot", x)
        return self.T.dot(array.T).T if array.ndim else self.dot(x)

    __rmul__ = __rmatmul__

    def __add__(self, x: Any) -> LinearOperator:
        other = aslinearoperator(x)
        if other.shape != self.shape:
            raise ShapeError(f"add: operators of shapes {self.shape} and {other.shape} do not fit.")
        return LinearOperator(self.shape, lambda v: self.matvec(v) + other.matvec(v))

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __sub__(self, x: Any) -> Any:
        return self + -aslinearoperator(x)

    def __truediv__(self, x: ArrayLike) -> Any:
        return self.dot(1 / x)

    def __pow__(self, n: int) -> Any:
        if operator.index(n) < 0:
            raise ArgumentError(f"pow: an operator has no negative power, such as {n}.")
        return functools.reduce(operator.matmul, [self] * n, LinearOperator(self.shape, lambda v: v))

    def adjoint(self) -> LinearOperator:
        return LinearOperator(self.shape[::-1], self.rmatvec, self.matvec, dtype=self._dtype)

    def transpose(self) -> LinearOperator:
        return LinearOperator(
            self.shape[::-1], lambda v: xp.conj(self.rmatvec(xp.conj(v))), dtype=self._dtype
        )

    H, T = property(adjoint), property(transpose)


def aslinearoperator(A: Any) -> LinearOperator:
    """The operator for a dense or sparse matrix, or for an object with `shape` and `matvec`."""
    if isinstance(A, LinearOperator):
        return A
    if hasattr(A, "matvec"):
        return LinearOperator(A.shape, A.matvec, dtype=getattr(A, "dtype", None))
    matrix = (
        made("coo", False, as_sparse("aslinearoperator", A)._triplets)
        if issparse(A)
        else xp.atleast_2d(dense("aslinearoperator", A))
    )
    return LinearOperator(matrix.shape, matrix.__matmul__, matmat=matrix.__matmul__, dtype=matrix.dtype)


def norm(x: Any, ord: Any = None, axis: Any = None) -> Array:
    """The Frobenius, 1 or infinity norm of a sparse matrix, or the norms of its rows or columns."""
    if not issparse(x):
        raise DTypeError("norm: the input is not sparse. Use numpy.linalg.norm.")
    matrix = made("csr", False, as_sparse("norm", x)._triplets.canonical())
    axes = normalize_axes("norm", axis, 2)
    if len(axes) == 2 and ord in (None, "fro", "f"):
        return xp.linalg.vector_norm(matrix.data)
    if len(axes) == 2:
        check_supported("norm", "ord", ord, (None, "fro", 1, -1, np.inf, -np.inf))
        return (xp.max if ord > 0 else xp.min)(abs(matrix).sum(axes[abs(ord) != 1]))
    if ord in (np.inf, -np.inf):
        found: Array = (abs(matrix).max if ord > 0 else abs(matrix).min)(axes[0]).toarray()
    elif ord == 0:
        found = matrix.count_nonzero(axes[0])
    else:
        found = abs(matrix).power(ord or 2).sum(axes[0]) ** (1 / (ord or 2))
    return found
