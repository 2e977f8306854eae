"""Type promotion, argument checks and the reduction of losses, for the functions of `nn`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, cast

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Shape, Spec, describe
from fandhe.numpy import operands
from fandhe.numpy.ufuncs import apply
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import chain, convert
from fandhe.primitives.indexing import check_range_p
from fandhe.transforms.boundary import follow
from fandhe.transforms.options import as_count

P = ParamSpec("P")
Sizes = int | Sequence[int]
check_choice = operands.check_choice
check_size = functools.partial(as_count, least=1)


def promote_floats(
    operation: str, *xs: ArrayLike, required: int = 1, allow_complex: bool = False, weight: int | None = None
) -> tuple[dtypes.DType, list[Any]]:
    """The dtype of the result, and the operands converted to the dtype to compute in.

    Operands after the first `required` may be None. Integers take the dtype of the floating-point operands.
    If the first operand is half precision, so is the result: activations then stay in half precision even
    when the parameters are float32. The operand at position `weight` stays in half precision, for `matmul` to
    widen.
    """
    given = [
        None if x is None and i >= required else operands.as_operand(operation, x) for i, x in enumerate(xs)
    ]
    inexact = [x for x in given if isinstance(x, Array) and dtypes.is_inexact(x.dtype)]
    dtype = operands.common_dtype(*inexact, 0.0)
    if dtype.kind == "c" and not allow_complex:
        raise DTypeError(f"{operation}: needs real operands, not {dtype}. Take xp.real or xp.abs first.")
    working = operands.working_dtype(dtype)
    if isinstance(given[0], Array) and dtypes.is_half(given[0].dtype) and dtype.kind != "c":
        dtype = given[0].dtype
    narrow = None if weight is None or working != dtypes.FLOAT32 else given[weight]
    if not (isinstance(narrow, Array) and dtypes.is_half(narrow.dtype)):
        weight = None
    return dtype, [
        x if x is None or i == weight else Array(operands.cast(operation, x, working))
        for i, x in enumerate(given)
    ]


def cast_result(x: Array, dtype: dtypes.DType) -> Array:
    """`x` converted to `dtype`, as a new `Array` that aliases no argument."""
    return operands.owned(convert(x._value, dtype))


def with_float_input(
    function: Callable[Concatenate[Array, P], Array],
) -> Callable[Concatenate[ArrayLike, P], Array]:
    """Wraps a function of one array in `promote_floats` and `cast_result`."""

    @functools.wraps(function)
    def wrapper(input: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Array:
        dtype, (x,) = promote_floats(function.__name__, input)
        return cast_result(function(x, *args, **kwargs), dtype)

    return cast("Callable[Concatenate[ArrayLike, P], Array]", wrapper)


def as_int64(operation: str, name: str, x: ArrayLike) -> Array:
    """`x` as int64."""
    array = operands.as_array(operation, x)
    if array.dtype.kind not in "iu":
        raise DTypeError(
            f"{operation}: {name} must be integers, not {describe(array)}. Convert with xp.astype."
        )
    return Array(convert(array._value, dtypes.INT64))


def check_indices(operation: str, name: str, x: Array, limit: int) -> Array:
    """The int64 array `x`, checked to lie in `[0, limit)`, compiled or not."""
    message = f"{operation}: {name} {{}} is out of range. It must be from 0 to {limit - 1}."
    return Array(check_range_p(x._value, low=0, high=limit, error=IndexError, message=message))


def raise_if(operation: str, wrong: ArrayLike, advice: str) -> None:
    """Raises `ArgumentError` if any element of `wrong` is true, compiled or not."""
    if wrong is not False:
        require(operation, ~operands.value_of(operation, wrong), advice)


def check_probability(operation: str, name: str, p: ArrayLike) -> None:
    shown = "" if isinstance(p, Array) else f", not {p}"
    raise_if(operation, (p < 0) | (p > 1) | (p != p), f"{name} must be from 0 to 1{shown}.")


def check_shape(operation: str, name: str, x: Array | None, shape: Shape, beside: Array) -> None:
    if x is not None and x.shape != shape:
        raise ShapeError(
            f"{operation}: beside {describe(beside)}, {name} must have shape {shape}, not {x.shape}."
        )


def check_broadcasts(operation: str, name: str, x: Array | None, to: Array | Spec) -> None:
    """Raises unless `x` broadcasts to the shape of `to`. This catches `[n]` against `[n, 1]`."""
    if x is None:
        return
    if x.ndim > to.ndim or any(a not in (1, b) for a, b in zip(x.shape[::-1], to.shape[::-1], strict=False)):
        raise ShapeError(
            f"{operation}: {name} {describe(x)} does not broadcast to {describe(to)}. "
            f"Give it shape {to.shape}."
        )


def check_rank(operation: str, x: Array, least: int, most: int | None, layout: str) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        raise ShapeError(f"{operation}: expected an array laid out as {layout}, not {describe(x)}.")


def per_axis(operation: str, name: str, value: Sizes, rank: int, least: int = 1) -> Shape:
    """One integer for each spatial axis, from an option that may give a single one for all."""
    listed = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    if len(listed) not in (1, rank):
        raise ArgumentError(f"{operation}: {name} must be one integer or {rank} of them, not {value!r}.")
    return tuple(check_size(operation, name, each, least=least) for each in listed) * (rank // len(listed))


def broadcast_along(x: Array, axis: int, rank: int) -> Array:
    """The vector `x`, shaped to broadcast along one of `rank` axes."""
    return xp.reshape(x, (x.size, *(1,) * (rank - 1 - axis)))


def key_beside(operation: str, key: ArrayLike, x: Array) -> ArrayLike:
    """The key that training needs, where `x` is, so that its samples are drawn there."""
    if key is None:
        raise ArgumentError(
            f"{operation}: training draws random numbers. Pass key=random.key(...), or training=False."
        )
    return follow(operation, x, key)[0]


def masked_multiply(x: ArrayLike, gate: ArrayLike) -> Array:
    """`x * gate`, and 0 where `gate` is 0, even if `x` is NaN or infinite."""
    return apply(chain, x, gate)


def reduce_loss(operation: str, losses: Array, reduction: str, weights: Array | None = None) -> Array:
    """The losses, their sum or their mean. With `weights`, the mean divides by their sum."""
    check_choice(operation, "reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        return losses
    if reduction == "sum":
        return xp.sum(losses)
    return xp.mean(losses) if weights is None else xp.sum(losses) / xp.sum(weights)


def loss_operands(operation: str, input: ArrayLike, **others: ArrayLike) -> list[Any]:
    """The operands of a loss in one dtype, each of `others` checked to broadcast to `input`."""
    _, arrays = promote_floats(operation, input, *others.values(), required=2)
    for name, other in zip(others, arrays[1:], strict=True):
        check_broadcasts(operation, name, other, arrays[0])
    return arrays
