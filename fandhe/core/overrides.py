"""Types that override NumPy's operations (NEP 13 and NEP 18) to carry more than elements: units or labels."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fandhe.core.array import Array, Permuted, View, WeakScalar
from fandhe.core.errors import DTypeError

# The usual operands, which override nothing.
PLAIN = frozenset(
    {Array, View, Permuted, WeakScalar, np.ndarray, np.float32, np.float64, float, int, bool, complex}
)
# Besides the ufuncs, NumPy keeps labels through these. Its other functions convert their arguments.
_KEEP_LABELS = frozenset({
    *("angle", "argsort", "clip", "cumprod", "cumsum", "imag", "permute_dims", "real", "repeat", "round"),
    *("delete", "flip", "insert", "isneginf", "isposinf", "squeeze", "take", "ediff1d", "rollaxis",
      "trim_zeros"),
})  # fmt: skip


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _is_pandas(x: object) -> bool:
    return hasattr(type(x), "__pandas_priority__") and not isinstance(x, Array)


def is_xarray(x: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(x, (xarray.DataArray, xarray.Variable))


def _is_exempt(cls: type) -> bool:
    """Arrays that offer DLPack are elements alone. Masked arrays and matrices have their own errors."""
    return _package(cls) == "numpy" if issubclass(cls, np.ndarray) else hasattr(cls, "__dlpack__")


def overrides(cls: type, protocol: str) -> bool:
    """Whether `cls` has its own `__array_ufunc__`, which may be None, or its own `__array_function__`."""
    default = getattr(np.ndarray, protocol)
    return getattr(cls, protocol, default) is not default and not _is_exempt(cls)


def outranks(x: object) -> bool:
    """Whether `x` asks for operators in the older way, with an `__array_priority__` above an ndarray's."""
    priority = getattr(x, "__array_priority__", None)
    return isinstance(priority, (int, float)) and priority > 0 and not _is_exempt(type(x))


def holds_only_numpy(x: object) -> bool:
    """Whether `x` cannot wrap an `Array`, as pint's and xarray's types can."""
    return isinstance(x, np.ndarray) or _is_pandas(x) or _package(type(x)) == "polars"


def refuse_labels(operation: str, x: Any) -> None:
    """Raises if `x` has labels. The positions 0, 1, 2... that pandas gives by default are none."""
    if _is_pandas(x):
        default = sys.modules["pandas"].RangeIndex
        labelled = any(not axis.equals(default(len(axis))) for axis in getattr(x, "axes", ()))
    else:
        labelled = is_xarray(x) and x.ndim > 0
    if labelled:
        raise DTypeError(
            f"{operation}: this {type(x).__name__} would lose its labels. "
            "Pass xp.asarray(x) to match its elements by position."
        )


def refuse_alignment(operation: str, x: Any, y: Any) -> None:
    """Raises if pandas would match the elements of the two by their labels."""
    if _is_pandas(x) and _is_pandas(y):
        refuse_labels(operation, x)
        refuse_labels(operation, y)


def unwrapped(operation: str, x: Any) -> Any:
    """The array inside an xarray object, or else `x`. Raises if `operation` would lose what `x` carries."""
    if _is_pandas(x) or is_xarray(x):
        is_ufunc = isinstance(vars(np).get(operation), np.ufunc)
        if operation in _KEEP_LABELS or (is_ufunc and (operation != "matmul" or x.ndim > 1 or is_xarray(x))):
            refuse_labels(operation, x)
        return x if _is_pandas(x) else unwrapped(operation, x.data)
    name = type(x).__name__
    # A file's variable, which only describes its unit in a string, does not compute with it.
    if not all(isinstance(getattr(x, attribute, None), str | None) for attribute in ("unit", "units")):
        raise DTypeError(
            f"{operation}: this {name} would lose its unit. Pass its magnitude in a unit that you choose: "
            "x.m_as(unit) in pint, x.to_value(unit) in Astropy."
        )
    asks = overrides(type(x), "__array_ufunc__") or overrides(type(x), "__array_function__") or outranks(x)
    is_converted = operation == "asarray" or _package(type(x)) in ("dask", "polars")
    if asks and not is_converted and hasattr(x, "__array__"):
        raise DTypeError(
            f"{operation}: this {name} overrides NumPy's operations, so it may carry more than its elements. "
            "Pass xp.asarray(x) if they alone are meant."
        )
    return x
