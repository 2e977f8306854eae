"""Counterparts that depend on how a function of SciPy's is called."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.adapt import calls
from fandhe.adapt.calls import Function
from fandhe.adapt.shadows import live, reaches_traced


def divert(
    theirs: Function,
    ours: Function,
    *,
    unless: Callable[[dict[str, Any]], bool] = lambda given: False,
    out: str | None = None,
) -> None:
    """Sends traced calls to `ours`, `unless` their arguments, given by name, need SciPy's own Python.

    The argument named `out` may be a NumPy array that receives the result.
    """
    # With SCIPY_ARRAY_API, SciPy exports a wrapper, and its own code calls the function inside.
    signature, inner = inspect.signature(theirs), inspect.unwrap(theirs)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not reaches_traced(args, kwargs):
            return calls.ordinary(inner)(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if unless(bound.arguments):
            return calls.ordinary(inner)(*args, **kwargs)
        if out is None or not isinstance(target := bound.arguments[out], np.ndarray):
            return calls.callee(ours)(*args, **kwargs)
        bound.arguments[out] = xp.zeros(target.shape, live(target).dtype)
        calls.callee(operator.setitem)(target, ..., calls.callee(ours)(*bound.args, **bound.kwargs))
        return target

    for each in (theirs, inner):
        calls.replace(each, call)
