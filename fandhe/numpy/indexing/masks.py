"""Reading and writing by a mask, or by a choice for each element."""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.devices import is_traced
from fandhe.core.dtypes import BOOL, INT64
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.compaction import known_elements, select_true
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import selection
from fandhe.numpy.indexing.assignment import store, written
from fandhe.numpy.memory_order import with_order, with_ufunc_order
from fandhe.numpy.operands import along_axis, as_array, check_choice, normalize_axes, promoted
from fandhe.numpy.subscripts import assigned_value, concrete_mask
from fandhe.primitives import concatenation
from fandhe.primitives.checks import require
from fandhe.primitives.cumulative import cumsum_p
from fandhe.primitives.elementwise import convert

__all__ = ["choose", "compress", "extract", "piecewise", "place", "trim_zeros"]


def _mask(operation: str, x: ArrayLike) -> Array:
    return Array(convert(as_array(operation, x)._value, BOOL))


def _compress(
    operation: str,
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None,
    size: int | None,
    fill_value: ArrayLike,
) -> Array:
    mask, (value, axis) = _mask(operation, condition), along_axis(operation, a, axis)
    if mask.ndim != 1:
        raise ShapeError(f"{operation}: the condition {describe(mask)} is not a vector. Use xp.extract.")
    if mask.size > (length := value.shape[axis]):
        problem = f"the condition selects beyond the {length} elements of the axis."
        require(operation, ~mask[length:]._value, problem, IndexError)
    rows = manipulation.moveaxis(Array(value), axis, 0)
    chosen = select_true(operation, mask[:length], size).take(rows, fill_value)
    return with_order(manipulation.moveaxis(chosen, 0, axis), "C")


@names_its_errors
def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Array:
    """The slices of `a` along `axis`, or the elements of its flattening, where the vector `condition` holds.

    >>> compress([False, True, True], [5, 6, 7], size=3, fill_value=-1)
    Array([ 6,  7, -1], dtype=int64)
    """
    return _compress("compress", condition, a, axis, size, fill_value)


@names_its_errors
def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None
) -> Array:
    """The elements of `arr` where `condition` holds, with both flattened.

    >>> extract([[0, 1], [1, 0]], [[5, 6], [7, 8]])
    Array([6, 7], dtype=int64)
    """
    return _compress("extract", manipulation.ravel(condition), arr, None, size, fill_value)


@names_its_errors
def place(arr: Any, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Any:
    """Sets the elements of `arr` where `mask` holds to the first of `vals`, repeated as often as needed.

    See `put` for `inplace`.

    >>> x = creation.zeros(4)
    >>> place(x, [True, False, True, True], [5, 6])
    >>> x
    Array([5., 0., 6., 5.], dtype=float64)
    """
    arr = written("place", arr, inplace)
    target, chosen = as_array("place", arr), _mask("place", mask).ravel()
    values = Array(assigned_value("place", vals, target.dtype)).ravel()
    if chosen.size != target.size:
        raise ShapeError(f"place: the mask has {chosen.size} elements, but the array is {describe(target)}.")
    if not values.size:
        require("place", ~chosen._value, "there are no values to put in.")
    else:
        new = values[(Array(cumsum_p(convert(chosen._value, INT64), axis=0)) - 1) % values.size]
        store("place", arr, ew.where(chosen, new, target.ravel()).reshape(target.shape))
    return None if inplace else arr


@names_its_errors
def choose(a: ArrayLike, choices: Any, *, mode: str = "raise") -> Array:
    """For each element of `a`, the element of `choices[a]` at that position.

    A number out of range is an error, unless `mode` is "wrap" or "clip".

    >>> choose([1, 0, 1], [[1, 2, 3], [10, 20, 30]])
    Array([10,  2, 30], dtype=int64)
    """
    index = as_array("choose", a)
    if index.dtype.kind not in "biu":
        raise DTypeError(f"choose: the choice must be made by integers, not {describe(index)}.")
    if not (count := len(choices)):
        raise ShapeError("choose: there are no choices.")
    index = selection.apply_index_mode("choose", creation.astype(index, INT64), count, mode)
    require("choose", ((index >= 0) & (index < count))._value, f"a must be from 0 to {count - 1}.")
    index, *options = manipulation.broadcast_arrays(index, *map(Array, promoted("choose", *choices)))
    table = Array(concatenation.stack([each._value for each in options], 0))
    return with_ufunc_order(creation.copy(selection.take_along_axis(table, index[None], 0)[0]), a, *choices)


def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    """Each function or constant of `funclist` where its condition holds, and an extra one where none does.

    A function gets only its own elements. If the condition is compiled or batched it gets all of them, so it
    must then be elementwise.

    >>> piecewise([-2.0, 3.0], [[True, False]], [lambda x: x * x, 1.0])
    Array([4., 1.], dtype=float64)
    """
    array = as_array("piecewise", x)
    conditions = _mask("piecewise", condlist)
    if not conditions.ndim or (conditions.ndim == 1 and array.ndim):
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~conditions.any(0))
    elif len(funclist) != len(masks):
        raise ShapeError(f"piecewise: there are {len(funclist)} functions for {len(masks)} conditions.")
    result = creation.zeros_like(array)
    for mask, piece in zip(masks, funclist, strict=True):
        if (known := known_elements(mask._value)) is None:
            values = piece(array.ravel(), *args, **kw) if callable(piece) else piece
            new = Array(assigned_value("piecewise", values, array.dtype))
            mask = mask[(..., *[None] * (array.ndim - mask.ndim))]
            result[...] = ew.where(
                mask, new.reshape(array.shape) if new.size > 1 else new.reshape(()), result
            )
        elif known.any():
            result[mask] = piece(array[mask], *args, **kw) if callable(piece) else piece
    return result


def _is_for_poly1d() -> bool:
    return any(frame.f_code.co_qualname == "poly1d.__init__" for frame, _ in traceback.walk_stack(None))


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Any = None) -> Array:
    """A view of `filt` without the zeros at its front ("f"), its back ("b") or both, along each `axis`.

    >>> trim_zeros([0, 1, 0, 2, 0])
    Array([1, 0, 2], dtype=int64)
    """
    array, trim = as_array("trim_zeros", filt), str(trim).lower()
    check_choice("trim_zeros", "trim", trim, ("fb", "bf", "f", "b"))
    # `np.poly1d` trims its coefficients, which would drop the derivative of a leading one that is 0.
    if is_traced(array._value) and _is_for_poly1d():
        return array
    found, window = np.argwhere(concrete_mask("trim_zeros", array)), [slice(None)] * array.ndim
    for each in normalize_axes("trim_zeros", axis, array.ndim):
        start, stop = (found[:, each].min(), found[:, each].max() + 1) if len(found) else (0, 0)
        window[each] = slice(start if "f" in trim else 0, stop if "b" in trim or not len(found) else None)
    return array[tuple(window)]
