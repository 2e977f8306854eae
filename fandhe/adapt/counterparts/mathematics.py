"""Counterparts of `math` and `cmath`. They raise what Python's do, wherever the values are known."""

from __future__ import annotations

import cmath
import functools
import math
import statistics
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.adapt import refusals
from fandhe.adapt.calls import Function, callee, counterpart, replace, special
from fandhe.adapt.counterparts import numpy_calls  # noqa: F401  (It has the counterparts of ufuncs.)
from fandhe.adapt.counterparts.built_ins import piecewise_constant, to_complex, to_float
from fandhe.adapt.idioms.bisection import note_decision
from fandhe.adapt.items import iterable
from fandhe.adapt.operators import OPERATORS
from fandhe.adapt.shadows import live
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    Subclassed,
    arrays_in,
    known_number,
    known_value,
    number_of,
    weak,
)
from fandhe.core.array import Array, WeakScalar
from fandhe.core.dtypes import FLOAT64
from fandhe.core.trace import Tracer
from fandhe.transforms.stop_gradient import stop_gradient

_BOTH = "acos acosh asin asinh atan atanh cos cosh exp log10 sin sinh sqrt tan tanh".split()  # noqa: SIM905
_REAL = "atan2 cbrt copysign exp2 expm1 fabs fmod log1p log2".split()  # noqa: SIM905
_SCALARS = (Array, WeakScalar)
# The functions that give a number for every finite argument.
_TOTAL = {math.sin, math.cos, math.tanh, math.atan, math.atan2, math.fabs, math.hypot, math.erf, math.erfc}


def _numeric(theirs: Function, ours: Function, convert: Function = to_float) -> None:
    can_fail = theirs not in _TOTAL
    finish: Function = (lambda pair: tuple(map(weak, pair))) if theirs in (math.modf, cmath.polar) else weak

    def call(*args: Any) -> Any:
        if len(args) == 1 and type(x := args[0]) in _SCALARS and convert is to_float:
            value = x._value
            if value.dtype is FLOAT64 and not value.shape and isinstance(value, Tracer):
                if can_fail and (number := known_number(x)) is not None:
                    theirs(number)
                elif can_fail and refusals.GUARDED:
                    refusals.require_defined(theirs.__name__, ours(x), args)
                return finish(ours(x if type(x) is Array else Array(value)))
        if ATOMS.issuperset(map(type, args)):
            return theirs(*args)
        args = tuple(map(convert, args))
        if WeakScalar not in map(type, args):
            return theirs(*args)
        if can_fail and None not in (known := tuple(map(known_number, args))):
            theirs(*known)
        elif can_fail and refusals.GUARDED and finish is weak:
            refusals.require_defined(theirs.__name__, ours(*args), args)
        return finish(ours(*args))

    replace(theirs, call)


def _log(x: Any, base: Any = None) -> Any:
    return xp.log(x) if base is None else xp.log(x) / xp.log(base)


def _gamma(x: Any) -> Any:
    is_negative = (x < 0) & (xp.floor(x) % 2 == 1)
    return xp.where(is_negative, -1.0, 1.0) * xp.exp(xp.special.gammaln(x))


def _hypot(*sides: Any) -> Any:
    return functools.reduce(xp.hypot, sides) if len(sides) > 1 else xp.abs(sides[0])


for _name in _BOTH:
    _numeric(getattr(cmath, _name), getattr(xp, _name), to_complex)
for _name in _BOTH + _REAL:
    _numeric(getattr(math, _name), getattr(xp, _name))
_numeric(math.log, _log)
_numeric(math.pow, xp.pow)
_numeric(math.hypot, _hypot)
_numeric(math.degrees, lambda x: x * (180 / math.pi))
_numeric(math.radians, lambda x: x * (math.pi / 180))
_numeric(math.erf, lambda x: xp.special.erf(x))
_numeric(math.erfc, lambda x: xp.special.erfc(x))
_numeric(math.lgamma, lambda x: xp.special.gammaln(x))
_numeric(math.gamma, lambda x: getattr(xp.special, "gamma", _gamma)(x))
_numeric(math.modf, lambda x: (x - xp.trunc(x), xp.trunc(x)))
_numeric(math.remainder, lambda x, y: x - xp.round(x / y) * y)
_numeric(cmath.log, _log, to_complex)
_numeric(cmath.phase, xp.angle, to_complex)
_numeric(cmath.polar, lambda z: (xp.abs(z), xp.angle(z)), to_complex)
_numeric(cmath.rect, lambda r, angle: r * xp.exp(1j * angle))
_numeric(vars(statistics)["_normal_dist_inv_cdf"], lambda p, mean, sd: mean + sd * xp.special.ndtri(p))
if hasattr(math, "fma"):
    _numeric(math.fma, lambda x, y, z: x * y + z)


def _deciding(theirs: Function) -> None:
    """`theirs` compares its arguments, or reads their signs."""
    ours = callee(theirs)

    def call(*args: Any, **kwargs: Any) -> Any:
        note_decision(*map(live, args))
        return ours(*args, **kwargs)

    replace(theirs, call)


for _function in (math.copysign, np.copysign, np.sign, np.signbit, np.heaviside):
    _deciding(_function)
for _comparison in (np.less, np.less_equal, np.greater, np.greater_equal):
    _deciding(_comparison)


def _stepwise(theirs: Function, ours: Function, is_integer: bool) -> None:
    def call(x: Any, /) -> Any:
        if type(x) is Subclassed and not is_integer:
            x = number_of(x)
        if type(x := live(x)) not in ARRAYS:
            follow = special(x, f"__{theirs.__name__}__") if is_integer and type(x) not in ATOMS else None
            return theirs(x) if follow is None else follow()
        return piecewise_constant(theirs, ours, x, is_integer)

    replace(theirs, call)


for _name in ("floor", "ceil", "trunc"):
    _stepwise(getattr(math, _name), getattr(xp, _name), True)
for _name in ("isnan", "isinf", "isfinite"):
    _stepwise(getattr(math, _name), getattr(xp, _name), False)
    _stepwise(getattr(cmath, _name), getattr(xp, _name), False)
_stepwise(math.ulp, lambda x: refusals.call_opaque(math.ulp, refusals.COMPILED, x), False)


def _isclose(theirs: Function) -> None:
    def call(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
        a, b = live(number_of(a)), live(number_of(b))
        known = list(map(known_value, (a, b, rel_tol, abs_tol)))
        if not any(x is None for x in known) or not arrays_in((a, b, rel_tol, abs_tol)):
            return theirs(known[0], known[1], rel_tol=known[2], abs_tol=known[3])
        limit = xp.maximum(rel_tol * xp.maximum(xp.abs(a), xp.abs(b)), abs_tol)
        return weak((a == b) | ((xp.abs(a - b) <= limit) & xp.isfinite(a - b)))

    replace(theirs, call)


_isclose(math.isclose)
_isclose(cmath.isclose)


@counterpart(math.ldexp)
def _ldexp(x: Any, i: Any, /) -> Any:
    x = to_float(x)
    return x * 2.0 ** (i // 2) * 2.0 ** (i - i // 2) if type(x) is WeakScalar else math.ldexp(x, i)


@counterpart(math.nextafter)
def _nextafter(x: Any, y: Any, /, **steps: Any) -> Any:
    x, y = to_float(x), known_value(to_float(y))
    if type(x) is not WeakScalar or (known := known_value(x)) is None:
        return math.nextafter(x, y, **steps)
    return x + (math.nextafter(known, y, **steps) - known)


@counterpart(math.frexp)
def _frexp(x: Any, /) -> Any:
    x = to_float(x)
    exponent = math.frexp(x if (known := known_value(x)) is None else known)[1]
    return _ldexp(x, -exponent), exponent


@counterpart(math.fsum)
def _fsum(items: Any, /) -> Any:
    terms = list(map(to_float, iterable(items)))
    if WeakScalar not in map(type, terms):
        return math.fsum(terms)
    # Knuth's TwoSum gives what rounding loses, which has no derivative.
    total, lost = terms[0], 0.0
    for term in terms[1:]:
        new = total + term
        part = new - total
        total, lost = new, lost + ((total - (new - part)) + (term - part))
    return weak(total + xp.where(xp.isfinite(lost), stop_gradient(lost), 0.0))


@counterpart(math.prod)
def _prod(items: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(OPERATORS["mul"], iterable(items), start)


@counterpart(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    p, q = (list(map(to_float, iterable(point))) for point in (p, q))
    if not arrays_in((p, q)) or len(p) != len(q):
        return math.dist(list(map(known_value, p)), list(map(known_value, q)))
    return weak(_hypot(*(a - b for a, b in zip(p, q, strict=True))))


def _statistic(theirs: Function, ours: Function) -> None:
    """`statistics` computes with exact fractions, which have no derivative."""

    def call(data: Any, *args: Any, **kwargs: Any) -> Any:
        data = list(iterable(data))
        if not arrays_in((data, args, kwargs)):
            return theirs(data, *args, **kwargs)
        theirs([0.0] * len(data))  # its error, if there are too few
        return weak(ours(xp.asarray(data), *args, *kwargs.values()))

    replace(theirs, call)


def _variance(x: Any, centre: Any = None, ddof: int = 0) -> Any:
    return xp.sum((x - (xp.mean(x) if centre is None else centre)) ** 2) / (len(x) - ddof)


def _harmonic_mean(x: Any, weights: Any = None) -> Any:
    return 1 / xp.average(1 / x, weights=weights)


_statistic(statistics.mean, xp.mean)
_statistic(statistics.harmonic_mean, _harmonic_mean)
_statistic(statistics.pvariance, _variance)
_statistic(statistics.variance, lambda x, centre=None: _variance(x, centre, 1))
_statistic(statistics.pstdev, lambda x, centre=None: xp.sqrt(_variance(x, centre)))
_statistic(statistics.stdev, lambda x, centre=None: xp.sqrt(_variance(x, centre, 1)))

if hasattr(math, "sumprod"):

    @counterpart(math.sumprod)
    def _sumprod(p: Any, q: Any, /) -> Any:
        p, q = list(iterable(p)), list(iterable(q))
        if ATOMS.issuperset(map(type, p + q)) or len(p) != len(q):
            return math.sumprod(p, q)  # type: ignore[attr-defined]
        return functools.reduce(OPERATORS["add"], map(OPERATORS["mul"], p, q))
