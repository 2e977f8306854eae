"""What stands for `np.matrix`, which the dense results of SciPy's `*_matrix` classes are."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import pytree
from fandhe.core.array import Array
from fandhe.core.trace import Tracer
from fandhe.numpy.compaction import known_elements

_METHODS = (
    *(
        "argmax",
        "argmin",
        "astype",
        "clip",
        "conj",
        "conjugate",
        "copy",
        "cumsum",
        "diagonal",
        "dot",
        "flatten",
    ),
    *(
        "item",
        "max",
        "mean",
        "min",
        "prod",
        "ravel",
        "reshape",
        "squeeze",
        "std",
        "sum",
        "trace",
        "transpose",
    ),
    *("all", "any", "var"),
)


def _plain(x: Any) -> Any:
    return x.A if isinstance(x, Matrix) else x


def _as_numpy_would(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `function` on the arrays, and on stand-ins to learn which results NumPy makes matrices of."""

    def stand_in(x: Any) -> Any:
        if not isinstance(array := _plain(x), Array):
            return x
        known = known_elements(array._value)
        if known is None and function.__module__ == "numpy.linalg" and array.ndim == 2:
            known = np.eye(*array.shape, dtype=array.dtype)
        known = (
            np.broadcast_to(np.zeros((), array.dtype), array.shape) if known is None else np.asarray(known)
        )
        return known.view(np.matrix) if isinstance(x, Matrix) else known

    def shaped(result: Any, model: Any) -> Any:
        if isinstance(model, (tuple, list)):
            return getattr(result, "_make", type(result))(map(shaped, result, model))
        return Matrix(xp.reshape(result, model.shape)) if isinstance(model, np.matrix) else result

    leaves, structure = pytree.flatten((args, kwargs), lambda x: isinstance(x, Matrix))
    given: Any = structure.unflatten(map(_plain, leaves))
    others: Any = structure.unflatten(map(stand_in, leaves))
    result = function(*given[0], **given[1])
    with np.errstate(all="ignore"):
        return shaped(result, function(*others[0], **others[1]))


class Matrix:
    """An array that stays two-dimensional, and whose `*` is the matrix product. `A` is the plain array."""

    __array_priority__ = 10.0
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: Array) -> None:
        self.A = array

    A1 = property(lambda self: xp.ravel(self.A))
    T = property(lambda self: Matrix(self.A.T))
    H = property(lambda self: Matrix(xp.conj(self.A).T))
    I = property(lambda self: Matrix(xp.linalg.inv(self.A)))  # noqa: E741
    real = property(lambda self: Matrix(self.A.real))
    imag = property(lambda self: Matrix(self.A.imag))
    flat = property(lambda self: self.A.flat)
    shape = property(lambda self: self.A.shape)
    dtype = property(lambda self: self.A.dtype)
    size = property(lambda self: self.A.size)
    ndim = 2

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Only adapted code can take a traced result."""
        return self.A if isinstance(self.A._value, Tracer) else np.array(self.A, dtype, copy=copy)

    def __array_wrap__(self, result: Any, *_: Any) -> Any:
        return Matrix(xp.asarray(result)) if result.ndim == 2 else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return _as_numpy_would(function, *args, **kwargs)

    def __len__(self) -> int:
        return len(self.A)

    def __iter__(self) -> Iterator[Matrix]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return _as_numpy_would(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        value = _plain(value)
        part = self.A[pytree.map_leaves(_plain, index)]
        is_same_size = xp.ndim(value) == 2 and part.ndim < 2 and xp.size(value) == part.size
        self.A[pytree.map_leaves(_plain, index)] = xp.reshape(value, part.shape) if is_same_size else value

    def __bool__(self) -> bool:
        return bool(self.A)

    def __mul__(self, other: Any) -> Any:
        if getattr(other, "__array_priority__", 0) > self.__array_priority__:
            return NotImplemented
        other = as_plain_array(other)
        return Matrix(self.A @ xp.atleast_2d(other) if xp.ndim(other) else self.A * other)

    def __rmul__(self, other: Any) -> Matrix:
        other = as_plain_array(other)
        return Matrix(xp.atleast_2d(other) @ self.A if xp.ndim(other) else other * self.A)

    def __pow__(self, n: int) -> Matrix:
        return Matrix(xp.linalg.matrix_power(self.A, n))

    def __repr__(self) -> str:
        return f"Matrix({self.A!r})"


def as_plain_array(x: Any) -> Any:
    """The array in a matrix, of NumPy's or of ours. Anything else is returned as it is."""
    return np.asarray(x) if isinstance(x, np.matrix) else _plain(x)


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if getattr(operands[-1], "__array_priority__", 0) > Matrix.__array_priority__:
            return NotImplemented
        ordered = operands[::-1] if reflected else operands
        return Matrix(xp.atleast_2d(getattr(operator, name)(*map(as_plain_array, ordered))))

    return apply


def _method(name: str) -> Callable[..., Any]:
    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs)

    return functools.wraps(call)(lambda *args, **kwargs: _as_numpy_would(call, *args, **kwargs))


for _name in ("add", "sub", "truediv", "matmul", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Matrix, f"__{_name}__", _operator(_name))
for _name in ("add", "sub", "truediv", "matmul"):
    setattr(Matrix, f"__r{_name}__", _operator(_name, reflected=True))
for _name in _METHODS:
    setattr(Matrix, _name, _method(_name))
pytree.register(Matrix, lambda matrix: ([matrix.A], None), lambda _, leaves: Matrix(*leaves))
