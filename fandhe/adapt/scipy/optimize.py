"""The rest of `scipy.optimize`. A search is not followed: its steps do not have the slope of its result."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from scipy import optimize

from fandhe.adapt import calls, shadows
from fandhe.adapt.calls import Function
from fandhe.adapt.transform import adapt
from fandhe.adapt.values import arrays_in, is_traced
from fandhe.core.errors import UnsupportedError
from fandhe.scipy import optimize as ours
from fandhe.transforms.stop_gradient import stop_gradient

_FORMULAS = ("approx_fprime", "check_grad", "rosen", "rosen_der", "rosen_hess", "rosen_hess_prod")


def _search(theirs: Function, /, *args: Any, **kwargs: Any) -> Any:
    def constant(x: Any) -> Any:
        if any(map(is_traced, arrays_in(shadows.all_live(x)))):
            raise UnsupportedError(
                f"scipy.optimize.{theirs.__name__} has no derivative. Use minimize, least_squares or root, "
                "which can start from its result, or pass it values through fd.stop_gradient."
            )
        return x

    def given(x: Any) -> Any:
        if not inspect.isroutine(x) and not isinstance(x, functools.partial):
            return constant(x)
        return functools.wraps(x)(lambda *xs, **named: constant(adapt(x)(*xs, **named)))

    return calls.ordinary(theirs)(*map(given, args), **{name: given(x) for name, x in kwargs.items()})


def _assignment(theirs: Function, cost_matrix: Any, maximize: bool = False) -> Any:
    """The result is a pair of indices, which are piecewise constant."""
    return theirs(
        stop_gradient(shadows.live(cost_matrix)) if shadows.reaches_traced(cost_matrix) else cost_matrix,
        maximize,
    )


for _name in set(optimize.__all__) - {*ours.__all__, *_FORMULAS}:
    if inspect.isroutine(_theirs := getattr(optimize, _name)):
        _rule = _assignment if _name == "linear_sum_assignment" else _search
        calls.replace(_theirs, functools.partial(_rule, _theirs))
