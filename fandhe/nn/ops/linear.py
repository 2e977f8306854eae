"""The fully connected layer as a function."""

from __future__ import annotations

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.nn.operands import cast_result, check_broadcasts, promote_floats

__all__ = ["linear"]


def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Array:
    """`x @ weight + bias`. The weight is `[in, out]`, the transpose of PyTorch's.

    >>> linear([1.0, 2.0], [[1.0], [10.0]], [100.0])
    Array([121.], dtype=float64)
    """
    dtype, (x, weight, bias) = promote_floats(
        "linear", x, weight, bias, required=2, allow_complex=True, weight=1
    )
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[:1]:
        raise ShapeError(
            f"linear: the input {describe(x)} does not fit the weight {describe(weight)}. "
            "The weight is [in, out], and the last axis of the input must have size `in`."
        )
    y = x @ weight
    check_broadcasts("linear", "the bias", bias, y)
    return cast_result(y if bias is None else y + bias, dtype)
