"""The options of a ufunc that choose its loop or its axes. NumPy itself checks them, on stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, AxisError, DTypeError
from fandhe.numpy.arrays import manipulation
from fandhe.numpy.operands import as_array, is_weak


def loop_dtypes(
    name: str, ufunc: np.ufunc, args: Sequence[Any], outs: Sequence[Any], signature: Any, casting: str
) -> tuple[dtypes.DType, ...]:
    """Those of the operands and results in the loop that NumPy would run. Raises if `casting` forbids it."""

    def kind(x: Any) -> Any:
        dtype = as_array(name, x).dtype
        return dtypes.PYTHON_TYPES[dtype.kind] if is_weak(x) and dtype.kind != "b" else dtype

    given = (*map(kind, args), *(None if out is None else out.dtype for out in outs))
    chosen = {} if signature is None else {"signature": signature}
    try:
        return ufunc.resolve_dtypes(given, casting=casting, **chosen)  # type: ignore[arg-type]
    except TypeError as error:
        raise DTypeError(f"{name}: {error}") from None
    except ValueError as error:
        raise ArgumentError(f"{name}: {error}") from None


def on_axes(
    name: str, ufunc: np.ufunc, function: Callable[..., Array], args: Sequence[Any], options: dict[str, Any]
) -> Array:
    """A product such as `matmul` or `vecdot`, with the `options` that say where its core axes are."""
    arrays = [as_array(name, x) for x in args]
    try:
        ufunc(*(np.ones((1,) * x.ndim) for x in arrays), **options)
    except np.exceptions.AxisError as error:
        raise AxisError(f"{name}: {error}") from None
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name}: {str(error).removeprefix(ufunc.__name__ + ': ')}") from None
    keeps = options.get("keepdims", False)
    given = options.get("axes") or [options.get("axis", -1)] * (2 + keeps)
    first, second, *rest = (tuple(each) if isinstance(each, tuple) else (each,) for each in given)
    pairs = zip(arrays, (first, second), strict=True)
    result = function(*(manipulation.moveaxis(x, axes, range(-len(axes), 0)) for x, axes in pairs))
    result, places = result[..., None] if keeps else result, rest[0] if rest else ()
    return manipulation.moveaxis(result, range(-len(places), 0), places) if places else result
