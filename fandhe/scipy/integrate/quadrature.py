"""Adaptive integrals of functions: their arguments and results."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ConvergenceError, DTypeError
from fandhe.scipy.integrate.panels import POINTS, Integral
from fandhe.scipy.iteration import Function, as_double, differentiable_if, is_known, require, with_args
from fandhe.scipy.options import refuse
from fandhe.scipy.results import Result

_FAILURE = (
    "the integral did not converge. It may diverge or oscillate too fast. Raise limit, or list the "
    "singularities in points."
)


class Info(Result):
    """How many times the integrand was evaluated (`neval`), in how many panels (`last`), and `success`."""


def _integrate(
    operation: str, f: Function, a: Any, b: Any, points: Any, tolerances: tuple[Any, Any], capacity: int
) -> Any:
    a, b, shapes = xp.reshape(as_double(a), ()), xp.reshape(as_double(b), ()), []
    low, high = xp.where(a <= b, a, b), xp.where(a <= b, b, a)
    inner = xp.sort(xp.reshape(as_double([] if points is None else points), (-1,)))
    knots = xp.concat(
        [low[None], xp.where(inner < low, low, xp.where(inner > high, high, inner)), high[None]]
    )

    def flat(x: Array) -> Array:
        shapes.append((value := as_double(f(x))).shape)
        return xp.reshape(value, (-1,))

    found = Integral(flat, knots).evaluate(operation, *tolerances, capacity)
    value = xp.reshape(xp.where(a <= b, 1, -1) * found["value"], shapes[0])
    info = Info(neval=POINTS * (2 * found["count"] - 2), last=found["count"], success=found["converged"])
    return found | {"value": differentiable_if(operation, found["converged"], value), "info": info}


def _report(operation: str, converged: Array) -> None:
    """Compiled code cannot warn, so it raises."""
    if not is_known(converged):
        require(operation, converged, _FAILURE, ConvergenceError)
    elif not converged:
        category = getattr(sys.modules.get("scipy.integrate"), "IntegrationWarning", UserWarning)
        warnings.warn(f"{operation}: {_FAILURE}", category, stacklevel=4)


def _weighted(f: Function, weight: str, wvar: Any, a: Any, b: Any) -> Function:
    refuse("quad", **{f"weight={weight!r}": weight == "cauchy"})
    if weight in ("cos", "sin"):
        return lambda x: f(x) * getattr(xp, weight)(wvar * x)
    logarithms = {"alg": (), "alg-loga": (a,), "alg-logb": (b,), "alg-log": (a, b)}
    if weight not in logarithms:
        raise ArgumentError(f"quad: {weight!r} is not a recognized weighting function.")

    def integrand(x: Array) -> Any:
        factors = [xp.log(xp.abs(x - end)) for end in logarithms[weight]]
        return functools.reduce(xp.multiply, factors, f(x) * (x - a) ** wvar[0] * (b - x) ** wvar[1])

    return integrand


def quad(
    func: Function,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: int = 0,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Any = None,
    weight: str | None = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[Any, ...]:
    """The integral of `func` from `a` to `b`, which may be infinite, and an estimate of its error.

    It is differentiable in the limits, `points`, `args` and whatever `func` closes over. Each of SciPy's
    `limit` subintervals counts as eight, since nothing is extrapolated. A failure warns, or under `jit` or
    `vmap` raises.

    >>> import fandhe as fd
    >>> fd.grad(lambda k: quad(lambda x: xp.exp(-k * x), 0, xp.inf)[0])(2.0).round(9)
    Array(-0.25, dtype=float64)
    """
    refuse("quad", wopts=wopts, maxp1=maxp1 != 50, limlst=limlst != 50)
    call = with_args(func, args)

    def scalar(x: Array) -> Array:
        value = xp.reshape(as_double(call(x)), ())
        if value.dtype.kind == "c" and not complex_func:
            raise DTypeError("quad: the integrand is complex. Pass complex_func=True.")
        return value

    integrand = scalar if weight is None else _weighted(scalar, weight, wvar, a, b)
    found = _integrate("quad", integrand, a, b, points, (epsabs, epsrel), 8 * limit)
    if not full_output:
        _report("quad", found["converged"])
        return found["value"], found["error"]
    has_failed = is_known(found["converged"]) and not found["converged"]
    return found["value"], found["error"], found["info"], *[_FAILURE] * has_failed


def quad_vec(
    f: Function,
    a: Any,
    b: Any,
    epsabs: float = 1e-200,
    epsrel: float = 1e-8,
    norm: str = "2",
    cache_size: float = 100e6,
    limit: int = 10000,
    workers: Any = 1,
    points: Any = None,
    quadrature: str | None = None,
    full_output: bool = False,
    *,
    args: Any = (),
) -> tuple[Any, ...]:
    """As `quad`, for a function that gives arrays. It uses at most 1,000 panels."""
    refuse("quad_vec", quadrature=quadrature, norm=norm != "2")
    found = _integrate("quad_vec", with_args(f, args), a, b, points, (epsabs, epsrel), min(limit, 1000))
    if not full_output:
        _report("quad_vec", found["converged"])
    return found["value"], found["error"], *[found["info"]] * full_output


def nquad(
    func: Function, ranges: Sequence[Any], args: Any = None, opts: Any = None, full_output: bool = False
) -> tuple[Any, ...]:
    """The integral of `func(x0, x1, ...)` over `ranges`, the innermost first, and the outermost one's error.

    A range, or the options of `quad` for it, may be a function of the outer variables and `args`.
    """
    refuse("nquad", full_output=full_output)
    options = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts

    def over(depth: int, *outer: Any) -> tuple[Any, ...]:
        limits, own = (each(*outer) if callable(each) else each for each in (ranges[depth], options[depth]))
        return quad(
            (lambda *xs: over(depth - 1, *xs)[0]) if depth else func, limits[0], limits[1], outer, **own
        )

    return over(len(ranges) - 1, *(() if args is None else args))


def _range(low: Any, high: Any, count: int) -> Function:
    """Limits that are numbers, or functions of the `count` outer variables with the outermost first."""
    return lambda *outer: [each(*outer[:count][::-1]) if callable(each) else each for each in (low, high)]


def dblquad(
    func: Function,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
) -> tuple[Any, ...]:
    """The integral of `func(y, x)`, for `x` from `a` to `b` and `y` from `gfun(x)` to `hfun(x)`."""
    return nquad(func, [_range(gfun, hfun, 1), (a, b)], args, {"epsabs": epsabs, "epsrel": epsrel})


def tplquad(
    func: Function,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
) -> tuple[Any, ...]:
    """As `dblquad` for `func(z, y, x)`, with `z` from `qfun(x, y)` to `rfun(x, y)`."""
    ranges = [_range(qfun, rfun, 2), _range(gfun, hfun, 1), (a, b)]
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})
