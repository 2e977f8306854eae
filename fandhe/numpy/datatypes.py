"""The dtypes, and questions about them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import (
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

from fandhe.core import dtypes, foreign
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import DType
from fandhe.core.spec import Shape
from fandhe.numpy.operands import as_operand, common_dtype, value_of

__all__ = [
    "bool",
    "complex64",
    "complex128",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "ndim",
    "result_type",
    "shape",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python scalars promote to."""

    def operand(x: Any) -> Any:
        if isinstance(x, Array) or type(x) in dtypes.DEFAULTS or foreign.is_foreign(x):
            return as_operand("result_type", x)
        return Array(np.zeros((), dtypes.as_dtype("result_type", x)))

    return common_dtype(*map(operand, arrays_and_dtypes))


def shape(x: ArrayLike, /) -> Shape:
    """The shape of anything that `asarray` takes."""
    found: Shape = value_of("shape", x).shape
    return found


def ndim(x: ArrayLike, /) -> int:
    """The number of axes of anything that `asarray` takes."""
    return len(shape(x))
