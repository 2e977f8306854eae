"""Roots and fixed points of functions of vectors."""

from __future__ import annotations

import warnings
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ConvergenceError, ShapeError
from fandhe.scipy.iteration import Function, State, as_double, is_known, require, with_args
from fandhe.scipy.optimize import open_methods, trust_region
from fandhe.scipy.optimize.driver import OptimizeResult, find, scipy_optimize
from fandhe.scipy.optimize.implicit import at_minimum, at_system_root
from fandhe.scipy.results import message
from fandhe.transforms.jacobians import jacfwd

_SLOW = "The iteration is not making good progress."
_MESSAGES = {1: "The solution converged.", 2: "The number of calls to function has reached maxfev."}
_MESSAGES |= {3: "xtol is too small: no further improvement is possible.", 4: _SLOW, 5: _SLOW}


def _root(
    operation: str, function: Function, x0: Any, args: Any, method: str, jac: Any, options: State, **more: Any
) -> OptimizeResult:
    call, x0 = with_args(function, args), as_double(x0)
    x0 = xp.reshape(x0, (-1,)) if method in ("hybr", "lm") else x0
    is_paired = bool(jac) and not callable(jac)
    slope = (lambda x: call(x)[1]) if is_paired else with_args(jac, args) if jac else None

    def fun(x: Any) -> Array:
        value = xp.reshape(as_double(call(x)[0] if is_paired else call(x)), (-1,))
        if value.size != x0.size and method != "lm":
            raise ShapeError(f"{operation}: the function gives {value.size} values for {x0.size} unknowns.")
        return xp.reshape(value, x0.shape) if method != "lm" else value

    def theirs(fun: Function, x0: Any, slope: Any) -> Any:
        return scipy_optimize().root(fun, x0, (), method, slope, options=options, **more)

    def ours() -> State:
        xtol, maxfev = options.get("xtol", more.get("tol") or 1.49012e-8), options.get("maxfev")
        limit = maxfev or 100 * (x0.size + 1)
        return trust_region.hybrid(fun, jacfwd(fun), x0, xtol, limit, options.get("factor", 100))

    # The compiled method takes exact Jacobians, whatever the options say about computing one.
    is_compiled = method == "hybr" and options.get("diag") is None and x0.dtype.kind == "f"
    is_compiled &= set(options) <= {"xtol", "maxfev", "factor", "diag", "col_deriv", "band", "eps"}
    problem, likes = (
        {"fun": fun, "x0": x0, "slope": slope},
        {"x": x0, "success": True, "status": 0, "nfev": 0},
    )
    found = find(
        operation, problem, theirs, ours if is_compiled else None, likes, callback=more.get("callback")
    )
    if fun(x0).size > x0.size:
        x = at_minimum(operation, lambda x: xp.sum(fun(x) ** 2), found["x"], x0, found["success"])
    else:
        x = at_system_root(operation, fun, xp.reshape(found["x"], x0.shape), x0, found["success"])
    text = found.get("message") or message(found["status"], _MESSAGES)
    return OptimizeResult.of(found, x=x, fun=fun(x), message=text, method=method)


def root(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: float | None = None,
    callback: Function | None = None,
    options: dict[str, Any] | None = None,
) -> OptimizeResult:
    """A root of a vector function, as `x` in the result. Under `jit`, all but "hybr" call SciPy."""
    return _root("root", fun, x0, args, method.lower(), jac, options or {}, tol=tol, callback=callback)


def fsolve(
    func: Function,
    x0: Any,
    args: Any = (),
    fprime: Function | None = None,
    full_output: int = 0,
    col_deriv: int = 0,
    xtol: float = 1.49012e-8,
    maxfev: int = 0,
    band: Any = None,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: Any = None,
) -> Any:
    """A root of a vector function near `x0`, by Powell's hybrid method.

    Without `full_output`, a failure warns op by op, and raises `ConvergenceError` under `jit` or `vmap`.

    >>> import fandhe as fd
    >>> fd.grad(lambda a: fsolve(lambda x: x**3 - a, [1.0])[0])(1.0).round(9)
    Array(0.33333333, dtype=float64)
    """
    options = {"col_deriv": col_deriv, "xtol": xtol, "maxfev": maxfev, "band": band, "eps": epsfcn}
    found = _root("fsolve", func, x0, args, "hybr", fprime, options | {"factor": factor, "diag": diag})
    if full_output:
        info = OptimizeResult(
            {name: found[name] for name in ("nfev", "njev", "fjac", "r", "qtf") if name in found}
        )
        info.fvec = found.fun
        return found.x, info, found.status, found.message
    if not is_known(found.success):
        # As near a root as rounding allows, MINPACK's rules may call the progress slow.
        at_first = as_double(with_args(func, args)(xp.reshape(as_double(x0), (-1,))))
        is_root = xp.max(xp.abs(found.fun)) <= 1e-12 * xp.max(xp.abs(at_first))
        advice = "the solver did not converge. Start elsewhere, or pass full_output=True and test the status."
        require("fsolve", found.success | (found.status == 3) | is_root, advice, ConvergenceError)
    elif not found.success:
        warnings.warn(found.message, RuntimeWarning, stacklevel=3)
    return found.x


def fixed_point(
    func: Function, x0: Any, args: Any = (), xtol: float = 1e-8, maxiter: int = 500, method: str = "del2"
) -> Array:
    """An `x` with `func(x) == x`, by plain iteration ("iteration") or Steffensen's method ("del2")."""
    if method not in ("del2", "iteration"):
        raise ArgumentError(f'fixed_point: method must be "del2" or "iteration", not {method!r}.')
    call, x0 = with_args(func, args), as_double(x0)
    x0 = x0 + xp.zeros_like(as_double(call(x0)))

    def fun(x: Any) -> Array:
        return as_double(call(x))

    def theirs(fun: Function, x0: Any) -> State:
        return {"x": scipy_optimize().fixed_point(fun, x0, (), xtol, maxiter, method)}

    def ours() -> State:
        found = open_methods.iterate(fun, x0, xtol, maxiter, accelerate=method == "del2")
        advice = f"Failed to converge after {maxiter} iterations."
        require("fixed_point", found["success"], advice, ConvergenceError)
        return found

    found = find("fixed_point", {"fun": fun, "x0": x0}, theirs, ours, {"x": x0})
    x: Array = at_system_root("fixed_point", lambda x: fun(x) - x, found["x"], x0, True)
    return x
