"""Counterparts in packages that fandhe does not import, which are therefore found by name."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np

from fandhe.adapt import calls
from fandhe.adapt.calls import BY_PACKAGE, Function


def _only_when_traced(thing: Any) -> Function:
    """For large packages that keep no traced value of their own accord. Rewriting them would take seconds."""
    if type(thing) is not FunctionType:
        return calls.ordinary(thing)
    return calls.when_traced(lambda *args, **kwargs: calls.followed(thing)(*args, **kwargs), thing)


def _bottleneck(thing: Any) -> Function:
    """Its compiled reductions are faster versions of NumPy's."""
    name = getattr(thing, "__name__", "")
    is_shared = name.startswith(("nan", "median")) and hasattr(np, name)
    return _like_numpy(getattr(np, name), calls.ordinary(thing)) if is_shared else calls.ordinary(thing)


def _like_numpy(function: Function, theirs: Function) -> Function:
    def ours(a: Any, axis: Any = None, ddof: int = 0) -> Any:
        return calls.callee(function)(a, axis, **({"ddof": ddof} if ddof else {}))

    return calls.when_traced(ours, theirs)


BY_PACKAGE["bottleneck"] = _bottleneck
BY_PACKAGE["matplotlib"] = BY_PACKAGE["pandas"] = BY_PACKAGE["sympy"] = _only_when_traced
