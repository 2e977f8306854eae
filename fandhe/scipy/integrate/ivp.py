"""`solve_ivp` and `odeint`: their arguments and results."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ConvergenceError, DTypeError, ShapeError, UnsupportedError
from fandhe.scipy.integrate import runge_kutta
from fandhe.scipy.integrate.dense_output import OdeSolution
from fandhe.scipy.integrate.events import Event
from fandhe.scipy.integrate.method import Method
from fandhe.scipy.integrate.radau import Radau
from fandhe.scipy.integrate.stepping import FAILED, FINISHED, STOPPED, Stepper, as_constant
from fandhe.scipy.iteration import (
    EPS,
    Function,
    State,
    as_double,
    differentiable_if,
    is_known,
    require,
    with_args,
)
from fandhe.scipy.options import refuse
from fandhe.scipy.results import Result, message

_METHODS: dict[str, list[Method]] = {"RK23": [runge_kutta.RK23], "RK45": [runge_kutta.RK45], "DOP853": []}
_METHODS |= {"Radau": [Radau()], "BDF": [Radau()], "LSODA": [runge_kutta.RK45, Radau()]}
# These describe the Jacobian, which is computed exactly instead.
_JACOBIAN_HINTS = ("jac", "jac_sparsity", "lband", "uband")
_MESSAGES = {
    FAILED: "Required step size is less than spacing between numbers.",
    FINISHED: "The solver successfully reached the end of the integration interval.",
    STOPPED: "A termination event occurred.",
}


class OdeResult(Result):
    """The result of `solve_ivp`, with SciPy's fields. It is a pytree."""


def _methods(method: Any, y0: Array) -> list[Method]:
    name = method.__name__ if getattr(method, "__module__", "").startswith("scipy.") else method
    if not isinstance(name, str) or name not in _METHODS:
        raise ArgumentError(f"solve_ivp: `method` must be one of {list(_METHODS)}, not {method!r}.")
    methods = _METHODS[name] or [runge_kutta.dop853()]
    if y0.dtype.kind == "c" and methods[-1].is_implicit:
        raise UnsupportedError(f"solve_ivp: {name} takes no complex state. Split it, or use RK45 or DOP853.")
    return methods


def _right_side(operation: str, call: Function, y0: Array) -> Function:
    def fun(t: Array, y: Array) -> Array:
        slope = as_double(call(t, y))
        if slope.size not in (1, y0.size):
            raise ShapeError(f"{operation}: the function gives {slope.size} slopes for {y0.size} states.")
        if slope.dtype.kind == "c" and y0.dtype.kind != "c":
            raise DTypeError(f"{operation}: the function gives complex slopes. Make y0 complex.")
        return xp.broadcast_to(xp.reshape(xp.astype(slope, y0.dtype), (-1,)), y0.shape)

    return fun


def _tolerances(operation: str, rtol: Any, atol: Any, y0: Array) -> tuple[Array, Array]:
    rtol, atol = as_constant(rtol), as_constant(atol)
    if y0.ndim != 1:
        raise ShapeError(f"{operation}: `y0` must be 1-dimensional, not of shape {y0.shape}.")
    if not {rtol.shape, atol.shape} <= {(), y0.shape}:
        raise ShapeError(f"{operation}: `rtol` and `atol` must be numbers, or have the shape of `y0`.")
    require(operation, atol >= 0, "`atol` must be positive.")
    return xp.maximum(rtol, 100 * EPS), xp.maximum(atol, 1e-300)


def _first(rows: Array, count: Any, axis: int = 0) -> Array:
    count = int(count) if is_known(count) else count
    return rows.T[:, :count] if axis else rows[:count]


def _result(stepper: Stepper, end: State, has_events: bool) -> OdeResult:
    status, times = end["status"], stepper.t_eval
    kept = {name: end[name] for name in ("path", "events", "ys") if name in end}
    kept = differentiable_if("solve_ivp", status != FAILED, kept)
    path, solution = kept.get("path"), None
    if times is None:
        times, states, count = path["rows"]["t"], path["rows"]["y"], path["count"] + 1
    else:
        may_be_short = is_known(end["next"]) or any(event.terminal for event in stepper.events)
        states, count = kept["ys"], end["next"] if may_be_short else times.size
    if stepper.is_dense:
        columns = path["rows"]
        solution = OdeSolution(columns["t"], columns["y"], columns["h"], columns["rows"], path["count"])
    found = {f"{k}_events": [_first(log["rows"][k], log["count"]) for log in kept["events"]] for k in "ty"}
    return OdeResult(
        t=_first(times, count), y=_first(states, count, 1), sol=solution,
        **found if has_events else dict.fromkeys(found),
        nfev=end["nfev"], njev=end["njev"], nlu=2 * end["njev"],
        status=status, message=message(status, _MESSAGES), success=status != FAILED,
    )  # fmt: skip


def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> OdeResult:
    """The solution of `dy/dt = fun(t, y)`, with SciPy's fields: `t`, `y`, `sol`, `t_events` and the rest.

    It is differentiable in `y0`, the times, `args` and whatever the functions close over. "BDF" runs Radau.
    "LSODA" runs RK45 until the problem turns stiff, and then Radau. They use the exact, dense Jacobian.

    Under `jit` or `vmap`, results that have a row for each step or event have a traced length, and room for
    the option `max_steps` (4096). After a failure there, the rows for the rest of `t_eval` are NaN.

    >>> import fandhe as fd
    >>> def end(k):
    ...     return solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], t_eval=[1], rtol=1e-9, atol=1e-9).y[0, 0]
    >>> fd.grad(end)(1.0).round(6)
    Array(-0.367879, dtype=float64)
    """
    y0, (t0, t1), args = as_double(y0), map(as_double, t_span), () if args is None else tuple(args)
    methods, call = _methods(method, y0), with_args(fun, args)
    tolerances = _tolerances("solve_ivp", options.pop("rtol", 1e-3), options.pop("atol", 1e-6), y0)
    limits = {name: options.pop(name, None) for name in ("max_step", "min_step", "first_step")}
    limits = {name: as_constant(x) for name, x in limits.items() if x is not None}
    capacity = options.pop("max_steps", min(4096, max(256, 2**24 // max(y0.size, 1))))
    hints = _JACOBIAN_HINTS if methods[-1].is_implicit else ()
    refuse("solve_ivp", **{name: x is not None for name, x in options.items() if name not in hints})
    for name, limit in limits.items():
        require("solve_ivp", (limit > 0) | (name == "min_step"), f"`{name}` must be positive.")
    require("solve_ivp", xp.isfinite(y0), "All components of the initial state `y0` must be finite.")
    if t_eval is not None:
        if (t_eval := as_double(t_eval)).ndim != 1:
            raise ShapeError("solve_ivp: `t_eval` must be 1-dimensional.")
        is_inside = (t_eval >= xp.minimum(t0, t1)) & (t_eval <= xp.maximum(t0, t1))
        require("solve_ivp", is_inside, "Values in `t_eval` are not within `t_span`.")
        require("solve_ivp", xp.diff(t_eval) * (t1 - t0) > 0, "Values in `t_eval` are not properly sorted.")
    watched = [Event.of(each, args) for each in ([events] if callable(events) else events or ())]
    right_side = _right_side("solve_ivp", (lambda t, y: call(t, y[:, None])) if vectorized else call, y0)
    stepper = Stepper(
        "solve_ivp", right_side, methods, t0, t1, *tolerances, **limits,
        t_eval=t_eval, events=watched, is_dense=dense_output, capacity=capacity,
    )  # fmt: skip
    return _result(stepper, stepper.run(y0), events is not None)


def odeint(
    func: Function,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Function | None = None,
    col_deriv: int = 0,
    full_output: int = 0,
    ml: int | None = None,
    mu: int | None = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: int = 0,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: int = 0,
    tfirst: bool = False,
) -> Any:
    """The solution of `dy/dt = func(y, t)` at the times `t`, in rows, by the method "LSODA" of `solve_ivp`.

    The exact Jacobian takes the place of `Dfun`, `ml` and `mu`. `mxstep`, if given, bounds the mean number of
    steps for each time. A failure raises `ConvergenceError`.
    """
    refuse("odeint", ixpr=bool(ixpr), mxhnil=bool(mxhnil), printmessg=bool(printmessg))
    refuse("odeint", mxordn=mxordn != 12, mxords=mxords != 5)
    y0, times, call = xp.atleast_1d(as_double(y0)), xp.atleast_1d(as_double(t)), with_args(func, args)
    if y0.dtype.kind == "c":
        raise DTypeError("odeint: y0 must be real. Use solve_ivp for a complex state.")
    rtol, atol = (1.49012e-8 if x is None else x for x in (rtol, atol))
    rows = solve_at_times(
        "LSODA", call if tfirst else lambda t, y: call(y, t), y0, times, rtol, atol,
        max_step=hmax or np.inf, min_step=hmin, first_step=abs(h0) or None,
        stops=None if tcrit is None else as_constant(tcrit), max_attempts=mxstep * times.size or None,
    )  # fmt: skip
    return (rows, OdeResult(message="Integration successful.")) if full_output else rows


def solve_at_times(
    method: str, call: Function, y0: Array, times: Array, rtol: Any, atol: Any, **limits: Any
) -> Array:
    """The rows of `odeint`, for the slopes `call(t, y)`. `limits` are options of `Stepper`."""
    tolerances = _tolerances("odeint", rtol, atol, y0)
    is_monotonic = xp.all(xp.diff(times) >= 0) | xp.all(xp.diff(times) <= 0)
    require("odeint", is_monotonic, "The values in t must be monotonically increasing or decreasing.")
    right_side, span = _right_side("odeint", call, y0), (times[0], times[-1])
    end = Stepper("odeint", right_side, _METHODS[method], *span, *tolerances, t_eval=times, **limits).run(y0)
    advice = "the steps became too short or too many. Check the function for NaN and for a blow-up."
    require("odeint", end["status"] != FAILED, advice, ConvergenceError)
    rows: Array = end["ys"]
    return rows
