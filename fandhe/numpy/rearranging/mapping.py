"""Calls a Python function for each element or axis of an array."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError, TracerConversionError
from fandhe.core.spec import Shape, Value, describe
from fandhe.interpreters.batch import BatchTrace, with_batch_axis
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.index_items import is_unknown
from fandhe.numpy.indexing import index_arrays
from fandhe.numpy.operands import as_array, as_integers, normalize_axis, value_of
from fandhe.primitives import layout

__all__ = ["apply_over_axes", "fromfunction", "ndenumerate", "vectorize"]

_AXES = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = rf"{_AXES}(?:,{_AXES})*->{_AXES}(?:,{_AXES})*"


def apply_over_axes(func: Callable[[Array, int], ArrayLike], a: ArrayLike, axes: Any) -> Array:
    """`func(a, axis)` for each of `axes` in turn. An axis that it removes is put back, with size 1.

    >>> apply_over_axes(np.sum, [[1, 2], [3, 4]], [0, 1])
    Array([[10]], dtype=int64)
    """
    array = as_array("apply_over_axes", a)
    for given in as_integers("apply_over_axes", axes):
        axis = normalize_axis("apply_over_axes", given, array.ndim)
        found = as_array("apply_over_axes", func(array, axis))
        if found.ndim not in (array.ndim, array.ndim - 1):
            raise ShapeError(f"apply_over_axes: the function gave {describe(found)} for {describe(array)}.")
        array = found if found.ndim == array.ndim else manipulation.expand_dims(found, axis)
    return array


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """`function` of the coordinates of an array of `shape`, one argument for each axis.

    >>> fromfunction(lambda i: i * i, (3,))
    Array([0., 1., 4.], dtype=float64)
    """
    return function(*index_arrays.indices(shape, dtype), **kwargs)


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[Shape, Array]]:
    """Each position of `arr`, with the element there."""
    array = as_array("ndenumerate", arr)
    return ((place, array[place]) for place in np.ndindex(array.shape))


def _core_axes(signature: str) -> list[list[list[str]]]:
    """The names of the core axes of each input, and those of each output."""
    text = re.sub(r"\s", "", signature)
    if not re.fullmatch(_SIGNATURE, text):
        raise ArgumentError(f'vectorize: {signature!r} is not a signature such as "(m,n),(n)->(m)".')
    return [[re.findall(r"\w+", axes) for axes in re.findall(_AXES, side)] for side in text.split("->")]


def _leading_shape(shape: Shape, names: list[str], sizes: dict[str, int]) -> Shape:
    """`shape` without its core axes, whose sizes must agree with those seen before."""
    split = len(shape) - len(names)
    if split < 0 or any(sizes.setdefault(name, n) != n for name, n in zip(names, shape[split:], strict=True)):
        raise ShapeError(f"vectorize: shape {shape} does not fit the core axes {names}, given {sizes}.")
    return shape[:split]


def _columns(apply: Callable[..., tuple[Any, ...]], arrays: list[Array], shape: Shape) -> Sequence[Any]:
    """For each result of `apply`, its values at all the places of `shape`, which leads each array's shape."""
    if (count := math.prod(shape)) > 1 and any(is_unknown(x._value) for x in arrays):

        def batched(*values: Value) -> list[Value]:
            return [value_of("vectorize", y) for y in apply(*map(Array, values))]

        rows = [layout.reshape(x._value, (count, *x.shape[len(shape) :])) for x in arrays]
        with contextlib.suppress(TracerConversionError):
            outs = zip(*BatchTrace("vectorize").run(batched, rows, [True] * len(rows)), strict=True)
            return [Array(with_batch_axis(*out, count)) for out in outs]
    return list(zip(*(apply(*(x[place] for x in arrays)) for place in np.ndindex(shape)), strict=True))


class vectorize:
    """Calls `pyfunc` on each element of its broadcast arguments, or on each core array of a `signature`.

    The loop is Python's, so under `grad` the function may branch on its arguments. `fd.vmap` is much faster.
    Under `jit` or `vmap`, the function is traced once for all the elements, unless it needs a known one.
    Without `otypes`, the results have their common dtype, rather than that of the first as in NumPy.

    >>> vectorize(lambda x: x if x > 0 else 0)([-1.5, 2.5])
    Array([0. , 2.5], dtype=float64)
    """

    def __init__(
        self,
        pyfunc: Any = None,
        otypes: Any = None,
        doc: str | None = None,
        excluded: Collection[int | str] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        functools.update_wrapper(self, pyfunc, updated=())
        self.pyfunc, self.otypes, self.signature = pyfunc, otypes, signature
        self.excluded = set(excluded or ())
        self._core = _core_axes(signature) if signature else None
        self.__doc__ = doc or self.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is None:  # a decorator with options
            (function,) = args
            return vectorize(function, self.otypes, None, self.excluded, signature=self.signature)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        arrays = {key: as_array("vectorize", x) for key, x in given.items() if key not in self.excluded}
        inputs, outputs = self._core or ([[]] * len(arrays), None)
        if len(inputs) != len(arrays):
            raise TypeError(f"vectorize: the signature has {len(inputs)} inputs, not {len(arrays)}.")
        sizes: dict[str, int] = {}
        leading = [
            _leading_shape(x.shape, names, sizes) for x, names in zip(arrays.values(), inputs, strict=True)
        ]
        shape = manipulation.broadcast_shapes(*leading)
        for (key, x), own in zip(arrays.items(), leading, strict=True):
            arrays[key] = manipulation.broadcast_to(x, shape + x.shape[len(own) :])

        def apply(*elements: Array) -> tuple[Any, ...]:
            call = given | dict(zip(arrays, elements, strict=True))
            found = self.pyfunc(*(call[i] for i in range(len(args))), **{key: call[key] for key in kwargs})
            return found if isinstance(found, tuple) else (found,)

        if not (count := math.prod(shape)) and self.otypes is None:
            raise ShapeError("vectorize: arguments with no elements need otypes=.")
        columns = _columns(apply, list(arrays.values()), shape) if count else [()] * len(self.otypes)
        results = []
        for i, column in enumerate(columns):
            stacked = creation.asarray(column, None if self.otypes is None else self.otypes[i])
            names = outputs[i] if outputs else []
            if count and _leading_shape(stacked.shape[1:], names, sizes):
                raise ShapeError(
                    f"vectorize: the function gave shape {stacked.shape[1:]}. Say so in signature=."
                )
            results.append(manipulation.reshape(stacked, (*shape, *(sizes.get(name, 0) for name in names))))
        return tuple(results) if len(results) > 1 else results[0]
