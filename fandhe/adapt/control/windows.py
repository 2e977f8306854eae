"""Calls that need a static shape, on a slice such as `x[i:i + 3]`, which an end of `x` could cut short.

The slice is taken to have its full length, and that is checked when the program runs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt.values import ARRAYS, SEQUENCES
from fandhe.core.ragged import Ragged

# The functions whose vectors all have one length, so that any of traced length must have that of the others.
_ONE_LENGTH = {"array", "asarray", "cross", "polyfit", "solve"}


def _leaves(x: Any, depth: int = 2) -> list[Any]:
    return (
        [leaf for each in x for leaf in _leaves(each, depth - 1)] if depth and type(x) in SEQUENCES else [x]
    )


def _common_length(name: str, leaves: list[Any]) -> int | None:
    arrays = (x for x in leaves if (type(x) in ARRAYS or type(x) is np.ndarray) and x.ndim)
    lengths = {x.shape[-1] for x in arrays if type(x.shape[-1]) is int}
    lengths = lengths or ({3} if name == "cross" else set())
    return lengths.pop() if name in _ONE_LENGTH and len(lengths) == 1 else None


def _static(name: str, x: Any, length: int | None, depth: int = 2) -> Any:
    if depth and type(x) in SEQUENCES:
        return type(x)(_static(name, each, length, depth - 1) for each in x)
    if not isinstance(x, Ragged):
        return x
    return x._with_shape(name, x._full_shape() or (length,))


def call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`. If it refuses ragged arrays whose shapes can be told, it gets those."""
    try:
        return function(*args, **kwargs)
    except TypeError:
        leaves = _leaves((*args, *kwargs.values()))
        ragged, length = [x for x in leaves if isinstance(x, Ragged)], _common_length(name, leaves)
        if not ragged or not all(x._full_shape() or (length and x.ndim == 1) for x in ragged):
            raise
    named = {key: _static(name, x, length, 1) for key, x in kwargs.items()}
    return function(*_static(name, args, length), **named)


def retrying(function: Any, found: Callable[..., Any]) -> Callable[..., Any]:
    """`found`, by way of `call` if it stands for a function of NumPy's or SciPy's."""
    is_numerical = str(getattr(function, "__module__", "")).partition(".")[0] in ("numpy", "scipy")
    if not is_numerical or isinstance(function, type) or not hasattr(function, "__name__"):
        return found
    return functools.partial(call, function.__name__, found)
