"""`scipy.stats` under `fd.adapt`.

SciPy's distributions pick out their valid elements, which `jit` and `vmap` cannot do, so their methods go to
`fandhe.scipy.stats`. The other functions are followed. Under `jit` and `vmap` they take the paths that SciPy
keeps for lazy arrays.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from types import FunctionType
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.adapt import calls
from fandhe.adapt.calls import Function
from fandhe.adapt.shadows import all_live, reaches_traced
from fandhe.adapt.values import arrays_in, is_traced, known_value
from fandhe.core.array import Array
from fandhe.primitives.checks import require
from fandhe.scipy import stats as ours
from fandhe.scipy.stats import kde, power_transforms
from fandhe.scipy.stats.distribution import Continuous, Discrete, Distribution, MissingFormulaError
from fandhe.scipy.stats.multivariate import Multivariate

_scipy: Any = importlib.import_module("scipy.stats")
_infrastructure: Any = importlib.import_module("scipy.stats._distn_infrastructure")
_compat: Any = importlib.import_module("scipy._lib._array_api")
# SciPy 1.18 moved its copy of array-api-extra, and the oldest versions have none.
_extra: Any = sys.modules.get("scipy._external.array_api_extra") or sys.modules.get(
    "scipy._lib.array_api_extra"
)

_NAMES = vars(ours)["__all__"]
# In these a NaN reaches the result by arithmetic, so nothing need look for one.
_ARITHMETIC = {
    "chisquare", "circmean", "circstd", "circvar", "entropy", "gmean", "kurtosis", "linregress", "moment",
    "sem", "skew", "ttest_1samp", "ttest_rel", "variation",
}  # fmt: skip


def _is_lazy(*roots: Any) -> bool:
    """Whether some value has no elements yet, or different ones for each example."""
    return any(is_traced(x) and known_value(x) is None for x in arrays_in(all_live(roots)))


def _call(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls one of ours. As in SciPy, labelled data are taken for their elements."""

    def plain(x: Any) -> Any:
        is_foreign = hasattr(x, "__array__") and not isinstance(x, np.ndarray | np.generic | Array)
        return calls.callee(np.asarray)(x) if is_foreign else x

    return calls.callee(function)(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})


def _borrowed(dist: Any) -> Distribution:
    """A distribution that we lack, from the private methods that its class defines."""

    def formula(name: str) -> Function:
        return lambda *args: all_live(calls.callee(getattr(dist, name))(*args))

    is_discrete = isinstance(dist, _scipy.rv_discrete)
    base = _scipy.rv_discrete if is_discrete else _scipy.rv_continuous
    names = {name: f"_{name}" for name in ("cdf", "sf", "logcdf", "logsf", "ppf", "isf")}
    names |= {"pdf": "_pmf" if is_discrete else "_pdf"}
    given = {
        name: formula(theirs)
        for name, theirs in names.items()
        if getattr(type(dist), theirs) is not getattr(base, theirs)
    }
    return (Discrete if is_discrete else Continuous)(
        f"{dist.name.split()[0]} {(dist.shapes or '').replace(',', ' ')}",
        logpdf=formula("_logpmf" if is_discrete else "_logpdf"),
        support=formula("_get_support"),
        is_open=type(dist)._support_mask is base._open_support_mask,
        valid=lambda *shapes: xp.asarray(formula("_argcheck")(*shapes)) != 0,
        **given,
    )


def _counterpart(dist: Any, name: str, args: Any, kwargs: Any) -> Distribution | None:
    standard: Any = getattr(_scipy, str(dist.name), None)
    if dist.name in _NAMES and type(dist) is type(standard) and dist.a == standard.a and dist.b == standard.b:
        return getattr(ours, dist.name)  # type: ignore[no-any-return]
    can_borrow = name.removeprefix("log") in ("pdf", "pmf", "cdf", "sf", "ppf", "isf") and not hasattr(
        dist, "xk"
    )
    return _borrowed(dist) if can_borrow and _is_lazy(args, kwargs, vars(dist)) else None


def _univariate(name: str, theirs: FunctionType) -> Function:
    def call(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not reaches_traced(args, kwargs) and type(dist).__module__.startswith("scipy.stats._"):
            return theirs(dist, *args, **kwargs)
        if (found := _counterpart(dist, name, args, kwargs)) is not None:
            try:
                return _call(getattr(found, name), args, kwargs)
            except MissingFormulaError:
                if _is_lazy(args, kwargs):
                    raise
        return calls.followed(theirs)(dist, *args, **kwargs)

    return call


def _freeze(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's frozen distribution. It shares `dist`, since building another takes a millisecond."""
    if not reaches_traced(args, kwargs, *vars(dist).values()):
        return _infrastructure.rv_generic.freeze(dist, *args, **kwargs)
    kind = "continuous" if isinstance(dist, _scipy.rv_continuous) else "discrete"
    frozen = object.__new__(getattr(_infrastructure, f"rv_{kind}_frozen"))
    shapes = dist._parse_args(*args, **kwargs)[0]
    found = _counterpart(dist, "support", args, kwargs)
    ends = (
        found._ends(found._doubles(all_live(shapes))) if found else calls.callee(dist._get_support)(*shapes)
    )
    vars(frozen).update(dist=dist, args=args, kwds=kwargs, a=ends[0], b=ends[1])
    return frozen


def _multivariate(method: Function, theirs: FunctionType) -> Function:
    def call(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not reaches_traced(args, kwargs):
            return theirs(dist, *args, **kwargs)
        # A `Covariance` is factorised already, so SciPy's own code has nothing to choose.
        if any(isinstance(x, _scipy.Covariance) for x in (*args, *kwargs.values())):
            return calls.followed(theirs)(dist, *args, **kwargs)
        return _call(method, args, kwargs)

    return call


def _estimate(theirs: FunctionType, log: bool) -> Function:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        parts = self.dataset, calls.callee(getattr)(self, "weights"), self.cho_cov
        if not reaches_traced(args, kwargs, parts):
            return theirs(self, *args, **kwargs)
        return _call(kde.density, (*args, *kwargs.values(), *parts, log), {})

    return call


def _statistic(theirs: FunctionType) -> Function:
    """A function in SciPy's wrapper for `axis`, `keepdims` and `nan_policy`, which branches on NaN."""

    def contains_nan(sample: Any, nan_policy: str) -> bool:
        if nan_policy not in ("propagate", "raise", "omit"):
            raise ValueError(f"{theirs.__name__}: nan_policy must be 'propagate', 'raise' or 'omit'.")
        if nan_policy != "propagate" or theirs.__name__ not in _ARITHMETIC:
            advice = "the input contains NaN, which under jit and vmap it cannot leave out or pass on."
            require(theirs.__name__, (~xp.isnan(xp.asarray(sample)))._value, advice)
        return False

    @functools.cache
    def without_branches() -> FunctionType:
        scope = theirs.__globals__ | {"_contains_nan": contains_nan, "is_lazy_array": lambda x: False}
        copy = FunctionType(theirs.__code__, scope, closure=theirs.__closure__)
        copy.__kwdefaults__ = theirs.__kwdefaults__
        return copy

    def call(*args: Any, **kwargs: Any) -> Any:
        return calls.followed(without_branches() if _is_lazy(args, kwargs) else theirs)(*args, **kwargs)

    return call


def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    if not _is_lazy(cond):
        return calls.followed(_extra.apply_where)(cond, args, f1, f2, fill_value=fill_value, xp=xp)
    cond, *arrays = calls.callee(np.broadcast_arrays)(cond, *(args if isinstance(args, tuple) else [args]))
    otherwise = fill_value if f2 is None else calls.callee(f2)(*arrays)
    return calls.callee(np.where)(cond, calls.callee(f1)(*arrays), otherwise)


def _yeojohnson(x: Any, lmbda: Any, xp: Any = None) -> Array:
    return power_transforms.yeojohnson(*all_live((x, lmbda)))


def _boxcox_llf(data: Any, axis: int = 0, *, lmb: Any) -> Array:
    return power_transforms.boxcox_llf(all_live(lmb), all_live(data), axis)


def _yeojohnson_llf(data: Any, *, lmb: Any, axis: int = 0) -> Any:
    """SciPy's own avoids overflow at large exponents, so it is followed where it has the right slope."""
    if (known := known_value(lmb)) is not None and min(abs(known), abs(known - 2)) > 1e-6:
        return calls.followed(inspect.unwrap(_scipy._morestats._yeojohnson_llf))(data, lmb=lmb, axis=axis)
    data = calls.callee(np.asarray)(all_live(data))
    variance = np.var(_yeojohnson(data, lmb), axis=axis)
    stretch = np.sum(np.sign(data) * np.log1p(np.abs(data)), axis=axis)
    return (lmb - 1) * stretch - data.shape[axis] / 2 * np.log(variance)


def _public_methods(cls: type) -> list[str]:
    return [name for name, _ in inspect.getmembers(cls, inspect.isfunction) if name[0] != "_"]


def _install() -> None:
    for theirs, own in (_scipy.rv_continuous, Continuous), (_scipy.rv_discrete, Discrete):
        for name in _public_methods(own):
            function = getattr(theirs, name)
            calls.replace(function, _freeze if name == "freeze" else _univariate(name, function))
    for name in _NAMES:
        if isinstance(dist := getattr(ours, name), Multivariate):
            for method in ("__call__", *_public_methods(type(dist))):
                function = getattr(type(getattr(_scipy, name)), method)
                calls.replace(function, _multivariate(getattr(dist, method), function))
    for function, log in (_scipy.gaussian_kde.evaluate, False), (_scipy.gaussian_kde.logpdf, True):
        calls.replace(function, _estimate(function, log))
    for function in vars(_scipy).values():
        if type(function) is FunctionType and function.__code__.co_name == "axis_nan_policy_wrapper":
            calls.replace(function, _statistic(function))
    # The methods of SciPy's named tuples of results are generated, and only store their arguments.
    for cls in tuple.__subclasses__():
        for name in ("__new__", "__init__", "__setattr__") if hasattr(cls, "_extra_fields") else ():
            calls.replace(getattr(cls, name), getattr(cls, name))
    # Not every version of SciPy has these. The last three have the wrong slope at their special exponents.
    if is_lazy_array := getattr(_compat, "is_lazy_array", None):
        calls.replace(is_lazy_array, lambda x: _is_lazy(x) or is_lazy_array(known_value(x)))
    if hasattr(_extra, "apply_where"):
        calls.replace(_extra.apply_where, _apply_where)
    transforms: dict[str, Any] = {"_yeojohnson_transform": _yeojohnson, "_yeojohnson_llf": _yeojohnson_llf}
    for name, replacement in (transforms | {"_boxcox_llf": _boxcox_llf}).items():
        if hasattr(_scipy._morestats, name):
            calls.register(inspect.unwrap(getattr(_scipy._morestats, name)), replacement)


_install()
