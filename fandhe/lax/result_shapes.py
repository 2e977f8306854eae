"""The shapes that convolutions and pooling give, which a layer needs before it has any input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core.dtypes import FLOAT32
from fandhe.core.spec import Shape
from fandhe.lax import convolution, geometry
from fandhe.lax.geometry import Padding, Window, per_axis
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import as_shape
from fandhe.transforms.tracing import ShapeDtypeStruct, eval_shape

__all__ = [
    "conv_general_shape_tuple", "conv_transpose_shape_tuple", "padtype_to_pads", "reduce_window_shape_tuple",
]  # fmt: skip


def _with_any_batch(
    conv: Callable[..., Any], lhs: Sequence[int], rhs: Sequence[int], layouts: Any, *options: Any
) -> Shape:
    """The batch's size is passed on unread, since a layer may have -1 for it."""
    numbers = convolution.conv_dimension_numbers(lhs, rhs, layouts)
    batch = numbers.lhs_spec[0]
    operands = (ShapeDtypeStruct(shape, FLOAT32) for shape in ((*lhs[:batch], 1, *lhs[batch + 1 :]), rhs))
    out = eval_shape(lambda x, w: conv(x, w, *options, dimension_numbers=numbers), *operands)
    return tuple(lhs[batch] if axis == numbers.out_spec[0] else n for axis, n in enumerate(out.shape))


def _windows(operation: str, shape: Sequence[int], padding: Padding, given: dict[str, Any]) -> list[Window]:
    sizes = as_shape(operation, [1 if n == -1 else n for n in shape])
    rows = zip(sizes, *(per_axis(operation, *item, len(sizes)) for item in given.items()), strict=True)
    axes = [Window(n, k, stride, 0, 0, *gaps) for n, k, stride, *gaps in rows]
    return geometry.with_padding(operation, axes, padding)


@names_its_errors
def conv_general_shape_tuple(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], window_strides: Sequence[int], padding: Padding,
    dimension_numbers: Any,
) -> Shape:  # fmt: skip
    """The shape of the result of `conv_general_dilated`.

    >>> conv_general_shape_tuple((-1, 9, 3), (3, 3, 4), (2,), "SAME", ("NWC", "WIO", "NWC"))
    (-1, 5, 4)
    """
    conv = convolution.conv_general_dilated
    return _with_any_batch(conv, lhs_shape, rhs_shape, dimension_numbers, window_strides, padding)


@names_its_errors
def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], window_strides: Sequence[int], padding: Padding,
    dimension_numbers: Any,
) -> Shape:  # fmt: skip
    """The shape of the result of `conv_transpose`."""
    conv = convolution.conv_transpose
    return _with_any_batch(conv, lhs_shape, rhs_shape, dimension_numbers, window_strides, padding)


def padtype_to_pads(
    in_shape: Sequence[int], window_shape: Sequence[int], window_strides: Sequence[int], padding: str
) -> list[tuple[int, int]]:
    """The `(low, high)` for each axis that "VALID", "SAME" or "SAME_LOWER" stands for."""
    given = {"window_shape": window_shape, "window_strides": window_strides}
    return [(w.low, w.high) for w in _windows("padtype_to_pads", in_shape, padding, given)]


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape of the result of `reduce_window`. A size of -1, for a batch that is not known, stays."""
    given: dict[str, Any] = {"window_dimensions": window_dimensions, "window_strides": window_strides}
    gaps = {"base_dilation": base_dilation, "window_dilation": window_dilation}
    windows = _windows("reduce_window_shape_tuple", operand_shape, padding, given | gaps)
    return tuple(-1 if n == -1 else w.positions for n, w in zip(operand_shape, windows, strict=True))
