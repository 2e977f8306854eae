"""Turns an elementwise primitive into a function of arrays, with NumPy's promotion rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike, Permuted, View, WeakScalar
from fandhe.core.errors import DTypeError
from fandhe.core.foreign import borrow
from fandhe.core.overrides import PLAIN
from fandhe.core.spec import Value
from fandhe.numpy.memory_order import PERMUTABLE, is_permuted, with_ufunc_order
from fandhe.numpy.operands import (
    as_array,
    as_operand,
    as_operands,
    cast,
    common_dtype,
    shared_dtype,
    working_dtype,
)
from fandhe.numpy.ragged.elementwise import RAGGED, any_ragged, elementwise
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import Elementwise, convert, negative, where

F = TypeVar("F", bound=Callable[..., Any])
Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]

_KIND_NAMES = {"b": "boolean", "i": "integer", "u": "integer", "f": "real floating", "c": "complex"}
_INT64_RANGE = range(-(2**63), 2**63)
_UNUSUAL = PERMUTABLE | RAGGED
_STRONG = frozenset({Array, View})
# The primitive behind each function that is exactly one primitive.
PRIMITIVE_OF: dict[Binary, Elementwise] = {}


def _operand_dtype(primitive: Elementwise, dtype: dtypes.DType) -> dtypes.DType:
    kind = dtypes.kind(dtype)
    if kind in primitive.kinds:
        return dtype
    if kind in "biu" and "i" not in primitive.kinds:
        return dtypes.default_float()
    if kind == "b" and primitive not in (arithmetic.subtract, negative):
        return np.dtype(np.int8)
    taken = " or ".join(dict.fromkeys(_KIND_NAMES[each] for each in primitive.kinds))
    raise DTypeError(f"{primitive.name}: needs {taken} operands, not {dtype}. Convert with xp.astype.")


def _compare_integers(primitive: Elementwise, dtype: dtypes.DType, operands: list[ArrayLike]) -> Value:
    """Integers compare by value, also where no integer dtype holds both."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        if any(type(x) is int and not limits.min <= x <= limits.max for x in operands):
            if all(type(x) is int for x in operands):
                return primitive(np.int64(operands[0] > operands[1]), np.int64(operands[0] < operands[1]))
            # Every element then compares with it as 0 does with its sign.
            signs = (((), 1 if x > 0 else -1) if type(x) is int else (x.shape, 0) for x in operands)
            return primitive(*(layout.full(shape, sign, dtypes.INT64) for shape, sign in signs))
        if WeakScalar not in map(type, operands):
            return primitive(*(cast(primitive.name, x, dtype) for x in operands))
    a, b = (x._value if isinstance(x, Array) else np.array(x) for x in operands)
    common = dtypes.promote(a.dtype, b.dtype)
    if common.kind != "f":
        return primitive(convert(a, common), convert(b, common))
    # One is uint64 and the other signed. A negative number compares with any other as it does with 0.
    signed, zero = convert(a if a.dtype.kind == "i" else b, dtypes.INT64), np.zeros((), dtypes.INT64)
    if_negative = primitive(signed, zero) if a.dtype.kind == "i" else primitive(zero, signed)
    return where(signed < 0, if_negative, primitive(convert(a, dtypes.UINT64), convert(b, dtypes.UINT64)))


def _is_integer(x: ArrayLike) -> bool:
    return x.dtype.kind in "biu" if isinstance(x, Array) else type(x) in (bool, int)


def apply(primitive: Elementwise, *xs: ArrayLike) -> Array:
    """`primitive` on operands of any kind, promoted to a dtype that it takes."""
    for x in xs:
        if type(x) in _UNUSUAL and (type(x) in RAGGED or is_permuted(x)):
            if any_ragged(*xs):
                return elementwise(primitive.name, functools.partial(apply, primitive), *xs)
            plain = [Array(x._value) if type(x) is Permuted else as_operand(primitive.name, x) for x in xs]
            return with_ufunc_order(apply(primitive, *plain), *xs)
    operands = as_operands(primitive.name, xs)
    dtype = shared_dtype(operands)
    if dtype is not None and dtype in _native_dtypes(primitive):
        return Array(primitive(*[x._value if isinstance(x, Array) else np.array(x, dtype) for x in operands]))
    dtype = _operand_dtype(primitive, common_dtype(*operands))
    if primitive.predicate and len(operands) == 2 and dtype.kind != "b" and all(map(_is_integer, operands)):
        return Array(_compare_integers(primitive, dtype, operands))
    values = [cast(primitive.name, x, dtype) for x in operands]
    if not dtypes.is_half(dtype) or primitive is arithmetic.nextafter:
        return Array(primitive(*values))
    out = primitive(*(convert(value, working_dtype(dtype)) for value in values))
    return Array(out if primitive.predicate else convert(out, dtype))


@functools.cache
def _native_dtypes(primitive: Elementwise) -> frozenset[dtypes.DType]:
    """The dtypes that the primitive takes without a conversion."""
    return frozenset(d for d in dtypes.SUPPORTED if d.kind in primitive.kinds and not dtypes.is_half(d))


def named(function: F, name: str, doc: str | None, module: str = "fandhe.numpy") -> F:
    """A closure, as the public function `name` of `module`."""
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, doc
    return function


def unary(primitive: Elementwise, doc: str, of_complex: Unary | None = None) -> Unary:
    direct = frozenset(d for d in _native_dtypes(primitive) if d.kind != "c" or of_complex is None)

    def function(x: ArrayLike, /) -> Array:
        if type(x) in _STRONG and (value := x._value).dtype in direct:
            return Array(primitive(value))
        if type(x) is Permuted and (value := x._value).dtype in direct:
            return with_ufunc_order(Array(primitive(value)), x)
        if type(x) in RAGGED:
            return elementwise(primitive.name, function, x)
        if of_complex is not None and (x := as_array(primitive.name, x)).dtype.kind == "c":
            return with_ufunc_order(of_complex(x), x)
        return apply(primitive, x)

    return named(function, primitive.name, doc)


def with_fast_path(primitive: Elementwise, general: Binary, *, reflected: bool = False) -> Binary:
    """Wraps `general` with a fast path that calls `primitive` directly on operands of one dtype."""
    direct = _native_dtypes(primitive)
    floats = frozenset(dtype for dtype in direct if dtype.kind == "f")
    # For each dtype, the Python integers that need no overflow check.
    plain = {dtype: _INT64_RANGE for dtype in direct if dtype in floats or dtype == dtypes.INT64}

    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        if type(x1) is Array or type(x1) is View:
            a = x1._value
            dtype = a.dtype
            if type(x2) is Array or type(x2) is View:
                b = x2._value
            elif (dtype in floats and type(x2) is float) or (type(x2) is int and x2 in plain.get(dtype, ())):
                b = np.array(x2, dtype)
            elif (
                type(x2) is np.ndarray
                and x2.dtype is dtype
                and (x2.shape == a.shape or x2.flags.c_contiguous)
            ):
                b = borrow(primitive.name, x2)
            elif type(x2) is Permuted:
                return with_ufunc_order(function(x1, Array(x2._value)), x1, x2)
            else:
                return general(x1, x2)
            if b.dtype is dtype and dtype in direct:
                return Array(primitive(b, a) if reflected else primitive(a, b))
        elif type(x1) is Permuted and type(x2) in PLAIN:
            other = Array(x2._value) if type(x2) is Permuted else x2
            return with_ufunc_order(function(Array(x1._value), other), x1, x2)
        return general(x1, x2)

    return function


def binary(primitive: Elementwise, doc: str) -> Binary:
    function = named(with_fast_path(primitive, lambda x1, x2: apply(primitive, x1, x2)), primitive.name, doc)
    PRIMITIVE_OF[function] = primitive
    return function
