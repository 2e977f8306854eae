"""Run-time assertions on the elements of an array, which also work under `jit` and `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core.dtypes import INT64
from fandhe.core.errors import ArgumentError, NaNError
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback, watcher
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.trace import Params
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import check_range_p
from fandhe.primitives.reduction import prod_p, total


def require(operation: str, holds: Value, advice: str, error: type[Exception] = ArgumentError) -> None:
    """Raises `error` unless the boolean `holds` is true everywhere."""
    every = prod_p(holds, axes=tuple(range(holds.ndim))) if holds.shape else holds
    check_range_p(convert(every, INT64), low=1, high=2, error=error, message=f"{operation}: {advice}")


def anywhere(mask: Value) -> Value:
    return total(mask, tuple(range(mask.ndim)))


def forbid(mask: Value, message: str, error: type[Exception] = NaNError) -> None:
    """Raises `error`, when the program runs, if any element is true."""
    check_range_p(convert(anywhere(mask), INT64), low=0, high=1, error=error, message=message)


class ForbidDerivative(Primitive):
    """Returns `x`. Its derivative of the given `order` raises `error` if `mask` is true anywhere."""

    effectful = wide_rules = True

    def evaluate(self, x: Value, mask: Value, **params: Any) -> Value:
        return x

    expand = evaluate

    def infer(self, x: Spec, mask: Spec, **params: Any) -> Spec:
        return spec_of(x)

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        if params["order"] == 1:
            forbid(args[1], params["message"], params["error"])
        return self(*args, **params | {"order": max(params["order"] - 1, 1)}), tangents[0]

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        return self.push(args, [None], params)[0], lambda cotangent: [cotangent, None]

    def batch(self, batched: Flags, *args: Value, **params: Any) -> Value:
        return self(*layout.batch_all(batched, args), **params)


forbid_derivative_p = ForbidDerivative("forbid_derivative")


def mark_kink(operation: str, x: Value, mask: Callable[[], Value]) -> None:
    """Tells `debug_nans` where a function of `x` that is made of pieces changes from one to the next."""
    if (mark := getattr(watcher(), "mark_kink", None)) is not None:
        mark(operation, x, mask)
