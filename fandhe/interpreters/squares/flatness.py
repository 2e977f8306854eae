"""Values with no slope where they are 0, such as sums of squares. The square root of one is at no edge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import Tape
from fandhe.core.trace import Tracer
from fandhe.interpreters.squares.roots import IDENTITIES
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import clip, divide, maximum, minimum, relu, sqrt, square
from fandhe.primitives.casts import conj_p, convert_p
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import add, multiply, where
from fandhe.primitives.transcendental import exp, power

_KEEPING = {layout.sum_p, conj_p, convert_p, add, where, maximum, minimum, clip, relu}
_FOLLOWED = {*_KEEPING, multiply, divide, matmul_p, square, power, exp}
_DEPTH = 12


class _Step(NamedTuple):
    primitive: Primitive
    # The number of each operand that has a derivative, the value of each scalar constant, or else None.
    operands: Sequence[int | Value | None]
    shapes: Sequence[Shape]


class Flatness:
    """Follows one derivative trace's values by number. A wrong yes loses only what `edges.py` mends."""

    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}

    def note(
        self, primitive: Primitive, args: Sequence[Value], numbers: Sequence[int | None], number: int
    ) -> None:
        """The `numbers` of the operands are None for those that have no derivative."""
        if primitive not in IDENTITIES and (primitive.moves or primitive in _FOLLOWED):
            scalars = (None if isinstance(x, Tracer) or x.ndim else x for x in args)
            operands = [x if each is None else each for each, x in zip(numbers, scalars, strict=True)]
            self._steps[number] = _Step(primitive, operands, [x.shape for x in args])

    def _origin(self, number: Value) -> Value:
        while (step := self._steps.get(number)) and step.primitive in (layout.reshape_p, conj_p):
            number = step.operands[0]
        return number

    def holds(self, x: int | Value | None, depth: int = _DEPTH) -> bool:
        """For the number of a value. A constant that is not known is taken for a positive weight."""
        if not isinstance(x, int):
            return x is None or bool(np.real(x) >= 0)
        if (step := self._steps.get(x)) is None or not depth:
            return False
        primitive, operands, shapes = step
        if primitive in (square, exp, power):
            return primitive is not power or (isinstance(operands[0], int) and operands[1] == 2)
        varying = [each for each in operands if isinstance(each, int)]
        if primitive in (multiply, matmul_p) and len(varying) == 2:
            meet = shapes[0] == shapes[1] if primitive is multiply else shapes[0][-2] == shapes[1][-1] == 1
            if meet and self._origin(varying[0]) == self._origin(varying[1]):
                return True
        each = (self.holds(operand, depth - 1) for operand in operands[: 1 if primitive is divide else None])
        if primitive is multiply and len(varying) == 2:
            # As in `sum(w * d**2)`, where the weights have derivatives too.
            return any(each)
        return all(each) and not (primitive is add and any(operand is None for operand in operands))


@cached
def may_have_edge(tape: Tape) -> bool:
    """Whether the tape takes a square root of a value that is not known to be flat."""
    flatness = Flatness()
    for each in tape.equations:
        args = [tape.constants.get(var, var) for var in each.inputs]
        numbers = [None if var in tape.constants else id(var) for var in each.inputs]
        is_root = each.primitive is sqrt or (
            each.primitive is power and numbers[1] is None and np.all(args[1] == 0.5)
        )
        if is_root and not flatness.holds(numbers[0]):
            return True
        if not each.primitive.multiple:
            flatness.note(each.primitive, args, numbers, id(each.outputs[0]))
    return False
