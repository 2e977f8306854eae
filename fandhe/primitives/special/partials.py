"""Partial derivatives with no closed form, which `native/cpu/special/partials.c` computes to any order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import UnsupportedError
from fandhe.core.lowering import NativeCall
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.special.vectorised import Vectorised

# In the order of native/cpu/abi.h.
_FUNCTIONS = (
    *("gammainc", "betainc", "zeta", "jv", "yv", "iv", "ive", "kv", "kve", "elliprd", "elliprj"),
    *("hyp0f1", "hyp1f1", "hyp2f1", "eval_jacobi", "eval_gegenbauer", "eval_genlaguerre"),
)
_MAX_COEFFICIENTS = 64
# The slope of a Bessel function is this mix of the orders below and above. It holds any scale factor fixed.
NEIGHBOURS = {"j": (0.5, -0.5), "y": (0.5, -0.5), "h": (0.5, -0.5), "i": (0.5, 0.5), "k": (-0.5, -0.5)}
_BESSEL = ("jv", "yv", "iv", "ive", "kv", "kve")


class Partial(Vectorised):
    """The derivative of `function`, `orders[i]` times in operand `i`. The operands are float64."""

    def evaluate(self, *args: Value, **params: Any) -> Any:
        # The CPU back end's kernel makes the native call, and comes here to have the operands made whole.
        return self.expand(*args, **params)

    def infer(self, *args: Spec, function: str, orders: Shape) -> list[Spec]:
        return [Spec(layout.broadcast_shapes(function, *(x.shape for x in args)), FLOAT64)]

    def slopes(
        self, operand: int, outs: Sequence[Value], args: Sequence[Value], **params: Any
    ) -> list[Value]:
        function, orders = params["function"], params["orders"]
        if function in _BESSEL and operand == 1:
            (below,), (above,) = (self(args[0] + step, args[1], **params) for step in (-1, 1))
            return [NEIGHBOURS[function[0]][0] * below + NEIGHBOURS[function[0]][1] * above]
        orders = tuple(order + (i == operand) for i, order in enumerate(orders))
        if math.prod(order + 1 for order in orders) > _MAX_COEFFICIENTS:
            raise UnsupportedError(
                f"{function}: the derivative of orders {orders} in its arguments is too high. The product of "
                f"the orders, each plus 1, may be {_MAX_COEFFICIENTS} at most."
            )
        return list(self(*args, function=function, orders=orders))

    def call(self, args: Sequence[Spec], outs: Sequence[Spec], **params: Any) -> NativeCall:
        numbers = {
            "function": _FUNCTIONS.index(params["function"]),
            "operands": len(args),
            "count": outs[0].size,
        }
        lists = {"orders": params["orders"], "steps": tuple(int(x.size > 1) for x in args)}
        return NativeCall("partial", "fd_partial", (*"abcd"[: len(args)], "result"), numbers, lists=lists)


partial_p = Partial("special_partial")


def derivative(function: str, operand: int, *args: Value) -> Value:
    """The slope of the function of that name in one of its real arguments, in the dtype of the last."""
    orders = tuple(int(i == operand) for i in range(len(args)))
    (slope,) = partial_p(*(convert(x, FLOAT64) for x in args), function=function, orders=orders)
    return convert(slope, args[-1].dtype)
