"""Gives the functions of `fandhe.numpy` the rest of NumPy's options: `out`, `like`, `subok` and a ufunc's.

Operators, methods and NumPy's dispatch call the `plain` function under the wrapper, and so do not pay for it.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from fandhe.core.array import Array
from fandhe.numpy.dispatch.protocols import Function, call_with_options
from fandhe.numpy.dispatch.signatures import SignatureAdapter, unsupported_option

_OPTIONS = frozenset({"like", "out", "subok"})
_UFUNC_OPTIONS = frozenset(
    {"axes", "casting", "dtype", "keepdims", "order", "out", "signature", "subok", "where"}
)
# Those that have one of `_OPTIONS` in NumPy, besides the ufuncs.
_WITH_OPTIONS = frozenset(
    """
    all amax amin any argmax argmin around choose clip compress concat concatenate cumprod cumsum
    cumulative_prod cumulative_sum dot einsum isneginf isposinf max mean median min nanargmax nanargmin
    nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum
    nanvar outer percentile prod ptp quantile round stack std sum take trace var
    arange array asanyarray asarray ascontiguousarray asfortranarray empty eye fromfunction fromiter full
    identity ones require tri zeros
    broadcast_arrays broadcast_to copy empty_like full_like ones_like zeros_like
    """.split()  # noqa: SIM905
)


def _as_ufunc(ours: Function, ufunc: np.ufunc) -> Function:
    def general(args: tuple[Any, ...], outs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if not outs and _UFUNC_OPTIONS.isdisjoint(options):
            return ours(*args, **options)
        if len(outs) > ufunc.nout or (outs and "out" in options):
            raise TypeError(f"{ours.__name__}() takes {ufunc.nin} operands, and then its `out` once.")
        out = options.pop("out", outs + (None,) * (ufunc.nout - len(outs)))
        out = out if type(out) is tuple else (None,) * ufunc.nout if out is None else (out,)
        if len(out) != ufunc.nout:
            raise TypeError(f"{ours.__name__}: out must be a tuple of {ufunc.nout} arrays.")
        own = {name: options.pop(name) for name in options.keys() - _UFUNC_OPTIONS - {"axis"}}
        function = functools.partial(ours, **own)
        return call_with_options(ours.__name__, ufunc, function, args, options | {"out": out})

    # `fix`, which is `trunc` here, takes `x` by name.
    def unary(x: Any, *outs: Any, **options: Any) -> Any:
        return general((x,), outs, options) if outs or options else ours(x)

    def binary(x1: Any, x2: Any, /, *outs: Any, **options: Any) -> Any:
        return general((x1, x2), outs, options) if outs or options else ours(x1, x2)

    return unary if ufunc.nin == 1 else binary


def _as_function(ours: Function, theirs: Function) -> Function:
    adapter = SignatureAdapter(ours.__name__, theirs, lambda: ours)
    code = getattr(inspect.unwrap(ours), "__code__", None)
    most = math.inf if code is None or code.co_flags & inspect.CO_VARARGS else code.co_argcount

    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > most:  # In NumPy's order, `out` and what follows it may come by position too.
            return adapter(*args, **kwargs)
        if not kwargs:
            return ours(*args)
        if _OPTIONS.isdisjoint(kwargs):
            return ours(*args, **kwargs)
        if not isinstance(like := kwargs.pop("like", None), (Array, np.ndarray, type(None))):
            raise unsupported_option(ours.__name__, "like", like)
        kwargs.pop("subok", None)  # An `Array` has no subclasses of the user's.
        return adapter(*args, **kwargs) if "out" in kwargs else ours(*args, **kwargs)

    return function


def _wrapped(ours: Function, theirs: Function) -> Function:
    wrapper = _as_ufunc(ours, theirs) if isinstance(theirs, np.ufunc) else _as_function(ours, theirs)
    vars(functools.update_wrapper(wrapper, ours))["plain"] = ours
    # Pickle looks a function up by name in its own module. A ufunc's methods hold the plain one.
    setattr(sys.modules[ours.__module__], ours.__name__, wrapper)
    if isinstance(theirs, np.ufunc):
        ours.__qualname__ += ".plain"
    return wrapper


def with_options(functions: Mapping[str, Any]) -> dict[str, Any]:
    """`functions`, with those wrapped whose counterpart in NumPy has more options."""
    wrappers: dict[int, Function] = {}
    for name, ours in functions.items():
        theirs = vars(np).get(name)
        has_more = isinstance(theirs, np.ufunc) or name in _WITH_OPTIONS
        if has_more and theirs is not None and type(ours) is FunctionType and id(ours) not in wrappers:
            wrappers[id(ours)] = _wrapped(ours, theirs)
    return {name: wrappers.get(id(ours), ours) for name, ours in functions.items()}
