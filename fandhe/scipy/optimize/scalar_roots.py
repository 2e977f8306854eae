"""Roots of functions of one variable."""

from __future__ import annotations

import functools
from collections import namedtuple
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ConvergenceError
from fandhe.scipy import bracketing
from fandhe.scipy.iteration import EPS, Function, State, as_double, require, with_args
from fandhe.scipy.optimize import open_methods
from fandhe.scipy.optimize.driver import find, scipy_optimize
from fandhe.scipy.optimize.implicit import at_elementwise_root
from fandhe.scipy.results import Result, message
from fandhe.transforms.forward import jvp

_XTOL, _RTOL = 2e-12, 4 * EPS
_COMPILED = {
    "bisect": bracketing.bisection,
    "brentq": bracketing.brent,
    "brenth": functools.partial(bracketing.brent, hyperbolic=True),
}
Roots = namedtuple("Roots", ("root", "converged", "zero_der"))


class RootResults(Result):
    """`root`, `converged`, `iterations`, `function_calls`, `flag` and `method`. It is a pytree."""


def _shaped_like_x(function: Function, args: Any) -> Function:
    call = with_args(function, args)

    def shaped(x: Any) -> Array:
        value, shape = as_double(call(x)), xp.asarray(x).shape
        return xp.reshape(value, shape) if value.size == 1 and not any(n > 1 for n in shape) else value

    return shaped


def _results(found: Any, root: Array, method: str) -> RootResults:
    flag = found.get("flag") or message(found["converged"], {1: "converged", 0: "convergence error"})
    kept = {name: found[name] for name in ("converged", "iterations", "function_calls")}
    return RootResults(root=root, **kept, flag=flag, method=method)


def _insist(operation: str, converged: Any, maxiter: int) -> None:
    require(operation, converged, f"Failed to converge after {maxiter} iterations.", ConvergenceError)


def _bracketed(
    name: str, f: Function, a: Any, b: Any, args: Any, full_output: bool, disp: bool, **options: Any
) -> Any:
    fun, (a, b) = _shaped_like_x(f, args), (xp.reshape(as_double(x), ()) for x in (a, b))
    xtol, rtol, maxiter = options["xtol"], options["rtol"], options["maxiter"]

    def theirs(fun: Function, x0: Any, b: Any) -> Any:
        return getattr(scipy_optimize(), name)(fun, x0, b, **options, full_output=True, disp=disp)[1]

    def ours() -> State:
        if xtol <= 0 or rtol < _RTOL:
            raise ArgumentError(f"{name}: xtol must be positive, and rtol at least {_RTOL:g}.")
        at_a, at_b = fun(a), fun(b)
        require(name, xp.sign(at_a) * xp.sign(at_b) <= 0, "f(a) and f(b) must have different signs.")
        found = _COMPILED[name](fun, (a, at_a), (b, at_b), xtol, rtol, maxiter)  # type: ignore[operator]
        _insist(name, found["converged"] | (not disp), maxiter)
        return dict(found)

    likes = {"root": a, "converged": True, "iterations": 0, "function_calls": 0}
    found = find(name, {"fun": fun, "x0": a, "b": b}, theirs, ours if name in _COMPILED else None, likes)
    reach = 100 * (xtol + max(rtol, 1e-6) * xp.abs(found["root"])) + 1e-9 * xp.abs(b - a)
    root = at_elementwise_root(name, fun, found["root"], 0.0, found["converged"], reach)
    return (root, _results(found, root, name)) if full_output else root


def _bracketing_method(name: str, how: str) -> Function:
    def solver(
        f: Function,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: float = _XTOL,
        rtol: float = _RTOL,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        return _bracketed(name, f, a, b, args, full_output, disp, xtol=xtol, rtol=rtol, maxiter=maxiter)

    solver.__name__ = solver.__qualname__ = name
    solver.__doc__ = f"A root of `f` between `a` and `b`, where it has opposite signs, by {how}."
    return solver


brentq = _bracketing_method("brentq", "Brent's method")
brenth = _bracketing_method("brenth", "Brent's method with hyperbolic extrapolation")
bisect = _bracketing_method("bisect", "bisection")
ridder = _bracketing_method("ridder", "Ridders' method. It calls SciPy under `jit` too")


def toms748(
    f: Function,
    a: Any,
    b: Any,
    args: Any = (),
    k: int = 1,
    xtol: float = _XTOL,
    rtol: float = _RTOL,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of `f` between `a` and `b`, by TOMS Algorithm 748. It calls SciPy under `jit` too."""
    return _bracketed("toms748", f, a, b, args, full_output, disp, k=k, xtol=xtol, rtol=rtol, maxiter=maxiter)


def newton(
    func: Function,
    x0: Any,
    fprime: Function | None = None,
    args: Any = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    fprime2: Function | None = None,
    x1: Any = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of `func` near `x0`, by the secant method, Newton's with `fprime`, or Halley's with `fprime2`.

    For an array `x0`, each element is a problem of its own.

    >>> import fandhe as fd
    >>> fd.grad(lambda a: newton(lambda x: x * x - a, 1.0))(4.0).round(12)
    Array(0.25, dtype=float64)
    """
    if tol <= 0 or maxiter < 1:
        raise ArgumentError("newton: tol and maxiter must be positive.")
    fun = _shaped_like_x(func, args)
    slope, curvature = (each and _shaped_like_x(each, args) for each in (fprime, fprime2))
    x0 = as_double(x0)
    x0 = x0 + xp.zeros_like(fun(x0))
    x1 = None if x1 is None else xp.zeros_like(x0) + x1
    likes = {"root": x0, "converged": True}

    def theirs(fun: Function, x0: Any, slope: Any, curvature: Any, x1: Any) -> Any:
        out = scipy_optimize().newton(fun, x0, slope, (), tol, maxiter, curvature, x1, rtol, True, disp)
        return out._asdict() if x0.size > 1 else out[1]

    def ours() -> State:
        def tolerance(x: Array) -> Array:
            return tol + rtol * xp.abs(x)

        if slope is None:
            found = open_methods.secant(fun, x0, x1, tolerance, maxiter)
        else:
            found = open_methods.newton_halley(fun, slope, curvature, x0, tolerance, maxiter)
        _insist("newton", found["converged"] | (not disp), maxiter)
        return found

    problem = {"fun": fun, "x0": x0, "slope": slope, "curvature": curvature, "x1": x1}
    found = find("newton", problem, theirs, ours, likes)
    reach = 100 * (tol + max(rtol, 1e-6) * xp.abs(found["root"]))
    root = at_elementwise_root("newton", fun, found["root"], 0.0, found["converged"], reach)
    if full_output and x0.size > 1:
        return Roots(root, found["converged"], found["zero_der"])
    method = "secant" if slope is None else "newton" if curvature is None else "halley"
    return (root, _results(found, root, method)) if full_output else root


def root_scalar(
    f: Function,
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: float | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    options: dict[str, Any] | None = None,
) -> RootResults:
    """A root of a scalar function, by any of the methods here. Newton's needs no `fprime`."""
    call = with_args(f, args)
    fprime, fprime2 = (with_args(each, args) if callable(each) else each for each in (fprime, fprime2))
    parts: list[Any] = [call, fprime or None, fprime2 or None]
    for i in range(3 if fprime2 is True else 2 if fprime is True else 0):
        parts[i] = functools.partial(lambda i, x: call(x)[i], i)
    fun, slope, curvature = parts
    if method is None and bracket is None:
        method = "halley" if slope and curvature else "secant" if not slope and x1 is not None else "newton"
    method = (method or "brentq").lower()
    given: State = {
        name: x for name, x in {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}.items() if x is not None
    }
    given |= (options or {}) | {"full_output": True, "disp": False}
    closed = {each.__name__: each for each in (bisect, brenth, brentq, ridder, toms748)}
    needs = {"bracket": bracket} if method in closed else {"x0": x0}
    needs |= {"fprime": slope, "fprime2": curvature} if method == "halley" else {}
    if method not in (*closed, "secant", "newton", "halley"):
        raise ArgumentError(f"root_scalar: Unknown solver {method}.")
    if missing := [name for name, x in needs.items() if x is None]:
        raise ArgumentError(f"root_scalar: the method {method} needs {missing[0]}.")
    if method in closed:
        return RootResults(closed[method](fun, bracket[0], bracket[1], **given)[1])
    if "xtol" in given:
        given["tol"] = given.pop("xtol")
    if method == "secant":
        return RootResults(newton(fun, x0, x1=x1, **given)[1])
    slope = slope or (lambda x: jvp(fun, (x,), (xp.ones_like(x),))[1])
    return RootResults(newton(fun, x0, slope, fprime2=curvature if method == "halley" else None, **given)[1])
