"""The adjoint of a user's linear function, which lets one custom rule serve both modes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

from fandhe.core import dtypes
from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, tapes_in
from fandhe.core.trace import Params
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.vjp import Backward, ReverseTrace
from fandhe.primitives import arithmetic, contraction, layout, reduction
from fandhe.primitives.elementwise import Elementwise


def _is_nonlinear(primitive: Primitive, varying: Flags) -> bool:
    if not isinstance(primitive, Elementwise):
        both = primitive is contraction.matmul_p and all(varying)
        return both or isinstance(primitive, (reduction.Reduction, reduction.ArgExtremum))
    if not primitive.differentiable:
        return primitive is not arithmetic.stop_gradient
    slopes = zip(primitive._reads, varying, strict=True)
    return any((True, *varying)[i] for reads, varies in slopes if varies for i in reads)


def _varying_results(
    primitive: Primitive, params: Params, varying: Flags, count: int, complaint: str
) -> Flags:
    """Which of `count` results surely vary with the `varying` operands. Raises unless they do so linearly."""
    if not any(varying):
        return (False,) * count
    if _is_nonlinear(primitive, varying):
        raise UnsupportedError(complaint.replace("{}", primitive.name))
    if isinstance(primitive, HigherOrder):
        inputs, outputs = primitive.propagate(params, varying, partial(_varying_outputs, complaint=complaint))
        for predicate in set(tapes_in(params)).difference(primitive.bodies(params)):
            _varying_outputs(predicate, inputs, complaint)
        return outputs
    # Of any other primitive's several results, some may be constant.
    return (primitive.differentiable and count == 1,) * count


def _varying_outputs(tape: Tape, varying: Flags, complaint: str) -> Flags:
    found = set(compress(tape.inputs, varying))
    for equation in tape.equations:
        flags, outs = tuple(var in found for var in equation.inputs), equation.outputs
        results = _varying_results(equation.primitive, equation.params, flags, len(outs), complaint)
        found.update(var for var in compress(outs, results) if dtypes.is_inexact(var.dtype))
    return tuple(var in found for var in tape.outputs)


class _Transposing(ReverseTrace):
    """Reverse mode that refuses an operation which is not linear in the inputs."""

    def __init__(self, transform: str, complaint: str, wide: bool) -> None:
        super().__init__(transform, wide=wide)
        self.complaint = complaint
        # The slots of values that are traced only for having come out of a primitive with others.
        self.steady: set[int | None] = {None}

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        out = super().process(primitive, args, params)
        outs = out if primitive.multiple else (out,)
        varying = tuple(self.slot(arg) not in self.steady for arg in args)
        results = _varying_results(primitive, params, varying, len(outs), self.complaint)
        self.steady.update(self.slot(x) for x, varies in zip(outs, results, strict=True) if not varies)
        return out


def transpose(
    operation: str,
    linear: Callable[..., Values],
    likes: Values,
    needs: Flags,
    complaint: str,
    *,
    wide: bool = False,
) -> tuple[list[Value], Backward]:
    """The results of `linear` at some point, and its adjoint in the arguments that need it.

    `complaint` is the message for a function that is not linear, with a `{}` for the operation at fault.
    `wide` is as for `ReverseTrace`.
    """
    # Ones rather than zeros, so that an infinite slope makes no NaN for `debug_nans` to find.
    point = [layout.full(x.shape, need, x.dtype) for x, need in zip(likes, needs, strict=True)]
    return _Transposing(operation, complaint, wide).run(linear, point, needs)
