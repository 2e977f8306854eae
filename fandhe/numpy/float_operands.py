"""Operands of functions that compute in floating point, in at least single precision."""

from __future__ import annotations

import functools
from collections.abc import Callable

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import DType
from fandhe.core.errors import DTypeError
from fandhe.core.primitive import QUIET
from fandhe.core.spec import Value
from fandhe.numpy.memory_order import with_ufunc_order
from fandhe.numpy.operands import as_operands, cast, common_dtype, inexact_dtype, working_dtype
from fandhe.numpy.ragged.elementwise import any_ragged, elementwise
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert


def floating(operation: str, *xs: ArrayLike, real: bool = True) -> tuple[list[Value], DType]:
    """The operands in the dtype to compute in, and the dtype of the result."""
    operands = as_operands(operation, xs)
    dtype = inexact_dtype(common_dtype(*operands))
    # Straight to floating point, so that a Python integer need not fit the dtype of an integer array.
    values = [cast(operation, x, dtype) for x in operands]
    if real and dtype.kind == "c":
        raise DTypeError(f"{operation}: needs real operands, not {dtype}. Take xp.real or xp.abs first.")
    layout.broadcast_shapes(operation, *(value.shape for value in values))
    return [convert(value, working_dtype(dtype)) for value in values], dtype


def evaluate(operation: str, formula: Callable[..., Value], *xs: ArrayLike, real: bool = True) -> Array:
    """An elementwise `formula` over values, as a function of arrays."""
    if any_ragged(*xs):
        return elementwise(operation, functools.partial(evaluate, operation, formula, real=real), *xs)
    values, dtype = floating(operation, *xs, real=real)
    return with_ufunc_order(Array(convert(QUIET.copy().run(formula, *values), dtype)), *xs)
