"""GNU C, with the functions of `native/cpu/scalar.h`."""

from __future__ import annotations

import re
from functools import cache

from fandhe.backends.renderer.dialect import Dialect
from fandhe.compiler.ir import Nest
from fandhe.compiler.ir.expressions import Expr
from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.primitives.elementwise import Elementwise

# The functions of `native/cpu/vmath_derived.h`, and the steps of a loop that repay them.
_DERIVED = {"pow", "log2", "log10", "hypot", "atan2", "sinh", "cosh", "cbrt", "erfc"}
_DERIVED |= {"asin", "acos", "atan", "asinh", "acosh", "atanh"}
_LONG_LOOP = 16


class CDialect(Dialect):
    # A compiler keeps a _Bool as a vector mask, where it would pack a uint8_t into bytes.
    boolean_type = "_Bool"

    def complex_type(self, dtype: DType) -> str:
        return f"{self.storage_type(dtypes.real_dtype(dtype))} _Complex"

    def complex_literal(self, real: str, imag: str, dtype: DType) -> str:
        return f"__builtin_complex({real}, {imag})"

    def complex_part(self, z: str, part: str) -> str:
        return f"__{part}__ {z}"

    def non_finite(self, dtype: DType, *, nan: bool) -> str:
        suffix = "f" * (dtype.itemsize == 4)
        return f'__builtin_nan{suffix}("")' if nan else f"__builtin_inf{suffix}()"

    def convert(self, x: str, source: DType, target: DType) -> str:
        if source.kind == "b":
            # gcc vectorises a selection, but not a conversion from a mask.
            return f"{x} ? {self.literal(1, target)} : {self.literal(0, target)}"
        wide = f"from_{source.name}({x})" if dtypes.is_half(source) else x
        return f"to_{target.name}({wide})" if dtypes.is_half(target) else wide


C = CDialect()


def takes_angles(expr: Expr) -> bool:
    """Whether it calls `sin`, `cos` or `tan`, which set `far` for an angle past their vectorised range."""
    return expr.op == "apply" and _calls_trig(expr.data)


@cache
def _calls_trig(primitive: Elementwise) -> bool:
    return any(re.search(r"\b(sin|cos|tan)\(", text) for text in primitive.c.values())


def is_derived(expr: Expr) -> bool:
    return expr.op == "apply" and expr.data.name in _DERIVED


def wants_derived(nest: Nest) -> bool:
    """Whether vectors would beat libm, which is quicker on one number. A program never mixes the two."""
    if nest.ordered or nest.size < _LONG_LOOP:
        return False
    return any(expr.axes and is_derived(expr) for expr in nest.expressions)
