"""NumPy's dispatch protocols: `np.sin(x)` and `np.sum(x)` on an `Array` run fandhe's functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core import pytree
from fandhe.core.array import Array
from fandhe.core.errors import TracerConversionError, UnsupportedError
from fandhe.core.trace import Tracer
from fandhe.numpy.methods import store


def _counterpart(module: str, name: str) -> Callable[..., Any] | None:
    found: Any = sys.modules["fandhe.numpy"]
    for part in (*module.split(".")[1:], name):
        found = getattr(found, part, None)
    return found if module.split(".")[0] == "numpy" and callable(found) else None


def _plain_numpy(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs what fandhe lacks in NumPy itself, which is safe only if nothing is traced."""
    leaves, structure = pytree.flatten((args, kwargs))
    for leaf in leaves:
        if isinstance(leaf, Array) and isinstance(leaf._value, Tracer):
            raise UnsupportedError(
                f"{name}: fandhe has no such function, or not with these options, and NumPy's own cannot see "
                f"a value traced by {leaf._value.trace.transform}. Write it with fandhe.numpy's functions."
            )
    plain: Any = structure.unflatten(np.asarray(x) if isinstance(x, Array) else x for x in leaves)
    return function(*plain[0], **plain[1])


def _array_ufunc(x: Array, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    name = f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    function = _counterpart("numpy", ufunc.__name__)
    if function is None or method != "__call__" or kwargs.keys() - {"out"}:
        return _plain_numpy(name, getattr(ufunc, method), args, kwargs)
    result = function(*args)
    if "out" not in kwargs:
        return result
    (out,) = kwargs["out"]
    if isinstance(out, Array):
        return store(name, out, result)
    if isinstance(result._value, Tracer):
        raise TracerConversionError(
            f"{name}: a NumPy array cannot be updated in place with a traced value. "
            "Write total = total + x, or make the array with np.zeros_like(x) or xp.zeros."
        )
    np.copyto(out, np.asarray(result))
    return out


def _array_function(x: Array, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    ours = _counterpart(function.__module__, function.__name__)
    if ours is None:
        return _plain_numpy(f"{function.__module__}.{function.__name__}", function, args, kwargs)
    return ours(*args, **kwargs)


for _name, _protocol in {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function}.items():
    setattr(Array, _name, _protocol)
