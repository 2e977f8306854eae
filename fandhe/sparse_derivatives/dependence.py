"""Runs a tape on sets: each element gets the inputs in which its derivative may be other than zero.

Values that the inputs do not affect are computed, so constant indices, masks and zeros narrow the result.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

from fandhe.control.callback import callback_p
from fandhe.control.custom import CustomCall
from fandhe.core import dtypes
from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shaped, Value
from fandhe.core.tape import Equation, Tape, is_observable, record, tapes_in
from fandhe.interpreters.flags import groups, uncompress
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import constant
from fandhe.primitives.indexing import check_range_p
from fandhe.primitives.linalg.matrices import MatrixPrimitive
from fandhe.sparse_derivatives import index_sets


@dataclasses.dataclass
class Sets:
    ids: Value


# `Sets`, or the value itself if it is known, or None for one that is unknown but has no derivative.
Abstract: TypeAlias = Any
# From the interpreter, an equation and its operands, of which some are not known, to its results.
Rule: TypeAlias = Callable[..., Sequence[Abstract]]

# By primitive, or by class.
RULES: dict[Any, Rule] = {}
# How deeply custom rules that call custom functions are followed.
_MAX_DEPTH = 6


def rule(*keys: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def is_known(x: Abstract) -> bool:
    return x is not None and not isinstance(x, Sets)


def ids_of(x: Abstract, like: Shaped) -> Value:
    return x.ids if isinstance(x, Sets) else index_sets.empty(like.shape)


def joined(values: Sequence[Abstract], like: Shaped) -> Abstract:
    """For a value that is made of these, element by element."""
    found = [x.ids for x in values if isinstance(x, Sets)]
    return Sets(layout.broadcast(functools.reduce(index_sets.unite, found), like.shape)) if found else None


@dataclasses.dataclass(frozen=True)
class Interpreter:
    # Whether to note which inputs meet in a nonlinear operation, which gives the Hessian's pattern.
    second_order: bool = False
    # The index of the innermost loop that is being recorded.
    step: Value | None = None
    # Whether the function itself might not get here, so that a check must not raise.
    is_uncertain: bool = False
    # Whether a write adds to the sets in its place, as one that may not happen must.
    writes_weakly: bool = False
    # The primitives whose derivative rules are being followed.
    following: tuple[Primitive, ...] = ()

    def but(self, **changes: Any) -> Interpreter:
        return dataclasses.replace(self, **changes)

    def run(self, tape: Tape, args: Sequence[Abstract]) -> list[Abstract]:
        return tape.replay(args, self._apply)

    def inline(self, equation: Equation, function: Callable[..., Any], args: Sequence[Abstract]) -> Any:
        """Runs a function of the operands and parameters in the equation's place."""

        def results(*values: Value) -> Any:
            out = function(*values, **equation.params)
            return out if equation.primitive.multiple else [out]

        return self.run(record("sparsity", results, equation.inputs)[0], args)

    def interact(self, a: Abstract, b: Abstract) -> None:
        if self.second_order and isinstance(a, Sets) and isinstance(b, Sets):
            index_sets.interact(a.ids, b.ids)

    def _apply(self, equation: Equation, *args: Abstract) -> Sequence[Abstract]:
        primitive, is_moving = equation.primitive, any(isinstance(x, Sets) for x in args)
        found = RULES.get(primitive) or next(filter(None, map(RULES.get, type(primitive).__mro__)), None)
        # A loop's counter may be known although the rest of its carry is not.
        holds_tapes = found is not None and any(True for _ in tapes_in(equation.params))
        if all(map(is_known, args)) and not holds_tapes and _is_safe(equation):
            if primitive is check_range_p and self.is_uncertain:
                low, high = (constant(equation.params[name], args[0]) for name in ("low", "high"))
                return [arithmetic.clip(args[0], low, high - 1)]
            return equation.apply(*args)
        if not holds_tapes and not (is_moving and primitive.differentiable):
            return [None] * len(equation.outputs)
        outs = (found or _by_derivative)(self, equation, *args)
        pairs = zip(outs, equation.outputs, strict=True)
        return [x if is_known(x) or dtypes.is_inexact(var.dtype) else None for x, var in pairs]


def _is_safe(equation: Equation) -> bool:
    """Whether computing it once more, here, would go unnoticed."""
    return equation.primitive is not callback_p and not is_observable(equation.primitive, equation.params)


def dense(interpreter: Interpreter, equation: Equation, *args: Abstract, batch: int = 0) -> list[Abstract]:
    """Every result depends on every operand, except across the first `batch` axes."""
    moving = [x.ids for x in args if isinstance(x, Sets)]
    if not moving:
        return [None] * len(equation.outputs)
    blocks = [
        layout.reshape(index_sets.reduce(x, tuple(range(batch, x.ndim))), x.shape[:batch]) for x in moving
    ]
    whole = Sets(functools.reduce(index_sets.unite, blocks))
    interpreter.interact(whole, whole)
    shapes = [(*whole.ids.shape, *(1,) * (var.ndim - batch)) for var in equation.outputs]
    pairs = zip(shapes, equation.outputs, strict=True)
    return [Sets(layout.broadcast(layout.reshape(whole.ids, shape), var.shape)) for shape, var in pairs]


@rule(MatrixPrimitive)
def _for_each_matrix(interpreter: Interpreter, equation: Equation, *args: Abstract) -> list[Abstract]:
    variables, batch = [*equation.inputs, *equation.outputs], equation.inputs[0].shape[:-2]
    is_batched = all(var.shape[: len(batch)] == batch for var in variables)
    return dense(interpreter, equation, *args, batch=len(batch) if is_batched else 0)


def _by_derivative(interpreter: Interpreter, equation: Equation, *args: Abstract) -> list[Abstract]:
    """Reads the pattern from the primitive's forward rule. If that leads back to it, it counts as dense."""
    primitive, moving = equation.primitive, tuple(isinstance(x, Sets) for x in args)
    if interpreter.following.count(primitive) > (_MAX_DEPTH if isinstance(primitive, CustomCall) else 0):
        return dense(interpreter, equation, *args)

    def pushed(*values: Value) -> list[Value]:
        primals, tangents = groups(values, len(args))
        outs, slopes = ForwardTrace("sparsity").run(equation.apply, primals, uncompress(moving, tangents))
        return list(map(layout.or_zeros, slopes, outs))

    try:
        tape, captured = record("sparsity", pushed, [*equation.inputs, *compress(equation.inputs, moving)])
    except UnsupportedError:
        return dense(interpreter, equation, *args)
    inner = interpreter.but(
        second_order=False, writes_weakly=False, following=(*interpreter.following, primitive)
    )
    primals = [*(None for _ in captured), *(x if is_known(x) else None for x in args)]
    slopes = inner.run(tape.pruned(tape.outputs), [*primals, *compress(args, moving)])
    outs = [x if isinstance(x, Sets) else None for x in slopes]
    for x in outs:
        interpreter.interact(x, x)
    return outs
