"""Sends a call of SciPy's that meets a traced value to the function of that name in `fandhe.scipy`."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from types import FunctionType
from typing import Any

from fandhe import scipy
from fandhe.adapt import calls, shadows
from fandhe.adapt.calls import BY_PACKAGE, Function
from fandhe.adapt.transform import adapt

# The subpackages whose functions take the user's own, and the keywords that hold none to adapt.
_SOLVERS = ("scipy.integrate", "scipy.optimize")
_DATA = ("args", "method")


def _home(thing: Any) -> str | None:
    """The public module of SciPy's that exports `thing`, if `fandhe.scipy` has such a subpackage."""
    parts = str(getattr(thing, "__module__", "")).split(".")
    if len(parts) < 2 or parts[1] not in scipy.__all__:
        return None
    for module in (".".join(parts[:3]), ".".join(parts[:2])):
        public = getattr(sys.modules.get(module), getattr(thing, "__name__", ""), None)
        # With SCIPY_ARRAY_API, SciPy exports a wrapper, and its own code calls the function inside.
        if "._" not in module and (public is thing or getattr(public, "__wrapped__", None) is thing):
            return module
    return None


@functools.cache
def _ours(module: str, name: str) -> Function | None:
    if importlib.util.find_spec(f"fandhe.{module}") is None:
        return None
    found = importlib.import_module(f"fandhe.{module}")
    return getattr(found, name) if name in found.__all__ else None


def _is_constraint(x: Any) -> bool:
    return "fun" in x if type(x) is dict else type(x).__name__.endswith("Constraint")


def _adapted(x: Any) -> Any:
    """An argument of a solver, with the user's functions in it adapted."""
    if type(x) in (list, tuple):
        return type(x)(map(_adapted, x)) if x and (callable(x[0]) or _is_constraint(x[0])) else x
    if type(x) is dict and _is_constraint(x):
        return {name: part if name in _DATA else _adapted(part) for name, part in x.items()}
    if type(x).__name__ == "NonlinearConstraint":
        return type(x)(adapt(x.fun), x.lb, x.ub, _adapted(x.jac), _adapted(x.hess), x.keep_feasible)
    return adapt(x) if callable(x) and not isinstance(x, type) else x


@functools.cache
def _load_rules(subpackage: str) -> None:
    name = f"{__package__}.{subpackage}"
    if subpackage in (*scipy.__all__, "fftpack") and importlib.util.find_spec(name) is not None:
        importlib.import_module(name)


def _by_name(thing: Any) -> Function:
    _load_rules(str(getattr(thing, "__module__", "")).removeprefix("scipy.").partition(".")[0])
    if id(thing) in calls.TABLE:
        return calls.TABLE[id(thing)]
    theirs, module = calls.ordinary(thing), _home(thing)
    if module is None:
        return theirs

    def call(*args: Any, **kwargs: Any) -> Any:
        given = [x for x in (*args, *kwargs.values()) if type(x) is FunctionType]
        is_traced = shadows.reaches_traced(args, kwargs, *map(calls.surroundings, given))
        ours = _ours(module, thing.__name__) if is_traced else None
        if ours is None:
            return theirs(*args, **kwargs)
        if module in _SOLVERS:
            args = tuple(map(_adapted, args))
            kwargs = {name: x if name in _DATA else _adapted(x) for name, x in kwargs.items()}
        return calls.callee(ours)(*args, **kwargs)

    return call


BY_PACKAGE["scipy"] = _by_name
# The transforms of `scipy.fft` are multimethods, whose type names this package.
BY_PACKAGE["uarray"] = _by_name
calls.BEFORE_METHOD["SuperLU"] = lambda: _load_rules("sparse") if "scipy.sparse" in sys.modules else None
calls.BEFORE_METHOD["cKDTree"] = lambda: _load_rules("spatial")
