"""`gelu` and the core of `layer_norm` as one pass each, with their gradients. `jit` fuses them by itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fandhe.control.fused import Fused
from fandhe.core import dtypes
from fandhe.core.devices import CPU, device_of
from fandhe.core.lowering import Lowering, NativeCall
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.trace import Params
from fandhe.interpreters.jvp import recording
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import sqrt, square, subtract
from fandhe.primitives.elementwise import convert, multiply
from fandhe.primitives.special.error_function import erf

# Smaller arrays stay in the first-level cache, and shorter rows do not fill a vector.
_LEAST_SIZE, _LEAST_ROW = 4096, 16


def _gelu(x: Value, eps: float) -> Value:
    return multiply(x, 0.5 + 0.5 * erf(x * math.sqrt(0.5)))


def _row_mean(x: Value) -> Value:
    mean = layout.sum_p(x, axes=(x.ndim - 1,), dtype=dtypes.FLOAT64) / x.shape[-1]
    return layout.reshape(convert(mean, x.dtype), (*x.shape[:-1], 1))


def _standardize(x: Value, eps: float) -> Value:
    centred = subtract(x, _row_mean(x))
    return multiply(centred, 1 / sqrt(_row_mean(square(centred)) + eps))


# In the order of abi.h.
_FUNCTIONS: dict[str, Callable[[Value, float], Value]] = {"gelu": _gelu, "standardize": _standardize}


class Rowwise(Fused):
    """A `function` of each row of `x`, or given a cotangent too, its pullback."""

    def infer(self, x: Spec, *cotangent: Spec, **params: Any) -> list[Spec]:
        return [spec_of(x)]

    def expand(self, x: Value, *cotangent: Value, function: str, eps: float) -> list[Value]:
        def apply(x: Value) -> list[Value]:
            return [_FUNCTIONS[function](x, eps)]

        return ReverseTrace(function).run(apply, [x])[1](cotangent, last=True) if cotangent else apply(x)

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        if len(args) > 1:
            return super().pull(args, needs, params, keep)
        x = keep(args[0])
        return self(x, **params), lambda cotangents: self(x, *cotangents, **params)

    def batch(self, batched: Flags, *args: Value, **params: Any) -> tuple[list[Value], Flags]:
        return self(*layout.batch_all(batched, args), **params), (True,)

    def lower(self, x: Spec, *cotangent: Spec, function: str, eps: float) -> Lowering:
        return NativeCall(
            f"rowwise_f{8 * x.dtype.itemsize}",
            "fd_rowwise",
            ("x", "cotangent", "out") if cotangent else ("x", "out"),
            {
                "function": list(_FUNCTIONS).index(function),
                "rows": math.prod(x.shape[:-1]),
                "length": x.shape[-1],
                "eps": eps,
            },
            parallel=self.expand,
        )


rowwise_p = Rowwise("rowwise")


def is_worth_fusing(x: Value) -> bool:
    """Whether `x`, of float32 or float64, is large, and is being computed op by op on the CPU."""
    return x.size >= _LEAST_SIZE and x.shape[-1] >= _LEAST_ROW and recording() is None and device_of(x) == CPU
