"""NumPy orders complex numbers by their real parts, and then by their imaginary parts."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.adapt.calls import Function, callee
from fandhe.adapt.counterparts.numpy_calls import FALLBACKS, finished


def _compare(strict: Function, on_ties: Function, a: Any, b: Any) -> Any:
    result = xp.where(
        xp.real(a) == xp.real(b), on_ties(xp.imag(a), xp.imag(b)), strict(xp.real(a), xp.real(b))
    )
    return result & ~xp.isnan(a) & ~xp.isnan(b)


def _choose(strict: Function, a: Any, b: Any) -> Any:
    return xp.where(_compare(strict, strict, b, a) | (xp.isnan(b) & ~xp.isnan(a)), b, a)


def _position(sign: int, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    real, imag = sign * xp.real(a), sign * xp.imag(a)
    among_best = xp.where(real == xp.max(real, axis=axis, keepdims=True), imag, -np.inf)
    return xp.argmax(xp.where(xp.isnan(a), np.nan, among_best), axis=axis, keepdims=keepdims)


def _extreme(sign: int, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = xp.asarray(a)
    if axis is None:
        found = xp.ravel(a)[_position(sign, a)]
        return xp.reshape(found, (1,) * a.ndim) if keepdims else found
    found = xp.take_along_axis(a, _position(sign, a, axis, keepdims=True), axis=axis)
    return found if keepdims else xp.sum(found, axis=axis)


def _register(theirs: Any, ours: Function, arrays: int) -> None:
    def call(*args: Any, **kwargs: Any) -> Any:
        is_usual = len(args) <= 2 and kwargs.keys() <= {"axis", "keepdims"}
        if not is_usual or tuple in map(type, (*args[arrays:], *kwargs.values())):
            return NotImplemented
        is_complex = any(xp.asarray(x).dtype.kind == "c" for x in args[:arrays])
        return finished(ours(*args, **kwargs), ()) if is_complex else NotImplemented

    FALLBACKS[theirs] = call


for _strict, _loose, _sign in ((np.less, np.less_equal, -1), (np.greater, np.greater_equal, 1)):
    _ours, _name = getattr(xp, _strict.__name__), "max" if _sign > 0 else "min"
    _register(_strict, functools.partial(_compare, _ours, _ours), 2)
    _register(_loose, functools.partial(_compare, _ours, getattr(xp, _loose.__name__)), 2)
    _register(getattr(np, f"{_name}imum"), functools.partial(_choose, _ours), 2)
    _register(getattr(np, f"arg{_name}"), functools.partial(_position, _sign), 1)
    for _theirs in (_name, f"a{_name}"):
        _register(getattr(np, _theirs), functools.partial(_extreme, _sign), 1)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **options: Any) -> Any:
    if a_min is None or a_max is None:
        return NotImplemented
    return callee(np.minimum)(callee(np.maximum)(a, a_min), a_max, out=out, **options)


FALLBACKS[np.clip] = _clip
