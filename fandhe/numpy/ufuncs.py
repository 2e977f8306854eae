"""How an elementwise primitive becomes a function of arrays, with NumPy's promotion."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike, View
from fandhe.core.dtypes import DType
from fandhe.core.errors import DTypeError
from fandhe.numpy.operands import as_operand, cast, common_dtype, is_weak, working_dtype
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import Elementwise, convert, negative

Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]

_KIND_NAMES = {"b": "boolean", "i": "integer", "u": "integer", "f": "real floating", "c": "complex"}
_STRONG = frozenset({Array, View})


def _operand_dtype(primitive: Elementwise, dtype: DType) -> DType:
    kind = dtypes.kind(dtype)
    if kind in primitive.kinds:
        return dtype
    if kind in "biu" and "i" not in primitive.kinds:
        return dtypes.FLOAT64
    if kind == "b" and primitive not in (arithmetic.subtract, negative):
        return np.dtype(np.int8)
    taken = " or ".join(dict.fromkeys(_KIND_NAMES[each] for each in primitive.kinds))
    raise DTypeError(f"{primitive.name}: needs {taken} operands, not {dtype}. Convert with xp.astype.")


def _comparison_dtype(dtype: DType, operands: list[ArrayLike]) -> DType:
    """Integers compare by value, also with a Python integer that their dtype cannot hold."""
    limits = np.iinfo(dtype)
    for x in operands:
        if type(x) is int and not limits.min <= x <= limits.max:
            return dtypes.promote(dtype, dtypes.INT64) if abs(x) < 2**63 else dtypes.FLOAT64
        if isinstance(x, Array) and is_weak(x):
            return dtypes.promote(dtype, dtypes.INT64)
    return dtype


def apply(primitive: Elementwise, *xs: ArrayLike) -> Array:
    """`primitive` on operands of any kind, promoted to a dtype that it takes."""
    operands = [as_operand(primitive.name, x) for x in xs]
    dtype = _operand_dtype(primitive, common_dtype(*operands))
    if primitive.predicate and dtype.kind in "iu":
        dtype = _comparison_dtype(dtype, operands)
    values = [cast(primitive.name, x, dtype) for x in operands]
    if not dtypes.is_half(dtype) or primitive is arithmetic.nextafter:
        return Array(primitive(*values))
    out = primitive(*(convert(value, working_dtype(dtype)) for value in values))
    return Array(out if primitive.predicate else convert(out, dtype))


def _direct(primitive: Elementwise) -> frozenset[DType]:
    """The dtypes that go to the primitive as they are."""
    return frozenset(d for d in dtypes.SUPPORTED if d.kind in primitive.kinds and not dtypes.is_half(d))


def _named(function: Callable[..., Array], name: str, doc: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__module__ = "fandhe.numpy"
    function.__doc__ = doc


def unary(primitive: Elementwise, doc: str) -> Unary:
    direct = _direct(primitive)

    def function(x: ArrayLike, /) -> Array:
        if type(x) in _STRONG and (value := x._value).dtype in direct:
            return Array(primitive(value))
        return apply(primitive, x)

    _named(function, primitive.name, doc)
    return function


def binary(primitive: Elementwise, doc: str) -> Binary:
    direct = _direct(primitive)
    floats = frozenset(dtype for dtype in direct if dtype.kind in "fc")

    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        if type(x1) in _STRONG:
            a = x1._value
            if type(x2) in _STRONG:
                b = x2._value
                if a.dtype is b.dtype and a.dtype in direct:
                    return Array(primitive(a, b))
            elif type(x2) in (float, int) and a.dtype in floats:
                return Array(primitive(a, np.array(x2, a.dtype)))
        elif type(x1) in (float, int) and type(x2) in _STRONG and (b := x2._value).dtype in floats:
            return Array(primitive(np.array(x1, b.dtype), b))
        return apply(primitive, x1, x2)

    _named(function, primitive.name, doc)
    return function
