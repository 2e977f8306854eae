"""Minima of scalar functions. SciPy finds them, under `jit` too, where it calls the compiled function."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError
from fandhe.core.trace import open_traces
from fandhe.scipy.iteration import Function, State, as_double, solve_or_nan, with_args
from fandhe.scipy.optimize.driver import OptimizeResult, find, scipy_optimize
from fandhe.scipy.optimize.implicit import MAX_DENSE, at_constrained_minimum, at_minimum
from fandhe.scipy.options import refuse
from fandhe.scipy.results import message
from fandhe.transforms.jacobians import hessian
from fandhe.transforms.reverse import grad

_COUNTS = {"success": True, "status": 0, "nit": 0, "nfev": 0}
_MESSAGES = {1: "Optimization terminated successfully.", 0: "The solver did not converge."}


def _box(bounds: Any, size: int) -> tuple[Array, ...]:
    if hasattr(bounds, "lb"):
        sides = [bounds.lb, bounds.ub]
    else:
        sides = [
            [far if pair[i] is None else pair[i] for pair in bounds]
            for i, far in enumerate((-np.inf, np.inf))
        ]
    return tuple(xp.broadcast_to(xp.reshape(as_double(side), (-1,)), (size,)) for side in sides)


def _constraint(given: Any) -> State:
    """A constraint of any of SciPy's three kinds as a pytree, with `lb <= values <= ub`."""
    if isinstance(given, dict):
        if str(given.get("type")).lower() not in ("eq", "ineq") or "fun" not in given:
            raise ArgumentError("minimize: a constraint needs a 'fun', and a 'type' of 'eq' or 'ineq'.")
        args, kind = tuple(given.get("args", ())), given["type"].lower()
        functions = {name: with_args(given[name], args) for name in ("fun", "jac") if given.get(name)}
        return {"type": kind, "lb": 0.0, "ub": 0.0 if kind == "eq" else np.inf, **functions}
    limits = {"lb": as_double(given.lb), "ub": as_double(given.ub), "keep_feasible": given.keep_feasible}
    if hasattr(given, "A"):
        return limits | {"A": as_double(given.A.toarray() if hasattr(given.A, "toarray") else given.A)}
    return limits | {"fun": with_args(given.fun, ()), "jac": given.jac}


def _for_scipy(constraint: State, given: Any) -> Any:
    if "type" in constraint:
        return {name: x for name, x in constraint.items() if name not in ("lb", "ub")}
    if "A" in constraint:
        return scipy_optimize().LinearConstraint(**constraint)
    return scipy_optimize().NonlinearConstraint(**constraint, hess=given.hess)


def _stacked(constraints: list[State], x0: Array) -> tuple[Function, tuple[Array, ...]]:
    """The values of all the constraints as one function, and their lower and upper limits."""

    def parts(x: Array) -> list[Array]:
        return [
            xp.reshape(each["A"] @ x if "A" in each else as_double(each["fun"](x)), (-1,))
            for each in constraints
        ]

    pairs = list(zip(constraints, parts(x0), strict=True))
    limits = tuple(
        xp.concat([xp.zeros(part.size) + each[side] for each, part in pairs]) for side in ("lb", "ub")
    )
    return lambda x: xp.concat(parts(x)), limits


def minimize(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Function | None = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Function | None = None,
    options: dict[str, Any] | None = None,
) -> OptimizeResult:
    """A local minimum of `fun`, as `x` in the result, by any of SciPy's methods.

    It is differentiable in `args`, the bounds, the constraints and whatever the functions close over. Under a
    transform, the `hess_inv` of BFGS is the exact inverse of the Hessian, not the method's estimate of it.

    >>> import fandhe as fd
    >>> fd.grad(lambda a: minimize(lambda x: (x[0] - 2 * a) ** 2, [0.0]).x[0])(1.0)
    Array(2., dtype=float64)
    """
    call, x0 = with_args(fun, args), xp.reshape(as_double(x0), (-1,))
    listed = (
        list(constraints) if isinstance(constraints, (list, tuple)) else [constraints] * bool(constraints)
    )
    box, rules = None if bounds is None else _box(bounds, x0.size), list(map(_constraint, listed))

    def objective(x: Array) -> Array:
        return xp.reshape(as_double(call(x)[0] if jac is True else call(x)), ())

    def theirs(fun: Function, x0: Any, steering: State, box: Any, rules: list[State]) -> Any:
        optimize = scipy_optimize()
        return optimize.minimize(
            fun, x0, method=method, **steering, tol=tol, callback=callback, options=options,
            bounds=box and optimize.Bounds(*box, getattr(bounds, "keep_feasible", False)),
            constraints=list(map(_for_scipy, rules, listed)),
        )  # fmt: skip

    steering = {"jac": jac, "hess": hess, "hessp": hessp}
    steering = {name: with_args(x, args) if callable(x) else x for name, x in steering.items()}
    problem = {"fun": call, "x0": x0, "steering": steering, "box": box, "rules": rules}
    found = find("minimize", problem, theirs, None, _COUNTS | {"x": x0}, callback=callback, hessp=hessp)

    # These methods warn, and go on without what they cannot take.
    name = str(method).lower()
    if name in ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"):
        box, rules = None, []
    if rules and name not in ("nelder-mead", "powell", "l-bfgs-b", "tnc"):
        rules += [] if box is None else [{"fun": lambda x: x, "lb": box[0], "ub": box[1]}]
        x = at_constrained_minimum(
            "minimize", objective, found["x"], x0, found["success"], *_stacked(rules, x0)
        )
    else:
        x = at_minimum("minimize", objective, found["x"], x0, found["success"], box)
    entries = {
        "x": x,
        "fun": objective(x),
        "message": found.get("message") or message(found["success"], _MESSAGES),
    }
    if open_traces():
        entries["grad" if name == "trust-constr" else "jac"] = grad(objective)(x)
        if (name == "bfgs" or (method is None and box is None and not rules)) and x.size <= MAX_DENSE:
            entries["hess_inv"] = solve_or_nan(hessian(objective)(x), xp.eye(x.size))
    return OptimizeResult.of(found, **entries)


def minimize_scalar(
    fun: Function,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
) -> OptimizeResult:
    """A local minimum of a function of one variable, as `x` in the result."""
    call = with_args(fun, args)
    bracket, box = (None if pair is None else tuple(map(as_double, pair)) for pair in (bracket, bounds))
    x0 = xp.mean(xp.stack(box or bracket or [xp.ones(())]))

    def objective(x: Any) -> Array:
        return xp.reshape(as_double(call(xp.reshape(x, ()))), ())

    def theirs(fun: Function, x0: Any, bracket: Any, box: Any) -> Any:
        return scipy_optimize().minimize_scalar(fun, bracket, box, (), method, tol, options)

    problem = {"fun": objective, "x0": x0, "bracket": bracket, "box": box}
    found = find("minimize_scalar", problem, theirs, None, _COUNTS | {"x": x0})
    x = at_minimum(
        "minimize_scalar", objective, xp.reshape(found["x"], (1,)), x0[None], found["success"], box
    )[0]
    text = found.get("message") or message(found["success"], _MESSAGES)
    return OptimizeResult.of(found, x=x, fun=objective(x), message=text)


def fminbound(
    func: Function,
    x1: Any,
    x2: Any,
    args: Any = (),
    xtol: float = 1e-5,
    maxfun: int = 500,
    full_output: int = 0,
    disp: int = 1,
) -> Any:
    """A local minimum of a function of one variable between `x1` and `x2`."""
    options = {"xatol": xtol, "maxiter": maxfun, "disp": disp}
    found = minimize_scalar(func, None, (x1, x2), args, "bounded", options=options)
    return (found.x, found.fun, found.status, found.nfev) if full_output else found.x


def fmin(
    func: Function,
    x0: Any,
    args: Any = (),
    xtol: float = 1e-4,
    ftol: float = 1e-4,
    maxiter: int | None = None,
    maxfun: int | None = None,
    full_output: int = 0,
    disp: int = 1,
    retall: int = 0,
    callback: Function | None = None,
    initial_simplex: Any = None,
) -> Any:
    """A local minimum of `func`, by the method of Nelder and Mead."""
    refuse("fmin", retall=bool(retall))
    options = {"xatol": xtol, "fatol": ftol, "maxiter": maxiter, "maxfev": maxfun, "disp": disp}
    options["initial_simplex"] = initial_simplex
    found = minimize(func, x0, args, "Nelder-Mead", callback=callback, options=options)
    return (found.x, found.fun, found.nit, found.nfev, found.status) if full_output else found.x
