"""`xp.emath`: functions that turn complex outside their real domain.

A compiled or batched result is always complex, since its dtype cannot depend on the elements.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.namespaces import export_operations
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation
from fandhe.numpy.compaction import is_known_true
from fandhe.numpy.operands import as_array

__all__ = ["arccos", "arcsin", "arctanh", "log", "log2", "log10", "logn", "power", "sqrt"]


def _complex_if(operation: str, x: ArrayLike, outside: Callable[[Array], Array] = lambda x: x < 0) -> Array:
    array = as_array(operation, x)
    if array.dtype.kind == "c" or is_known_true(~outside(array)):
        return array
    return creation.astype(array, np.complex64 if array.dtype.char in "fbhBH" else np.complex128)


def _is_beyond_one(x: Array) -> Array:
    return abs(x) > 1


def sqrt(x: ArrayLike) -> Array:
    """The square root, which is complex if an element is negative.

    >>> sqrt([4.0, -4.0])
    Array([2.+0.j, 0.+2.j], dtype=complex128)
    """
    return ew.sqrt(_complex_if("sqrt", x))


def log(x: ArrayLike) -> Array:
    """The natural logarithm, which is complex if an element is negative."""
    return ew.log(_complex_if("log", x))


def log2(x: ArrayLike) -> Array:
    """`log` in base 2."""
    return ew.log2(_complex_if("log2", x))


def log10(x: ArrayLike) -> Array:
    """`log` in base 10."""
    return ew.log10(_complex_if("log10", x))


def logn(n: ArrayLike, x: ArrayLike) -> Array:
    """`log` in base `n`."""
    return log(x) / log(n)


def power(x: ArrayLike, p: ArrayLike) -> Array:
    """`x ** p`, which is complex if an element of `x` is negative."""
    exponent = as_array("power", p)
    return ew.pow(_complex_if("power", x), exponent if is_known_true(exponent.real >= 0) else exponent * 1.0)


def arccos(x: ArrayLike) -> Array:
    """The inverse cosine, which is complex if an element is outside `[-1, 1]`."""
    return ew.acos(_complex_if("arccos", x, _is_beyond_one))


def arcsin(x: ArrayLike) -> Array:
    """The inverse sine, which is complex if an element is outside `[-1, 1]`."""
    return ew.asin(_complex_if("arcsin", x, _is_beyond_one))


def arctanh(x: ArrayLike) -> Array:
    """The inverse hyperbolic tangent, which is complex if an element is outside `[-1, 1]`."""
    return ew.atanh(_complex_if("arctanh", x, _is_beyond_one))


export_operations(__name__)
