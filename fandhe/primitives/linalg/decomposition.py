"""Base classes for `eigh`, `eig` and the SVD, whose rules depend on the order of the derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import QUIET, Flags, Pullback
from fandhe.core.spec import Value
from fandhe.core.trace import Params
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.linalg.matrices import MatrixPrimitive, as_row

# A value of the parameter `vectors`: only rules will see them, so their signs need not be LAPACK's.
ANY_SIGN = 2


def mask_with_nan(z: Value, unusable: Value) -> Value:
    """`z` with NaN in the columns that a rule must not use. Tangents pass through unchanged."""
    return z + as_row(where(unusable, constant(np.nan, z), constant(0, z)))


class OrderAware(MatrixPrimitive):
    """A primitive whose parameter `order` counts the derivatives being taken of it, up to two.

    At a repeated eigenvalue, some first derivatives are right whose own derivatives would not be.
    """

    def deeper(self, params: Params) -> Params:
        return params | {"order": min(params["order"] + 1, 2)}

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        return super().push(args, tangents, self.deeper(params))

    def pull(self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Any]:
        return super().pull(args, needs, self.deeper(params), keep)


class Decomposition(OrderAware):
    """The values `w`, and with `vectors` also the columns `z` and flags for those that rules cannot use."""

    multiple = True

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        if params["vectors"]:
            return super().push(args, tangents, params)
        params = self.deeper(params)
        out = self(*args, **params | {"vectors": ANY_SIGN})
        return out[:1], QUIET.copy().run(self.jvp, tangents, out, *args, **params)

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        out, pullback = super().pull(args, needs, params | {"vectors": params["vectors"] or ANY_SIGN}, keep)
        if params["vectors"]:
            return out, pullback
        others = len(out) - 1
        return out[:1], lambda cotangent: pullback([*cotangent, *[None] * others])
