"""Checks on the host the indices that arrive from it, so that a bad batch raises from its own call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core.foreign import NDArray
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var
from fandhe.core.tracebacks import add_line
from fandhe.primitives import layout
from fandhe.primitives.elementwise import Elementwise, convert_p, where
from fandhe.primitives.indexing import check_range_p, slice_p

_MOVES = (convert_p, slice_p, layout.reshape_p, layout.transpose_p, layout.broadcast_p)
# What is repeated on the host has to cost next to nothing. The GPU makes every check in any case.
_MOST_EQUATIONS, _MOST_ELEMENTS = 24, 1 << 16


def _is_cheap(equation: Equation) -> bool:
    primitive = equation.primitive
    is_simple = isinstance(primitive, Elementwise) or primitive is check_range_p or primitive in _MOVES
    return is_simple and all(x.dtype.kind in "biu" and x.size <= _MOST_ELEMENTS for x in equation.outputs)


def _only_selects(equation: Equation) -> bool:
    """Whether it makes no new integers."""
    return equation.primitive in (*_MOVES, where, check_range_p) or equation.outputs[0].dtype.kind == "b"


def _is_within(x: NDArray, limit: int) -> bool:
    """Whether every element is from 0 to `limit - 1`. `argmax` starts several times sooner than `max`."""
    return not x.size or (x.item(x.argmin()) >= 0 and x.item(x.argmax()) < limit)


class HostChecks:
    """The checks of a tape that follow from its inputs at `positions` by a little integer arithmetic."""

    def __init__(self, tape: Tape, positions: Sequence[int]) -> None:
        inputs = {tape.inputs[i]: i for i in positions}
        constants = {var: x for var, x in tape.constants.items() if isinstance(x, (np.ndarray, np.generic))}
        known = {var for var in (*constants, *inputs) if var.dtype.kind in "biu"}
        possible = []
        for equation in tape.equations:
            if known.issuperset(equation.inputs) and _is_cheap(equation):
                known.update(equation.outputs)
                possible.append(equation)
        needed, equations = set[Var](), []
        for equation in reversed(possible):
            if equation.primitive is check_range_p or not needed.isdisjoint(equation.outputs):
                needed.update(equation.inputs)
                equations.append(equation)
        self._equations = equations[::-1][:_MOST_EQUATIONS]
        self._constants = {var: x for var, x in constants.items() if var in needed}
        self._inputs = [(i, var) for var, i in inputs.items() if var in needed]
        # Usually the inputs are the indices, apart from a mask, and lie below this.
        highs = [each.params["high"] for each in self._equations if each.primitive is check_range_p]
        self._limit = min(highs, default=0) if all(map(_only_selects, self._equations)) else 0

    def __call__(self, args: Sequence[Value]) -> None:
        if not all(_is_within(args[i], self._limit) for i, _ in self._inputs):
            self._evaluate(args)

    def _evaluate(self, args: Sequence[Value]) -> None:
        values: dict[Var, Any] = self._constants | {var: args[i] for i, var in self._inputs}
        with np.errstate(all="ignore"):
            for equation in self._equations:
                try:
                    result = equation.primitive.evaluate(
                        *[values[x] for x in equation.inputs], **equation.params
                    )
                except Exception as error:
                    add_line(error, equation.line)
                    raise
                values[equation.outputs[0]] = result
