"""The operators, elementwise functions and reductions of sparse arrays."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError, UnsupportedError
from fandhe.core.trace import concrete
from fandhe.numpy.operands import as_integers, check_choice, normalize_axes
from fandhe.primitives import layout
from fandhe.primitives.checks import require
from fandhe.primitives.indexing import scatter_extremum_p
from fandhe.scipy.dense_matrix import Matrix
from fandhe.scipy.options import refuse
from fandhe.scipy.sparse.patterns import Pattern
from fandhe.scipy.sparse.storage import CLASSES, Storage, as_sparse, dense, issparse, made
from fandhe.scipy.sparse.triplets import Triplets, summed

# The functions that keep zero, which SciPy's arrays have as methods.
_UFUNCS = (
    *("arcsin", "arcsinh", "arctan", "arctanh", "ceil", "deg2rad", "expm1", "floor", "log1p", "rad2deg"),
    *("rint", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)


def _is_scalar(x: Any) -> bool:
    return isinstance(x, (int, float, complex)) or getattr(x, "shape", None) == ()


def _is_operand(x: Any) -> bool:
    """False for a linear operator, whose own method must run."""
    return issparse(x) or isinstance(x, (list, tuple, int, float, complex)) or hasattr(x, "__array__")


class Arithmetic(Storage):
    __hash__ = None  # type: ignore[assignment]

    @property
    def _result_format(self) -> str:
        return "csc" if self.format == "csc" else "csr"

    def _scaled(self, linear: Callable[[Array], Array]) -> Any:
        self._settle()
        return self._with_data(linear(dense(self.format, self._data)))

    def _mapped(self, function: Callable[[Array], Array]) -> Any:
        whole = self._triplets.canonical()
        return self._like(whole.holding(function(whole.data)))

    def _same_shape(self, operation: str, other: Any) -> Triplets:
        other = as_sparse(operation, other)
        if other.shape != self.shape:
            raise ShapeError(f"{operation}: inconsistent shapes {self.shape} and {other.shape}.")
        found: Triplets = other._triplets
        return found

    def __neg__(self) -> Any:
        return self._scaled(operator.neg)

    def __abs__(self) -> Any:
        return self._mapped(abs)

    def conjugate(self, copy: bool = True) -> Any:
        return self._scaled(xp.conj)

    conj = conjugate
    real = property(lambda self: self._scaled(xp.real))
    imag = property(lambda self: self._scaled(xp.imag))

    def power(self, n: ArrayLike, dtype: Any = None) -> Any:
        """Each stored entry to the power `n`, which is not 0."""
        if not _is_scalar(n):
            raise UnsupportedError("power: the exponent must be a scalar.")
        require("power", xp.not_equal(n, 0)._value, "the power 0 would make it dense.", UnsupportedError)
        return self._mapped(lambda data: (data if dtype is None else xp.astype(data, dtype)) ** n)

    def __pow__(self, n: ArrayLike) -> Any:
        if not self._is_matrix:
            return self.power(n)
        if self.shape[0] != self.shape[1] or operator.index(n) < 0:
            raise ArgumentError(
                f"pow: it takes a square matrix and an integer from 0, not {self.shape} and {n}."
            )
        places = np.arange(self.shape[0])
        one = Triplets(Pattern(self._pattern.shape, places, places), xp.ones(len(places), self.dtype))
        return (
            functools.reduce(operator.matmul, [self] * (n - 1), self.copy()) if n else self._like(one, "dia")
        )

    def _sum_with(self, operation: str, other: Any, sign: int) -> Any:
        if not _is_operand(other):
            return NotImplemented
        if _is_scalar(other):
            advice = "adding a nonzero scalar to a sparse array is not supported. Use toarray()."
            require(operation, xp.equal(other, 0)._value, advice, UnsupportedError)
            if isinstance(other, Array):
                concrete(other._value, "Adding a scalar to a sparse array")
            return self.copy()
        if not issparse(other):
            combine = operator.add if sign > 0 else operator.sub
            x = combine(self.toarray(), dense(operation, other))
            return Matrix(x) if isinstance(other, (Matrix, np.matrix)) else self._dense_result(x)
        theirs = self._same_shape(operation, other)
        total = self._triplets.plus(theirs if sign > 0 else theirs.holding(-theirs.data))
        # In SciPy, the DIA format leaves a sum to the other operand, which so decides what `*` will mean.
        leader = (
            as_sparse(operation, other)
            if self.format == "dia" and sign > 0 and other.format != "dia"
            else self
        )
        return leader._like(total, leader._result_format)

    def __add__(self, other: Any) -> Any:
        return self._sum_with("add", other, 1)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._sum_with("subtract", other, -1)

    def __rsub__(self, other: Any) -> Any:
        return (
            as_sparse("subtract", other) - self
            if issparse(other)
            else (-self)._sum_with("subtract", other, 1)
        )

    def multiply(self, other: Any) -> Any:
        """The elementwise product with a sparse or dense operand, which broadcasts."""
        if _is_scalar(other):
            return self._scaled(lambda data: data * other)
        other = as_sparse("multiply", other) if issparse(other) else dense("multiply", other)
        shape = layout.broadcast_shapes("multiply", self.shape, other.shape)
        if len(shape) > 2:
            raise UnsupportedError(f"multiply: a sparse array has one or two axes, not shape {shape}.")
        pair = (1, *shape)[-2], shape[-1]
        ours = self._triplets.broadcast(pair)
        if isinstance(other, Array):
            return made(
                "coo",
                self._is_matrix,
                ours.holding(ours.data * ours.sample(xp.atleast_2d(other))),
                len(shape) == 1,
            )
        return made(
            self._result_format,
            self._is_matrix,
            ours.multiply(other._triplets.broadcast(pair)),
            len(shape) == 1,
        )

    def __mul__(self, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        return self @ other if self._is_matrix and not _is_scalar(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        return self.__rmatmul__(other) if self._is_matrix and not _is_scalar(other) else self.__mul__(other)

    def __truediv__(self, other: Any) -> Any:
        if _is_scalar(other):
            return self._scaled(lambda data: data / other)
        if issparse(other):
            return self._dense_result(self.toarray() / as_sparse("divide", other).toarray())
        return self.multiply(1 / dense("divide", other))

    def __imul__(self, other: Any) -> Any:
        return self._in_place("multiply", self * other) if _is_scalar(other) else NotImplemented

    def __itruediv__(self, other: Any) -> Any:
        return self._in_place("divide", self / other) if _is_scalar(other) else NotImplemented

    def _in_place(self, operation: str, result: Any) -> Any:
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ArgumentError(f"{operation}: {result.dtype} cannot be stored in place in {self.dtype}.")
        self._before_write()
        if self.format in ("lil", "dok"):
            self._data = xp.astype(result._data, self.dtype)
        else:
            self.data[...] = result._data
        return self

    def _product(self, other: Any, *, reflected: bool) -> Any:
        if not _is_operand(other):
            return NotImplemented
        x = as_sparse("matmul", other) if issparse(other) else dense("matmul", other)
        left, right = (x, self) if reflected else (self, x)
        if not 0 < x.ndim <= 2 or left.shape[-1] != right.shape[0]:
            raise ShapeError(f"matmul: dimension mismatch between shapes {left.shape} and {right.shape}.")
        shape = (*left.shape[:-1], *right.shape[1:])
        if isinstance(x, Array):
            ours = self._triplets.T if reflected and self.ndim == 2 else self._triplets
            result = xp.reshape(ours.times(x.T).T if reflected else ours.times(x), shape)
            return Matrix(xp.atleast_2d(result)) if isinstance(other, (Matrix, np.matrix)) else result
        product = left._triplets.matmul(right._triplets if right.ndim == 2 else right._triplets.T)
        if not shape:
            return xp.sum(product.data)
        return made(
            left._result_format, left._is_matrix, product if right.ndim == 2 else product.T, len(shape) == 1
        )

    def __matmul__(self, other: Any) -> Any:
        return self._product(other, reflected=False)

    def __rmatmul__(self, other: Any) -> Any:
        return self._product(other, reflected=True)

    def dot(self, other: Any) -> Any:
        return self * other if _is_scalar(other) else self @ other

    def _paired(self, function: Callable[..., Array], other: Any) -> Any:
        """An elementwise function of two. The result is dense in all but name unless it keeps zero."""
        if issparse(other):
            pattern, *parts = self._triplets.aligned(self._same_shape(function.__name__, other))
            is_sparse, result = not function(0, 0), Triplets(pattern, function(*parts))
        else:
            is_sparse = isinstance(other, (int, float, np.generic)) and not function(0, other)
        if is_sparse and not issparse(other):
            whole = self._triplets.canonical()
            result = whole.holding(function(whole.data, other))
        elif not is_sparse:
            operand = (
                as_sparse(function.__name__, other).toarray()
                if issparse(other)
                else dense(function.__name__, other)
            )
            result = Triplets.from_dense(function(self._triplets.dense(), operand))
        return self._like(result.without_zeros(), self._result_format)

    def maximum(self, other: Any) -> Any:
        return self._paired(xp.maximum, other)

    def minimum(self, other: Any) -> Any:
        return self._paired(xp.minimum, other)

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        check_choice("transpose", "axes", axes and tuple(axes), (None, tuple(range(self.ndim))[::-1]))
        if self._is_vector or self.format == "dia":
            return self.copy() if self._is_vector else self._like(self._triplets.T)
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        if format in ("lil", "dok") or copy:
            return made(format, self._is_matrix, self._triplets.T)
        view = CLASSES[format, self._is_matrix]._holding(self._triplets.T, False)
        view._share(self.data)
        return view

    T = property(lambda self: self.transpose())

    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> Any:
        check_choice("reshape", "order", order, ("C", "F"))
        sizes = as_integers("reshape", shape[0] if len(shape) == 1 else shape)
        sizes = np.broadcast_to(False, self.shape).reshape(math.prod(self.shape)).reshape(sizes).shape
        if len(sizes) not in (1, 2):
            raise UnsupportedError(f"reshape: a sparse array has one or two axes, not shape {sizes}.")
        (m, n), whole = (1, *sizes)[-2:], self._triplets
        places = (
            np.divmod(whole.pattern.keys, n) if order == "C" else np.divmod(whole.T.pattern.keys, m)[::-1]
        )
        return made("coo", self._is_matrix, whole.at((m, n), *places), len(sizes) == 1)

    def _along(self, operation: str, axis: Any) -> int | None:
        """The axis to reduce, or None for all."""
        axes = normalize_axes(operation, axis, self.ndim)
        return None if len(axes) == self.ndim else axes[0]

    def sum(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        refuse("sum", out=out)
        (pattern, data), along = self._triplets, self._along("sum", axis)
        if along is None:
            return xp.sum(data, dtype=dtype)
        terms = xp.sum(data[:, None], axis=1, dtype=dtype)
        total = summed((self.shape[1 - along],), terms, pattern.rows if along else pattern.cols)
        return Matrix(xp.expand_dims(total, along)) if self._is_matrix else total

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        count = math.prod(self.shape[each] for each in normalize_axes("mean", axis, self.ndim))
        return (self / count).sum(axis, dtype, out)

    def _extreme(self, operation: str, axis: Any, out: None, explicit: bool) -> Any:
        refuse(operation, out=out, explicit=explicit)
        (pattern, data), along, is_max = (
            self._triplets.canonical(),
            self._along(operation, axis),
            operation == "max",
        )
        if along is None:
            zero = xp.zeros(int(len(pattern) < math.prod(self.shape)), self.dtype)
            return (xp.max if is_max else xp.min)(xp.concat([data, zero]))
        places, count = pattern.rows if along else pattern.cols, self.shape[1 - along]
        is_full = np.bincount(places, minlength=count) == self.shape[along]
        start = np.where(is_full, -np.inf if is_max else np.inf, 0)
        wide = xp.astype(data, np.promote_types(self.dtype, np.float32))
        best = Array(scatter_extremum_p(start.astype(wide.dtype), wide._value, places, largest=is_max))
        row = Triplets.from_dense(xp.astype(best, self.dtype)[None])
        return made("coo", self._is_matrix, row.T if along and self._is_matrix else row, True)

    def max(self, axis: Any = None, out: None = None, *, explicit: bool = False) -> Any:
        return self._extreme("max", axis, out, explicit)

    def min(self, axis: Any = None, out: None = None, *, explicit: bool = False) -> Any:
        return self._extreme("min", axis, out, explicit)

    def diagonal(self, k: int = 0) -> Array:
        return self._triplets.diagonal(operator.index(k))

    def trace(self, offset: int = 0) -> Array:
        return xp.sum(self.diagonal(offset))

    def nonzero(self) -> tuple[Any, ...]:
        """The places of the entries that are not zero. It works neither under `jit` nor under `vmap`."""
        pattern, data = self._triplets.canonical() if self.format != "coo" else self._triplets
        mask = concrete(data._value, "nonzero(), whose shape varies,", piecewise_constant=True) != 0
        return tuple(
            index[mask].astype(np.int32 if np.max(self.shape) < 2**31 else np.int64)
            for index in pattern.known()[self._is_vector :]
        )

    def count_nonzero(self, axis: Any = None) -> Any:
        counts = self._mapped(lambda data: data != 0).sum(axis)
        return counts.A1 if isinstance(counts, Matrix) else counts


def _elementwise(name: str) -> Callable[[Arithmetic], Any]:
    return lambda self: self._mapped(getattr(xp, name))


def _comparison(function: Callable[..., Array]) -> Callable[[Arithmetic, Any], Any]:
    def compare(self: Arithmetic, other: Any) -> Any:
        if issparse(other) or _is_scalar(other):
            return self._paired(function, other)
        return (
            self._dense_result(function(self.toarray(), dense("compare", other)))
            if _is_operand(other)
            else NotImplemented
        )

    return compare


for _name in _UFUNCS:
    setattr(Arithmetic, _name, _elementwise(_name))
for _name, _function in {
    "eq": xp.equal,
    "ne": xp.not_equal,
    "lt": xp.less,
    "le": xp.less_equal,
    "gt": xp.greater,
    "ge": xp.greater_equal,
}.items():
    setattr(Arithmetic, f"__{_name}__", _comparison(_function))
