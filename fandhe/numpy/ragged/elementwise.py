"""Elementwise functions of ragged arrays, and those that only make or rearrange one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from fandhe.core.array import Array, ArrayLike, fresh, view
from fandhe.core.dtypes import INT64, DType
from fandhe.core.errors import ShapeError, TracerConversionError
from fandhe.core.ownership import snapshot
from fandhe.core.ragged import Ragged, needs_static_shape
from fandhe.core.spec import Shape, Value
from fandhe.interpreters.affine import at_most
from fandhe.numpy import views
from fandhe.numpy.index_items import normalize_end
from fandhe.numpy.operands import as_operand
from fandhe.numpy.ragged import formulas
from fandhe.numpy.ragged.arrays import Lazy, computed, deferred, formula_of
from fandhe.numpy.ragged.formulas import Formula, Read
from fandhe.numpy.ragged.masks import Masked, common_selection, positional
from fandhe.numpy.regions import Axis, as_value, count_steps, larger, sized
from fandhe.primitives.checks import require

F = TypeVar("F", bound=Callable[..., Any])

RAGGED = frozenset({Lazy, Masked})


def any_ragged(*xs: object) -> bool:
    return not RAGGED.isdisjoint(map(type, xs))


def elementwise(
    operation: str,
    function: Callable[..., Array],
    *xs: ArrayLike,
    fill: int = 1,
    reads: tuple[Read, ...] = (),
) -> Array:
    """An elementwise function of static arrays, applied to operands that may be ragged.

    It sees `fill` in place of what a mask leaves out, so that it raises nothing and makes no NaN there.
    `reads` has any other arrays that it reads.
    """
    given = [as_operand(operation, x) for x in xs]
    if not any_ragged(*given):
        return function(*given)
    varies = [isinstance(x, Array) and x.ndim > 0 for x in given]
    arrays = [x for x, flag in zip(given, varies, strict=True) if flag]
    # Scalars stay as they are, and so keep their weak types.
    scalars = [None if flag else _frozen(x) for x, flag in zip(given, varies, strict=True)]

    def of_values(*values: Value) -> Value:
        rest = map(Array, values)
        return function(*(next(rest) if x is None else x for x in scalars))._value

    if (model := common_selection(arrays)) is not None:
        data = of_values(*(x._filled(fill) if isinstance(x, Masked) else x._value for x in arrays))
        return Masked(Array(data), model._mask, model._axis - model.ndim + data.ndim)
    dtype = of_values(*(np.zeros(0, x.dtype) for x in arrays)).dtype
    alike = formulas.broadcast(operation, [formula_of(operation, positional(x)) for x in arrays])
    formula = formulas.combined(of_values, dtype, alike)
    return deferred(formula._replace(reads=formula.reads + reads))


def maps_ragged(function: F) -> F:
    """Decorates an elementwise function that works on values, so that it takes ragged arrays too."""

    @functools.wraps(function)
    def mapping(*args: Any, **options: Any) -> Any:
        if RAGGED.isdisjoint(map(type, args)):
            return function(*args, **options)
        given: dict[Any, Any] = dict(enumerate(args)) | options
        keys = [key for key, x in given.items() if isinstance(x, (Array, np.ndarray, list, tuple))]

        def of_arrays(*arrays: Array) -> Any:
            named = given | dict(zip(keys, arrays, strict=True))
            return function(*[named.pop(i) for i in range(len(args))], **named)

        return elementwise(function.__name__, of_arrays, *map(given.get, keys))

    return cast(F, mapping)


def _frozen(x: ArrayLike) -> ArrayLike:
    return fresh(x, snapshot(x._value)) if isinstance(x, Array) else x


def conformed(other: ArrayLike, target: Array) -> ArrayLike:
    """The right-hand side of an in-place operator, with the very lengths of its target."""
    if (
        not isinstance(target, Lazy)
        or not isinstance(other, (Array, np.ndarray))
        or not 0 < other.ndim <= target.ndim
    ):
        return other
    return deferred(formulas.fitted(formula_of("assignment", positional(other)), target._region.axes))


def copy(x: Any) -> Array:
    if isinstance(x, Masked):
        return Masked(Array(snapshot(x._data._value)), x._mask, x._axis)
    # A formula would keep the old value of its array alive, and a copy is often made just before a write.
    return computed(x._formula())


def transposed(x: Any, order: Shape) -> Array:
    if isinstance(x, Masked):
        return Masked(view(x._data, views.Transposed(order), permutes=True), x._mask, order.index(x._axis))
    return Lazy(x._base, x._region.transposed(order), x._parts)


def complex_part(x: Any, imaginary: bool) -> Array:
    if x.dtype.kind != "c":
        return elementwise("imag", lambda each: each.imag, x) if imaginary else x
    lens = views.ComplexPart(imaginary)
    if isinstance(x, Masked):
        return Masked(view(x._data, lens), x._mask, x._axis)
    return Lazy(x._base, x._region, (lens,))


def reshaped(x: Array, shape: Any) -> Array:
    """A vector can be given axes of size 1, or a static shape."""
    sizes = [normalize_end(size) for size in (shape if isinstance(shape, Sequence) else (shape,))]
    long = [size for size in sizes if type(size) is not int or size != 1]
    is_static = all(type(size) is int and size >= 0 for size in sizes)
    if x.ndim != 1 or not (is_static or len(long) == 1):
        raise needs_static_shape("reshape")
    if is_static:
        static: Array = cast(Ragged, x)._with_shape("reshape", (math.prod(sizes),)).reshape(sizes)
        return static
    if type(long[0]) is not int or long[0] != -1:
        formulas.check_lengths(
            "reshape", as_operand("reshape", x.size == Array(as_value(math.prod(long))))._value
        )
    return x[tuple(slice(None) if size is long[0] else None for size in sizes)]


def _bounded(size: Any) -> Axis | None:
    axis = sized(None, 1, size, math.inf)  # type: ignore[arg-type]
    return axis if math.isfinite(axis.bound) else None


def full(operation: str, shape: Any, fill: Value, refusal: TracerConversionError) -> Array:
    """An array of a traced shape. Raises `refusal` unless the sizes have bounds, as a loop's index does."""
    axes = []
    for size in map(normalize_end, shape if isinstance(shape, Sequence) else [shape]):
        if (axis := _bounded(larger(size, 0))) is None or fill.shape:
            raise refusal from None
        if not at_most(0, size):
            require(
                operation, np.False_ if type(size) is int else size >= 0, "a size is negative.", ShapeError
            )
        axes.append(axis)
    return deferred(Formula(tuple(axes), fill.dtype, (), lambda: fill))


def arange(start: Any, stop: Any, step: Any, dtype: DType | None, refusal: TracerConversionError) -> Array:
    """The integers between traced ends. Raises `refusal` unless their number has a bound."""
    ends = [start, stop] if stop is not None else [0, start]
    is_integral = (
        isinstance(n, (int, np.integer)) or (isinstance(n, Array) and n.dtype.kind in "iu") for n in ends
    )
    if not all(is_integral) or not isinstance(step, (int, np.integer)) or not step:
        raise refusal from None
    first, last = map(normalize_end, ends)
    axis = _bounded(count_steps(larger(last - first if step > 0 else first - last, 0), abs(int(step))))
    if axis is None:
        raise refusal from None
    result = deferred(formulas.counting(axis, first, int(step)))
    return result if dtype is None or dtype == INT64 else result.astype(dtype)
