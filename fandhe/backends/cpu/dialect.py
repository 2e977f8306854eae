"""Types, literals and scalar expressions in C."""

from __future__ import annotations

import math
import re
from functools import cache
from typing import Any

import numpy as np

from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.ir.printer import affine_text
from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import Elementwise, add, multiply, negative

_OVERFLOWING = (add, multiply, negative, arithmetic.subtract, arithmetic.square)
_FLOATING = {
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}


@cache
def storage_type(dtype: DType) -> str:
    if dtypes.is_half(dtype):
        return "uint16_t"
    return "uint8_t" if dtype.kind == "b" else _FLOATING.get(dtype.name, f"{dtype.name}_t")


def variable_type(dtype: DType) -> str:
    # A compiler keeps a _Bool as a vector mask, where it would pack a uint8_t into bytes.
    return "_Bool" if dtype.kind == "b" else storage_type(dtype)


def wrapping_type(dtype: DType) -> str:
    """The type in which integers wrap, as in NumPy. The flag -fwrapv would keep loops from vectorising."""
    return "uint64_t" if dtype.itemsize == 8 else "uint32_t"


def literal(number: Any, dtype: DType) -> str:
    if dtypes.is_half(dtype):
        return f"(uint16_t){np.asarray(number, dtype).view(np.uint16)}"
    if dtype.kind == "c":
        part = dtypes.real_dtype(dtype)
        return f"__builtin_complex({literal(number.real, part)}, {literal(number.imag, part)})"
    if dtype.kind != "f":
        return (
            f"({variable_type(dtype)}){int(number) % 2**64}u"
            if int(number) < -(2**62) or int(number) >= 2**63
            else f"({variable_type(dtype)}){int(number)}"
        )
    suffix, size = "f" if dtype.itemsize == 4 else "", abs(float(number))
    if math.isfinite(size):
        # The shortest decimal that reads back as the same double, and so as the same float.
        text = f"{size!r}{suffix}"
    else:
        text = f"__builtin_inf{suffix}()" if size > 0 else f'__builtin_nan{suffix}("")'
    return f"(-{text})" if math.copysign(1, number) < 0 else text


def identity_value(combine: Elementwise, dtype: DType) -> Any:
    """Where a reduction starts."""
    if combine not in (arithmetic.maximum, arithmetic.minimum):
        ufunc: Any = combine.reference
        return ufunc.identity
    if dtype.kind in "iu":
        ends: tuple[float, float] = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        ends = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
    return ends[combine is arithmetic.minimum]


def identity(combine: Elementwise, dtype: DType) -> str:
    return literal(identity_value(combine, dtype), dtype)


def call(primitive: Elementwise, dtype: DType, *args: str) -> str:
    """An elementwise primitive on operands of `dtype`. Only `where` meets a dtype without arithmetic."""
    if dtype.kind in "iu" and primitive in _OVERFLOWING:
        args = tuple(f"({wrapping_type(dtype)}){arg}" for arg in args)
    return primitive.c.get(dtype.kind, primitive.c.get("f", "")).format(
        **dict(zip("xyz", args, strict=False))
    )


def takes_angles(expr: Expr) -> bool:
    """Whether it may note an angle in `far`: see `scalar.h`."""
    return expr.op == "apply" and _calls_trig(expr.data)


@cache
def _calls_trig(primitive: Elementwise) -> bool:
    return any(re.search(r"\b(sin|cos)\(", text) for text in primitive.c.values())


def expression(expr: Expr, names: dict[Expr, str]) -> str:
    """Anything but a load or a loop's variable, from the names of its operands."""
    args = [names[arg] for arg in expr.args]
    match expr.op:
        case "literal":
            return literal(expr.number, expr.dtype)
        case "affine":
            return affine_text(expr, names) if args else literal(expr.data[1], expr.dtype)
        case "divide":
            return f"(uint64_t){args[0]} / {expr.data}"
        case "clamp":
            return f"(uint64_t){args[0]} <= {expr.data} ? {args[0]} : 0"
        case "convert":
            source = expr.args[0].dtype
            wide = f"from_{source.name}({args[0]})" if dtypes.is_half(source) else args[0]
            if source.kind == "b":
                # gcc vectorises a selection, but not a conversion from a mask.
                return f"{args[0]} ? {literal(1, expr.dtype)} : {literal(0, expr.dtype)}"
            return f"to_{expr.dtype.name}({wide})" if dtypes.is_half(expr.dtype) else wide
    return call(expr.data, expr.args[-1].dtype, *args)
