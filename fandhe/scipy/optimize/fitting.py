"""Nonlinear least squares."""

from __future__ import annotations

import functools
import inspect
import warnings
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ConvergenceError, ShapeError
from fandhe.scipy.iteration import EPS, Function, State, as_double, is_known, require, solve_or_nan, with_args
from fandhe.scipy.optimize.driver import OptimizeResult, find, scipy_optimize
from fandhe.scipy.optimize.implicit import MAX_DENSE, at_minimum, is_unbounded
from fandhe.scipy.optimize.trust_region import levenberg_marquardt
from fandhe.scipy.results import message
from fandhe.transforms.forward import jvp
from fandhe.transforms.jacobians import jacfwd
from fandhe.transforms.reverse import grad

_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * z / (xp.sqrt(1 + z) + 1),
    "huber": lambda z: xp.where(z <= 1, z, 2 * xp.sqrt(z) - 1),
    "cauchy": xp.log1p,
    "arctan": xp.atan,
}
_MESSAGES = {
    -1: "The residuals or their Jacobian are not finite.",
    0: "The maximum number of function evaluations is exceeded.",
    1: "`gtol` termination condition is satisfied.",
    2: "`ftol` termination condition is satisfied.",
    3: "`xtol` termination condition is satisfied.",
    4: "Both `ftol` and `xtol` termination conditions are satisfied.",
}
# The status of `leastsq` for each of those, from -1 up.
_MINPACK_STATUS = np.array([0, 5, 4, 1, 2, 3])


class _Residuals:
    """A function's residuals, under a loss."""

    def __init__(self, function: Function, loss: Any = "linear", scale: Any = 1.0) -> None:
        if not callable(loss) and loss not in _LOSSES:
            raise ArgumentError(f"least_squares: loss must be one of {list(_LOSSES)} or a function.")
        self.function, self.scale, self.is_robust = function, scale, loss != "linear"
        self.loss: Function = (lambda z: xp.asarray(loss(z))[0]) if callable(loss) else _LOSSES[loss]

    def __call__(self, x: Any) -> Array:
        return xp.reshape(as_double(self.function(x)), (-1,))

    def cost_of(self, values: Array) -> Any:
        return self.scale**2 * xp.sum(self.loss((values / self.scale) ** 2)) / 2

    def cost(self, x: Array) -> Any:
        return self.cost_of(self(x))

    def model(self, x: Array) -> tuple[Array, Array]:
        """Residuals and a Jacobian whose Gauss-Newton model is that of the cost."""
        matrix, values = jacfwd(lambda x: (self(x),) * 2, has_aux=True)(x)
        if not self.is_robust:
            return values, matrix
        slope, curvature = jvp(grad(self.cost_of), (values,), (xp.ones_like(values),))
        weights = xp.sqrt(xp.maximum(curvature, EPS))
        return slope / weights, matrix * weights[:, None]


def _bounds(bounds: Any, size: int) -> tuple[Array, Array]:
    lower, upper = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    return xp.broadcast_to(as_double(lower), (size,)), xp.broadcast_to(as_double(upper), (size,))


def least_squares(
    fun: Function,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = (-np.inf, np.inf),
    method: str = "trf",
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    tr_options: dict[str, Any] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    callback: Function | None = None,
    workers: Any = None,
) -> OptimizeResult:
    """The `x` that minimises the sum of a loss of the squares of `fun(x)`, in a result with SciPy's fields.

    `jac` in the result is exact, and is left out if there are over 512 unknowns and a `jac_sparsity`. Under
    `jit` it calls SciPy if there are bounds, or options beyond the tolerances, the scales and the loss.
    """
    x0, args = xp.reshape(as_double(x0), (-1,)), tuple(args)
    residuals = _Residuals(with_args(functools.partial(fun, **kwargs or {}), args), loss, f_scale)
    lower, upper = _bounds(bounds, x0.size)
    rare = {"diff_step": diff_step, "tr_solver": tr_solver, "tr_options": tr_options or None}
    rare |= {
        "jac_sparsity": jac_sparsity,
        "verbose": verbose or None,
        "callback": callback,
        "workers": workers,
    }
    rare = {name: x for name, x in rare.items() if x is not None}

    def theirs(fun: Function, x0: Any, jac: Any, box: Any, x_scale: Any, f_scale: Any) -> Any:
        tolerances = ftol, xtol, gtol
        solver = functools.partial(scipy_optimize().least_squares, max_nfev=max_nfev, **rare)
        return solver(fun, x0, jac, box, method, *tolerances, x_scale, loss, f_scale)

    def ours() -> State:
        by_columns = isinstance(x_scale, str) or (x_scale is None and method == "lm")
        scale = None if by_columns else as_double(1 if x_scale is None else x_scale)
        factor, limit = 100 if method == "lm" else 1, max_nfev or 100 * x0.size
        return levenberg_marquardt(
            residuals.cost, residuals.model, x0, scale, factor, (ftol, xtol, gtol), limit
        )

    slope = with_args(functools.partial(jac, **kwargs or {}), args) if callable(jac) else jac
    problem = {"fun": residuals, "x0": x0, "jac": slope, "box": (lower, upper)}
    problem |= {"x_scale": x_scale, "f_scale": f_scale}
    likes = {"x": x0, "success": True, "status": 0, "nfev": 0, "active_mask": np.zeros(x0.size, int)}
    box = None if is_unbounded(lower, upper) else (lower, upper)
    is_compiled = box is None and not rare and (method == "trf" or (method == "lm" and loss == "linear"))
    found = find("least_squares", problem, theirs, ours if is_compiled else None, likes, callback=callback)

    x = at_minimum("least_squares", residuals.cost, found["x"], x0, found["success"], box)
    values, gradient = residuals(x), grad(residuals.cost)(x)
    mask = xp.asarray(found.get("active_mask", likes["active_mask"]), dtype=xp.int64)
    entries = {
        "x": x,
        "cost": residuals.cost_of(values),
        "fun": values,
        "grad": gradient,
        "active_mask": mask,
    }
    if jac_sparsity is None or x.size <= MAX_DENSE:
        entries["jac"] = residuals.model(x)[1]
    text = found.get("message") or message(found["status"], _MESSAGES)
    optimality = xp.max(xp.where(mask == 0, xp.abs(gradient), 0))
    return OptimizeResult.of(found, **entries, optimality=optimality, message=text)


def _covariance(matrix: Array) -> Array:
    """The inverse of `matrix.T @ matrix`, or infinities if there is none."""
    lengths = xp.sqrt(xp.sum(matrix**2, axis=0))
    unit = matrix / lengths
    inverse = solve_or_nan(unit.T @ unit, xp.eye(lengths.size)) / (lengths[:, None] * lengths)
    return xp.where(xp.all(xp.isfinite(inverse)), inverse, np.inf)


def leastsq(
    func: Function,
    x0: Any,
    args: Any = (),
    Dfun: Function | None = None,
    full_output: bool = False,
    col_deriv: bool = False,
    ftol: float = 1.49012e-8,
    xtol: float = 1.49012e-8,
    gtol: float = 0.0,
    maxfev: int = 0,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: Any = None,
) -> tuple[Any, ...]:
    """`(x, status)` for the `x` that minimises the sum of the squares of `func(x)`.

    With `full_output` it is `(x, cov_x, info, message, status)`. `cov_x` is infinite where SciPy's is None.
    """
    residuals, x0 = _Residuals(with_args(func, args)), xp.reshape(as_double(x0), (-1,))

    def theirs(fun: Function, x0: Any, slope: Any, diag: Any) -> State:
        options = col_deriv, ftol, xtol, gtol, maxfev, epsfcn, factor, diag
        x, _, info, text, status = scipy_optimize().leastsq(fun, x0, (), slope, True, *options)
        return dict(info, x=x, message=text, status=status, success=1 <= status <= 4)

    def ours() -> State:
        scale, limit = None if diag is None else 1 / as_double(diag), maxfev or 100 * (x0.size + 1)
        found = levenberg_marquardt(
            residuals.cost, residuals.model, x0, scale, factor, (ftol, xtol, gtol), limit
        )
        return found | {"status": xp.asarray(_MINPACK_STATUS)[found["status"] + 1]}

    problem = {"fun": residuals, "x0": x0, "slope": Dfun and with_args(Dfun, args), "diag": diag}
    found = dict(find("leastsq", problem, theirs, ours, {}))
    x = at_minimum("leastsq", residuals.cost, found.pop("x"), x0, found["success"])
    status, success = found.pop("status"), found.pop("success")
    text = found.pop("message", None) or message(success, {1: "The solution converged.", 0: _MESSAGES[0]})
    if full_output:
        values, matrix = residuals.model(x)
        return x, _covariance(matrix), OptimizeResult.of(found, fvec=values), text, status
    if is_known(success) and not success:
        warnings.warn(text, RuntimeWarning, stacklevel=3)
    return x, status


def _whitening(sigma: Any, size: int) -> Function:
    """What divides residuals, or the rows of their Jacobian, by their errors."""
    if sigma is None:
        return lambda rows: rows
    sigma = as_double(sigma)
    if sigma.size == 1 or sigma.shape == (size,):
        return lambda rows: (rows.T / xp.reshape(sigma, (-1,))).T
    if sigma.shape != (size, size):
        raise ShapeError(f"curve_fit: `sigma` has incorrect shape {sigma.shape} for {size} data points.")
    return functools.partial(xp.linalg.solve, xp.linalg.cholesky(sigma))


def _without_nan(xdata: Array, ydata: Array, sigma: Any) -> tuple[Any, ...]:
    kept = ~(xp.isnan(ydata) | xp.any(xp.isnan(xdata), axis=tuple(range(xdata.ndim - 1))))
    if sigma is not None and (sigma := as_double(sigma)).ndim:
        sigma = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    return xdata[..., kept], ydata[kept], sigma


def _default_start(f: Function, bounds: Any) -> Array:
    """Ones, moved inside the bounds as SciPy does."""
    if (size := len(inspect.getfullargspec(f).args) - 1 - inspect.ismethod(inspect.unwrap(f))) < 1:
        raise ArgumentError("curve_fit: Unable to determine number of fit parameters. Pass p0.")
    lower, upper = _bounds(bounds, size)
    has = xp.isfinite(lower), xp.isfinite(upper)
    return xp.select([has[0] & has[1], *has], [(lower + upper) / 2, lower + 1, upper - 1], 1.0)


def curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The parameters with which `f(xdata, *parameters)` best fits `ydata`, and their covariance.

    Both are differentiable in the data, their errors, the bounds and whatever `f` closes over.
    """
    p0 = _default_start(f, bounds) if p0 is None else xp.reshape(as_double(p0), (-1,))
    is_free = is_unbounded(*_bounds(bounds, p0.size))
    method = method or ("lm" if is_free else "trf")
    if method == "lm" and not is_free:
        raise ArgumentError("curve_fit: Method 'lm' only works for unconstrained problems. Use 'trf'.")
    if nan_policy not in (None, "raise", "omit"):
        raise ArgumentError("curve_fit: nan_policy must be one of None, 'raise' and 'omit'.")
    is_array = isinstance(xdata, (list, tuple, np.ndarray, Array))
    xdata, ydata = as_double(xdata) if is_array else xdata, as_double(ydata)
    for data in (xdata, ydata) if is_array else (ydata,):
        if check_finite or (check_finite is None and nan_policy is None):
            require("curve_fit", xp.isfinite(data), "the data must not contain infs or NaNs.")
        elif nan_policy == "raise":
            require("curve_fit", ~xp.isnan(data), "The input contains nan values.")
    if nan_policy == "omit":
        xdata, ydata, sigma = _without_nan(as_double(xdata), ydata, sigma)
    whiten = _whitening(sigma, ydata.size)

    def residuals(p: Array) -> Any:
        return whiten(f(xdata, *p) - ydata)

    slope = (lambda p: whiten(xp.asarray(jac(xdata, *p)))) if callable(jac) else jac
    if method == "lm":
        x, covariance, info, text, status = leastsq(residuals, p0, Dfun=slope, full_output=True, **kwargs)
        success, squares = (status >= 1) & (status <= 4), xp.sum(info.fvec**2)
    else:
        kwargs.setdefault("max_nfev", kwargs.pop("maxfev", None))
        found = least_squares(residuals, p0, slope or "2-point", bounds, method, **kwargs)
        x, covariance, text, status = found.x, _covariance(found.jac), found.message, found.status
        info, success, squares = (
            OptimizeResult(nfev=found.nfev, fvec=found.fun),
            found.success,
            2 * found.cost,
        )
    advice = f"Optimal parameters not found: {text if is_known(success) else 'the solver did not converge.'}"
    require("curve_fit", success, advice, ConvergenceError)
    if not absolute_sigma:
        freedom = info.fvec.size - x.size
        covariance = covariance * squares / freedom if freedom > 0 else xp.full_like(covariance, np.inf)
    return (x, covariance, info, text, status) if full_output else (x, covariance)
