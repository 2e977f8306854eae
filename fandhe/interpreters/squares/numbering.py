"""Value numbering: the same operations on the same values give the same number.

Large constants count as equal if some elements are, and those on a GPU if their shapes are. So equal numbers
prove nothing alone, and `trace.py` trusts them only where both values are 0.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, TapeTracer, Var
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters.higher_order import map_tapes
from fandhe.interpreters.tape_edits import cached


def operation_number(primitive: Primitive, operands: Iterable[int], params: Params) -> int:
    if primitive.multiple:
        params = map_tapes(params, _tape_number)
    return hash((primitive, *operands, *params.values()))


def constant_number(x: Value) -> int:
    """The number of a value that has no derivative in the trace that asks."""
    if not isinstance(x, Tracer):
        return hash((x.shape, (x if x.size <= 1024 else x.flat[:: x.size // 64 | 1]).tobytes()))
    if dtypes.is_inexact(x.dtype) and not (x.parts or isinstance(x, TapeTracer)):
        return hash(x.shape)
    if not isinstance(x, TapeTracer):
        return constant_number(getattr(x, x.parts[0])) if x.parts else id(x)
    # An index is checked afresh each time that it is used, so `r[i]` twice has two indices on the tape.
    numbers = x.trace.numbers
    _number_results(x.trace.equations[x.trace.numbered :], numbers)
    x.trace.numbered = len(x.trace.equations)
    return numbers.get(x.var, id(x.var))


@dataclass(eq=False, slots=True)
class Formula:
    """The last few operations that made a value. Without a primitive, only its number is known."""

    number: int
    spec: Spec
    depth: int = 0
    primitive: Primitive | None = None
    # Formulas, and constants.
    operands: Sequence[Formula | Value] = ()
    params: Params | None = None


def element_numbers(formulas: Sequence[Formula]) -> list[Value]:
    """Small integers for the elements, equal for the same function, as in `abs(a - b)` and `abs(b - a)`.

    Two functions are taken to be the same if they agree at a random point.
    """
    rng = np.random.default_rng(0)

    @functools.cache
    def unknown(number: int, shape: tuple[int, ...], dtype: dtypes.DType) -> Value:
        real, imaginary = rng.uniform(1, 2, (2, *shape))
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real, dtype)

    @functools.cache
    def sample(x: Formula) -> Value:
        if x.primitive is None:
            return unknown(x.number, x.spec.shape, x.spec.dtype)
        return x.primitive(*(sample(y) if type(y) is Formula else y for y in x.operands), **x.params or {})

    flat = np.concatenate([np.ravel(sample(x)) for x in formulas], dtype=np.float64)
    ranks = np.unique(flat, return_inverse=True, equal_nan=False)[1]
    parts = np.split(ranks, np.cumsum([x.spec.size for x in formulas]))
    return [part.reshape(x.spec.shape) for part, x in zip(parts, formulas, strict=False)]


def _number_results(equations: Iterable[Equation], numbers: dict[Var, int]) -> None:
    for equation in equations:
        operands = (numbers.get(var, id(var)) for var in equation.inputs)
        number = operation_number(equation.primitive, operands, equation.params)
        numbers.update((var, hash((number, i))) for i, var in enumerate(equation.outputs))


@cached
def _tape_number(tape: Tape) -> int:
    numbers = {var: constant_number(value) for var, value in tape.constants.items()}
    numbers |= {var: i for i, var in enumerate(tape.inputs)}
    _number_results(tape.equations, numbers)
    return hash(tuple(map(numbers.get, tape.outputs)))
