"""JAX's two options for products: `precision` and `preferred_element_type`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.numpy.arrays.creation import astype
from fandhe.numpy.operands import as_array

_NAMES = ("default", "fastest", "bfloat16", "high", "bfloat16_3x", "tensorfloat32", "highest", "float32")


class Precision(enum.Enum):
    """The least precision that a product may have. All three get the full precision of the operands."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return cls(_NAMES.index(value) // 3) if value in _NAMES else None


def check_precision(operation: str, precision: Any) -> None:
    for each in precision if isinstance(precision, (tuple, list)) else [precision]:
        if not (each is None or isinstance(each, Precision) or (isinstance(each, str) and each in _NAMES)):
            raise ArgumentError(
                f"{operation}: precision must be a lax.Precision, a name such as 'highest', or a pair of "
                f"those, not {precision!r}."
            )


def with_precision(
    operation: str,
    product: Callable[..., Array],
    operands: Sequence[ArrayLike],
    precision: Any,
    preferred_element_type: Any,
) -> Array:
    """`product(*operands)`, summed in a dtype that holds the preferred one, and returned in that one."""
    check_precision(operation, precision)
    if preferred_element_type is None:
        return product(*operands)
    dtype = dtypes.as_dtype(operation, preferred_element_type)
    arrays = [as_array(operation, x) for x in operands]
    wide = dtypes.promote(dtype, *(x.dtype for x in arrays))
    return astype(product(*(astype(x, wide, copy=False) for x in arrays)), dtype, copy=False)
