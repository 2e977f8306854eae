"""The operators and methods of `Array`, which `core` cannot define without importing this package."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fandhe.core import dtypes, foreign
from fandhe.core.array import Array, ArrayLike, WeakScalar, is_scalar
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import creation, cumulative, manipulation, products, reductions, subscripts
from fandhe.numpy import elementwise as ew
from fandhe.numpy.operands import is_weak
from fandhe.numpy.ufuncs import Binary, Unary
from fandhe.primitives.elementwise import convert

_OPERANDS = (Array, float, int, np.ndarray, np.generic, complex, list, tuple, range)
_ARITHMETIC = (
    ew.add,
    ew.subtract,
    ew.multiply,
    ew.negative,
    ew.pow,
    ew.floor_divide,
    ew.remainder,
    ew.invert,
)


def _between_python_scalars(function: Callable[..., Array], *xs: ArrayLike) -> Array:
    """Operators on Python scalars give Python scalars, so their traced stand-ins stay weak."""
    if function in _ARITHMETIC:
        xs = tuple(_bool_as_int(x) for x in xs)
    if function is ew.pow and type(xs[1]) is int and xs[1] < 0:
        xs = (xs[0], float(xs[1]))
    return WeakScalar(function(*xs)._value)


def _bool_as_int(x: ArrayLike) -> ArrayLike:
    if isinstance(x, Array):
        return WeakScalar(convert(x._value, dtypes.INT64)) if x.dtype.kind == "b" else x
    return +x


def _unary(function: Unary) -> Callable[[Array], Array]:
    return lambda x: _between_python_scalars(function, x) if type(x) is WeakScalar else function(x)


def _binary(function: Binary, *, reflected: bool = False) -> Callable[[Array, Any], Any]:
    def operator(x: Array, other: Any) -> Any:
        if not (isinstance(other, _OPERANDS) or foreign.is_foreign(other)):
            return NotImplemented
        if type(x) is WeakScalar and is_weak(other):
            return _between_python_scalars(function, *((other, x) if reflected else (x, other)))
        return function(other, x) if reflected else function(x, other)

    return operator


def store(operation: str, target: Array, result: Array) -> Array:
    """Writes `result` over `target`, under NumPy's rules for `out=`."""
    if result.shape != target.shape:
        raise ShapeError(
            f"{operation}: the result {describe(result)} does not fit {describe(target)} in place. "
            "Assign it to a name instead, as in x = x + y."
        )
    if "buifc".index(dtypes.kind(result.dtype)) > "buifc".index(dtypes.kind(target.dtype)):
        raise DTypeError(
            f"{operation}: the result {describe(result)} cannot be stored in {describe(target)}. "
            "Convert the array first, or assign the result to a name, as in x = x + y."
        )
    value = convert(result._value, target.dtype)
    target._edit(lambda _: value)
    return target


def _in_place(function: Binary) -> Callable[[Array, Any], Any]:
    plain = _binary(function)

    def operator(x: Array, other: Any) -> Any:
        result = plain(x, other)
        return result if result is NotImplemented or is_scalar(x) else store(function.__name__, x, result)

    return operator


def _namespace(x: Array, /, *, api_version: str | None = None) -> ModuleType:
    if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"):
        raise ArgumentError(f"__array_namespace__: version {api_version!r} of the standard is not supported.")
    return sys.modules["fandhe.numpy"]


def _reshape(x: Array, *shape: Any, copy: bool | None = None) -> Array:
    """`xp.reshape`. The sizes may be separate arguments."""
    return manipulation.reshape(x, shape[0] if len(shape) == 1 else shape, copy=copy)


def _transpose(x: Array, *axes: Any) -> Array:
    """`xp.permute_dims`. The axes may be separate arguments."""
    return manipulation.permute_dims(x, axes[0] if len(axes) == 1 else axes or None)


def _flatten(x: Array) -> Array:
    """A copy of the elements along one axis."""
    return manipulation.reshape(x, -1, copy=True)


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {
        "__getitem__": subscripts.getitem,
        "__setitem__": subscripts.setitem,
        "__array_namespace__": _namespace,
        "T": property(manipulation.permute_dims),
        "mT": property(manipulation.matrix_transpose),
        "real": property(ew.real),
        "imag": property(ew.imag),
        "at": property(subscripts.At),
        "reshape": _reshape,
        "transpose": _transpose,
        "flatten": _flatten,
        "astype": creation.astype,
        "copy": creation.copy,
        "clip": ew.clip,
        "cumsum": cumulative.cumsum,
        "cumprod": cumulative.cumprod,
        "conj": ew.conj,
        "ravel": manipulation.ravel,
        "squeeze": manipulation.squeeze,
        "swapaxes": manipulation.swapaxes,
    }
    for name in (
        "all",
        "any",
        "argmax",
        "argmin",
        "max",
        "mean",
        "min",
        "prod",
        "std",
        "sum",
        "var",
    ):
        members[name] = getattr(reductions, name)
    for name, unary in {"neg": ew.negative, "pos": ew.positive, "abs": ew.abs, "invert": ew.invert}.items():
        members[f"__{name}__"] = _unary(unary)
    comparisons = {
        "eq": ew.equal,
        "ne": ew.not_equal,
        "lt": ew.less,
        "le": ew.less_equal,
        "gt": ew.greater,
        "ge": ew.greater_equal,
    }
    for name, function in comparisons.items():
        members[f"__{name}__"] = _binary(function)
    operators = {
        "add": ew.add,
        "sub": ew.subtract,
        "mul": ew.multiply,
        "truediv": ew.divide,
        "floordiv": ew.floor_divide,
        "mod": ew.remainder,
        "pow": ew.pow,
        "matmul": products.matmul,
        "and": ew.bitwise_and,
        "or": ew.bitwise_or,
        "xor": ew.bitwise_xor,
        "lshift": ew.left_shift,
        "rshift": ew.right_shift,
    }
    for name, function in operators.items():
        members[f"__{name}__"] = _binary(function)
        members[f"__r{name}__"] = _binary(function, reflected=True)
        members[f"__i{name}__"] = _in_place(function)
    return members


for _name, _member in _members().items():
    setattr(Array, _name, _member)
