"""The adjoint of a user's linear function, which lets one custom rule serve both modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Value
from fandhe.core.trace import Params
from fandhe.primitives import arithmetic, contraction, layout, reduction
from fandhe.primitives.elementwise import Elementwise
from fandhe.transforms.reverse import Backward, ReverseTrace


def _is_nonlinear(primitive: Primitive, varying: Flags) -> bool:
    if not isinstance(primitive, Elementwise):
        both = primitive is contraction.matmul_p and all(varying)
        return both or isinstance(primitive, (reduction.Reduction, reduction.ArgExtremum))
    if not primitive.differentiable:
        return primitive is not arithmetic.stop_gradient
    slopes = zip(primitive._reads, varying, strict=True)
    return any((True, *varying)[i] for reads, varies in slopes if varies for i in reads)


class _Transposing(ReverseTrace):
    """Reverse mode that refuses an operation which is not linear in the inputs."""

    def __init__(self, transform: str, complaint: str) -> None:
        super().__init__(transform)
        self.complaint = complaint
        # A loop or a compiled call may return values that do not vary, among others that do.
        self.unsure: set[int | None] = {None}

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        varying = tuple(self.slot(arg) not in self.unsure for arg in args)
        if any(varying) and _is_nonlinear(primitive, varying):
            raise UnsupportedError(self.complaint.replace("{}", primitive.name))
        out = super().process(primitive, args, params)
        if primitive.multiple or not any(varying):
            self.unsure.update(map(self.slot, out if primitive.multiple else (out,)))
        return out


def transpose(
    operation: str,
    linear: Callable[..., Sequence[Value]],
    likes: Sequence[Value],
    needs: Flags,
    complaint: str,
) -> tuple[list[Value], Backward]:
    """The results of `linear` at some point, and its adjoint in the arguments that need it.

    `complaint` is the message for a function that is not linear, with a `{}` for the operation at fault.
    """
    # Ones rather than zeros, so that an infinite slope makes no NaN for `debug_nans` to find.
    point = [layout.full(x.shape, need, x.dtype) for x, need in zip(likes, needs, strict=True)]
    return _Transposing(operation, complaint).run(linear, point, needs)
