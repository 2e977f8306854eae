"""XLA's general convolution (strictly, cross-correlation), on the native channels-first kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.lax import geometry
from fandhe.lax.geometry import Padding, Window, per_axis
from fandhe.lax.shapes import dilated, rev
from fandhe.numpy.arithmetic.precision import with_precision
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import as_array, as_integers, check_choice, owned, promoted
from fandhe.primitives import layout
from fandhe.primitives.casts import convert, widen
from fandhe.primitives.spatial.convolution import conv_input_p, conv_p
from fandhe.transforms.options import as_count

__all__ = [
    "ConvDimensionNumbers", "conv", "conv_dimension_numbers", "conv_general_dilated",
    "conv_general_dilated_patches", "conv_transpose", "conv_with_general_padding",
]  # fmt: skip

_NAME = "conv_general_dilated"


class ConvDimensionNumbers(NamedTuple):
    """Axes: `(batch, feature, *spatial)` of the input and the result, `(out, in, *spatial)` of the kernel."""

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


def _from_letters(layouts: Sequence[str]) -> list[Shape]:
    """A layout with a wrong letter gets no axes. The kernel's gives the order of the spatial ones."""
    spatial = "".join(letter for letter in layouts[1] if letter not in "OI")
    pairs = zip(layouts, ("NC" + spatial, "OI" + spatial, "NC" + spatial), strict=True)
    return [
        tuple(map(given.index, order)) if sorted(given) == sorted(order) else () for given, order in pairs
    ]


def _dimension_numbers(operation: str, lhs: Sequence[int], rhs: Sequence[int], given: Any) -> list[Shape]:
    if not len(lhs) == len(rhs) >= 2:
        raise ShapeError(
            f"{operation}: the input and the kernel must have one rank, of 2 or more, not the shapes "
            f"{tuple(lhs)} and {tuple(rhs)}."
        )
    specs, axes = [], list(range(len(lhs)))
    if given is None or isinstance(given, ConvDimensionNumbers):
        specs = [as_integers(operation, spec) for spec in given or [axes] * 3]
    elif isinstance(given, (tuple, list)) and list(map(type, given)) == [str] * 3:
        specs = _from_letters(given)
    if list(map(sorted, specs)) != [axes] * 3:
        raise ArgumentError(
            f"{operation}: dimension_numbers must name each of {len(lhs)} axes once for the input, the "
            f"kernel and the result, as ('NHWC', 'HWIO', 'NHWC') does for 4, not {given!r}."
        )
    return specs


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """The axes that three layouts name. None means that the batch and the features come first.

    >>> conv_dimension_numbers((1, 8, 3), (5, 3, 4), ("NWC", "WIO", "NWC"))
    ConvDimensionNumbers(lhs_spec=(0, 2, 1), rhs_spec=(2, 1, 0), out_spec=(0, 2, 1))
    """
    specs = _dimension_numbers("conv_dimension_numbers", lhs_shape, rhs_shape, dimension_numbers)
    return ConvDimensionNumbers(*specs)


def _transposed(x: Value, w: Value, axes: Sequence[Window], groups: int) -> Value:
    """The convolution of a dilated input is the adjoint of a strided one, which skips the zeros."""
    (outputs, inputs), kernel = w.shape[:2], w.shape[2:]
    w = rev(Array(w), range(2, w.ndim))._value
    w = layout.move_axis(layout.reshape(w, (groups, outputs // groups, inputs, *kernel)), 2, 1)
    w = layout.reshape(w, (groups * inputs, outputs // groups, *kernel))
    params = geometry.as_params(axes) | {
        "stride": tuple(each.base_dilation for each in axes),
        "padding": tuple(each.span - 1 - each.low for each in axes),
    }
    return conv_input_p(w, x, groups=groups, zero_wins=False, **params)


def _channels_first(x: Value, w: Value, axes: Sequence[Window], groups: int) -> Value:
    shape = (x.shape[0], w.shape[0], *(each.positions for each in axes))
    if 0 in (*shape, *x.shape, *w.shape):
        return layout.full(shape, 0, x.dtype)
    if not axes:
        x, w = (layout.reshape(each, (*each.shape, 1)) for each in (x, w))
        return layout.reshape(_channels_first(x, w, [Window(1, 1)], groups), shape)
    is_dilated = any(each.base_dilation > 1 for each in axes)
    if is_dilated and all(each.stride == 1 and each.low < each.span for each in axes):
        return _transposed(x, w, axes, groups)
    if is_dilated or any(each.low < 0 for each in axes):
        x, axes = geometry.padded_input(_NAME, x, np.zeros((), x.dtype), axes)
    return conv_p(x, w, groups=groups, zero_wins=False, **geometry.as_params(axes))


def _check_groups(x: Value, w: Value, feature_groups: int, batch_groups: int) -> None:
    if min(feature_groups, batch_groups) > 1:
        raise ArgumentError(f"{_NAME}: only one of feature_group_count and batch_group_count may be above 1.")
    if x.shape[1] != w.shape[1] * feature_groups:
        raise ShapeError(
            f"{_NAME}: the input has {x.shape[1]} features, but the kernel takes {w.shape[1]} in each of "
            f"{feature_groups} groups. Check dimension_numbers, which by default put the features first."
        )
    if w.shape[0] % (feature_groups * batch_groups) or x.shape[0] % batch_groups:
        raise ShapeError(
            f"{_NAME}: {w.shape[0]} output features and a batch of {x.shape[0]} do not divide into "
            f"{feature_groups} feature groups and {batch_groups} batch groups."
        )


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The convolution of the input `lhs` with the kernel `rhs`, which is not flipped.

    `padding` is "VALID", "SAME", "SAME_LOWER", or a `(low, high)` for each spatial axis, which may be
    negative. `lhs_dilation` spreads the input out, as in a transposed convolution, and `rhs_dilation` the
    kernel. `dimension_numbers` gives the layouts, such as `("NHWC", "HWIO", "NHWC")`.

    >>> conv_general_dilated([[[1.0, 2.0, 3.0]]], [[[1.0, 10.0]]], (1,), "SAME")
    Array([[[21., 32.,  3.]]], dtype=float64)
    """
    feature_groups = as_count(_NAME, "feature_group_count", feature_group_count, 1)
    batch_groups = as_count(_NAME, "batch_group_count", batch_group_count, 1)

    def product(*operands: ArrayLike) -> Array:
        x, w = promoted(_NAME, *operands)
        x_spec, w_spec, out_spec = _dimension_numbers(_NAME, x.shape, w.shape, dimension_numbers)
        dtype, x, w = x.dtype, layout.transpose(widen(x), x_spec), layout.transpose(widen(w), w_spec)
        _check_groups(x, w, feature_groups, batch_groups)
        given = {"window_strides": window_strides, "lhs_dilation": lhs_dilation, "rhs_dilation": rhs_dilation}
        strides, spread, gaps = (per_axis(_NAME, *item, x.ndim - 2) for item in given.items())
        if isinstance(padding, str) and max(spread, default=1) > 1:
            raise ArgumentError(
                f"{_NAME}: with lhs_dilation, give the padding in numbers, or use conv_transpose."
            )
        rows = zip(x.shape[2:], w.shape[2:], strides, spread, gaps, strict=True)
        axes = [Window(n, k, stride, 0, 0, base, gap) for n, k, stride, base, gap in rows]
        if batch_groups > 1:
            batch, features, *spatial = x.shape
            x = layout.move_axis(layout.reshape(x, (batch_groups, batch // batch_groups, *x.shape[1:])), 0, 1)
            x = layout.reshape(x, (batch // batch_groups, batch_groups * features, *spatial))
        out = _channels_first(
            x, w, geometry.with_padding(_NAME, axes, padding), feature_groups * batch_groups
        )
        return owned(convert(layout.transpose(out, layout.inverse_permutation(out_spec)), dtype))

    return with_precision(_NAME, product, (lhs, rhs), precision, preferred_element_type)


@names_its_errors
def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` of `[batch, in, *spatial]` with a kernel `[out, in, *spatial]`."""
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(lhs, rhs, window_strides, padding, **options)


@names_its_errors
def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv`, with dilations."""
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation, **options)


def _inverse_padding(padding: str, span: int, stride: int) -> Shape:
    """The padding of the dilated input that undoes a convolution's "SAME" or "VALID"."""
    if padding == "VALID":
        return span - 1, max(span, stride) - 1
    total = span + stride - 2
    low = min((total + 1) // 2, span - 1)
    return low, total - low


@names_its_errors
def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Array:
    """The convolution of `lhs` spread out by `strides`. By default the features come last, as in "NHWC".

    With `transpose_kernel`, it is the gradient of a convolution with `rhs`. "SAME" and "VALID" are that
    convolution's padding. Numbers pad the spread input, unless `use_consistent_padding` makes them that too.

    >>> conv_transpose([[[1.0], [2.0]]], [[[1.0]], [[1.0]]], (2,), "SAME").ravel()
    Array([1., 1., 2., 2.], dtype=float64)
    """
    name = "conv_transpose"
    x, w = as_array(name, lhs), as_array(name, rhs)
    rank, spatial = w.ndim - 2, range(1, w.ndim - 1)
    if dimension_numbers is None:
        features_last = (0, rank + 1, *spatial)
        dimension_numbers = ConvDimensionNumbers(features_last, (rank + 1, rank, *range(rank)), features_last)
    numbers = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    outputs, inputs, *taps = numbers.rhs_spec
    strides, gaps = (
        per_axis(name, "strides", strides, rank),
        per_axis(name, "rhs_dilation", rhs_dilation, rank),
    )
    spans = [dilated(w.shape[axis], gap) for axis, gap in zip(taps, gaps, strict=True)]
    if isinstance(padding, str):
        check_choice(name, "padding, if a string,", padding, ("SAME", "VALID"))
        padding = [_inverse_padding(padding, *pair) for pair in zip(spans, strides, strict=True)]
    elif use_consistent_padding:
        pairs = zip(spans, geometry.explicit_padding(name, padding, rank), strict=True)
        padding = [(span - 1 - low, span - 1 - high) for span, (low, high) in pairs]
    if transpose_kernel:
        w, numbers = rev(w, taps), numbers._replace(rhs_spec=(inputs, outputs, *taps))
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(x, w, (1,) * rank, padding, strides, gaps, numbers, **options)


@names_its_errors
def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The windows that a convolution would read. The features of the result are `(feature, *tap)`, merged."""
    name = "conv_general_dilated_patches"
    x, kernel = as_array(name, lhs), as_integers(name, filter_shape)
    numbers = conv_dimension_numbers(x.shape, (1, 1, *kernel), dimension_numbers)
    if not (features := x.shape[numbers.lhs_spec[1]]):
        raise ShapeError(f"{name}: {describe(x)} has no features.")
    picks = np.eye(np.prod(kernel, dtype=int), dtype=x.dtype).reshape(-1, 1, *kernel)
    numbers = numbers._replace(rhs_spec=range(x.ndim))
    window = window_strides, padding, lhs_dilation, rhs_dilation, numbers
    w = np.concatenate([picks] * features)
    return conv_general_dilated(x, w, *window, features, 1, precision, preferred_element_type)
