"""Sums and gathers over the examples of a `vmap`.

The second operand is each example's position, which that `vmap` alone batches. So the batching rule knows
its own `vmap` with no names, also on a tape that is replayed later.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.primitives import indexing, layout, reduction


def divergence_error() -> UnsupportedError:
    return UnsupportedError(
        "vmap: a collective such as psum needs every example, but it is in a branch or a loop that differs "
        "between them. Move it out, or choose with lax.select."
    )


class Collective(Primitive):
    """The sum of `x` over all `size` examples, or with `gathers`, their stack."""

    multiple = True

    def evaluate(self, *args: Value, **params: Any) -> NoReturn:
        raise divergence_error()

    expand = evaluate

    def infer(self, x: Spec, position: Spec, *, size: int, gathers: bool) -> list[Spec]:
        return [Spec((size, *x.shape) if gathers else x.shape, x.dtype)]

    def jvp(self, tangents: Sequence[Any], out: Any, x: Value, position: Value, **params: Any) -> Any:
        return self(tangents[0], position, **params)

    def saves(self, needs: Flags) -> Flags:
        return False, False, True

    def vjp(
        self, cotangents: Sequence[Value], needs: Flags, out: Any, x: Spec, position: Value, **params: Any
    ) -> list[Any]:
        (total,) = self(cotangents[0], position, size=params["size"], gathers=False)
        return [indexing.gather_p(total, position) if params["gathers"] else total, None]

    def batch(
        self, batched: Flags, x: Value, position: Value, *, size: int, gathers: bool
    ) -> tuple[list[Value], Flags]:
        if not batched[1]:
            (out,) = self(x, position, size=size, gathers=gathers)
            return [layout.move_axis(out, 1, 0) if gathers else out], (True,)
        x, _ = layout.batch_all(batched, (x, position))
        return [x if gathers else reduction.total(x, (0,))], (False,)


collective_p = Collective("collective")
