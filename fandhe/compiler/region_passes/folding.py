"""Rebuilds an expression on new operands, as simply as the facts allow.

Sums and multiples of int64 become affine, and every other int64 gets bounds, so that it can be an atom.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.compiler.ir import expressions
from fandhe.compiler.ir.expressions import INT64_RANGE, Expr, literal, make, may_wrap
from fandhe.compiler.ir.indices import bounds, combine, fixed, shift, terms
from fandhe.compiler.region_passes.ranges import Facts, constant_of, is_bounded, minus, negated
from fandhe.core.dtypes import BOOL, INT64, DType
from fandhe.core.primitive import QUIET
from fandhe.primitives import arithmetic
from fandhe.primitives.arithmetic import bitwise_and, bitwise_invert, bitwise_or, less, maximum, minimum
from fandhe.primitives.elementwise import Elementwise, add, chain, multiply, negative, where

# Larger factors and constants are those of a hash or a random generator, not of an index.
_LARGEST_FACTOR = 1 << 40
_LARGEST_CONSTANT = 1 << 60
_MOST_ATOMS = 8


def _number(x: Expr) -> Any:
    """The value of a constant integer or boolean, or None."""
    if x.op == "literal":
        return x.number if x.dtype.kind in "biu" else None
    value = constant_of(x)
    return None if value is None else np.int64(value)


def _is_index(x: Expr) -> bool:
    coefficients, constant = terms(x)
    small = all(abs(k) < _LARGEST_FACTOR for k in coefficients.values())
    return small and abs(constant) < _LARGEST_CONSTANT and len(coefficients) <= _MOST_ATOMS


def _linear(operator: Elementwise, x: Expr, y: Expr) -> Expr | None:
    if operator is multiply:
        pairs = [(a, k) for a, b in ((x, y), (y, x)) if (k := constant_of(b)) is not None]
        return combine(pairs[:1]) if pairs else None
    if operator in (add, arithmetic.subtract):
        return combine([(x, 1), (y, 1 if operator is add else -1)])
    return negated(x) if operator is negative else None


def _interval(operator: Elementwise, x: Expr, y: Expr) -> tuple[int, int]:
    """The bounds of an int64 operation on its last two operands, wherever it is computed."""
    (a, b), (c, d) = (INT64_RANGE if may_wrap(each) else bounds(each) for each in (x, y))
    if operator in (minimum, maximum):
        return (min(a, c), min(b, d)) if operator is minimum else (max(a, c), max(b, d))
    if operator is where:
        return min(a, c), max(b, d)
    if operator is arithmetic.remainder and c > 0:
        return 0, d - 1
    if operator is bitwise_and and max(a, c) >= 0:
        return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
    corners = list(itertools.product((a, b), (c, d)))
    if operator in (multiply, arithmetic.square):
        ends = [p * q for p, q in corners]
    elif operator is arithmetic.floor_divide and c > 0:
        ends = [p // q for p, q in corners]
    elif operator is arithmetic.right_shift and 0 <= c <= d < 64:
        ends = [p >> q for p, q in corners]
    elif operator is arithmetic.absolute:
        ends = [0, abs(a), abs(b)]
    else:
        return INT64_RANGE
    return (
        (min(ends), max(ends)) if INT64_RANGE[0] <= min(ends) <= max(ends) <= INT64_RANGE[1] else INT64_RANGE
    )


def _compared(operator: Elementwise, x: Expr, y: Expr, facts: Facts) -> Expr | None:
    """An operation whose result follows from the order of its operands, if that is known."""
    equality = operator in (arithmetic.equal, arithmetic.not_equal)
    if equality and y is fixed(0) and x.op == "convert" and x.args[0].dtype == BOOL:
        return x.args[0] if operator is arithmetic.not_equal else apply(facts, bitwise_invert, x.args[0])
    if operator is arithmetic.remainder:
        rests = (x, minus(x, y)) if facts.fits(x) and facts.fits(y) else ()
        return next((rest for rest in rests if facts.proves(rest) and facts.proves(minus(y, rest, -1))), None)
    if not (operator.predicate or operator in (minimum, maximum)) or not (facts.fits(x) and facts.fits(y)):
        return None
    gap = minus(y, x)
    if operator in (minimum, maximum):
        ordered = (x, y) if facts.proves(gap) else (y, x) if facts.proves(negated(gap)) else None
        return ordered[operator is maximum] if ordered else None
    if equality:
        differ = facts.proves(shift(gap, -1)) or facts.proves(shift(negated(gap), -1))
        return literal(differ == (operator is arithmetic.not_equal), BOOL) if differ or x is y else None
    margin = shift(gap, -(operator is less))
    holds = facts.proves(margin)
    return literal(holds, BOOL) if holds or facts.proves(shift(negated(margin), -1)) else None


def _selected(test: Expr, x: Expr, y: Expr, facts: Facts) -> Expr | None:
    if test.op == "literal" or x is y:
        return x if x is y or test.number else y
    if test.data is bitwise_invert and x.dtype.kind == "f":
        return apply(facts, where, test.args[0], y, x)
    if x.dtype == BOOL and "literal" in (x.op, y.op):
        if y.op != "literal":
            test, x, y = apply(facts, bitwise_invert, test), y, x
        if y.number:
            return apply(facts, bitwise_or, apply(facts, bitwise_invert, test), x)
        return apply(facts, bitwise_and, test, x)
    for total, old in ((x, y), (y, x)) if x.dtype.kind == "f" else ():
        # A sum that may or may not take a term is then a plain sum, which can run in lanes.
        if total.data in (add, arithmetic.subtract) and total.args[0] is old and old.op == "variable":
            term, nothing = total.args[1], literal(-0.0 if total.data is add else 0.0, x.dtype)
            sides = (term, nothing) if total is x else (nothing, term)
            return apply(facts, total.data, old, apply(facts, where, test, *sides))
    if x.dtype.kind in "iu" and test.data in (less, arithmetic.less_equal) and {*test.args} == {x, y}:
        return apply(facts, minimum if test.args[0] is x else maximum, x, y)
    return None


def _logic(operator: Elementwise, x: Expr, y: Expr) -> Expr | None:
    if operator is bitwise_invert and x.data is bitwise_invert:
        return x.args[0]
    for known, other in ((x, y), (y, x)):
        if known.op == "literal" and operator in (bitwise_and, bitwise_or):
            return other if known.number == (operator is bitwise_and) else known
    return None


def apply(facts: Facts, operator: Elementwise, *args: Expr) -> Expr:
    numbers, (x, y) = list(map(_number, args)), (args * 2)[-2:]
    result = expressions.apply(operator, *args)
    if operator is where:
        simpler = _selected(args[0], x, y, facts)
    elif all(number is not None for number in numbers) and operator.cost == 1:
        simpler = literal(QUIET.copy().run(operator.reference, *numbers), result.dtype)
    elif operator is add and y.data is chain and x is literal(0, x.dtype):
        simpler = y  # A cotangent that was cleared. The sign of a zero from the chain rule does not count.
    elif y.dtype == BOOL:
        simpler = _logic(operator, x, y)
    elif len(args) <= 2 and is_bounded(*args):
        total = _linear(operator, x, y)
        simpler = total if total and _is_index(total) else _compared(operator, x, y, facts)
    else:
        simpler = None
    if simpler is None and result.dtype == INT64 and is_bounded(x, y):
        return make("apply", INT64, args, operator, _interval(operator, x, y))
    return simpler or result


def convert(x: Expr, dtype: DType) -> Expr:
    number = _number(x)
    if number is not None and dtype.kind in "biu":
        return literal(number.astype(dtype), dtype)
    if dtype == BOOL and x.op == "convert" and x.args[0].dtype == BOOL:
        return x.args[0]
    if dtype != INT64 or x.dtype == INT64:
        return expressions.convert(x, dtype)
    ends = INT64_RANGE
    if x.dtype.kind in "biu" and x.dtype.itemsize < 8:
        ends = (0, 1) if x.dtype == BOOL else (int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max))
    return make("convert", INT64, (x,), None, ends)


def affine(parts: Sequence[tuple[Expr, int]], constant: int = 0) -> Expr:
    """`combine`, unless the numbers in the sum would grow too large."""
    total = combine(parts, constant)
    if _is_index(total):
        return total
    total = fixed(constant)
    for x, k in parts:
        product = make("apply", INT64, (x, fixed(k)), multiply, INT64_RANGE)
        total = make("apply", INT64, (total, product), add, INT64_RANGE)
    return total


def rebuilt(expr: Expr, args: Sequence[Expr], facts: Facts) -> Expr:
    match expr.op:
        case "affine" if args:
            return affine(list(zip(args, expr.data[0], strict=True)), expr.data[1])
        case "clamp" if is_bounded(args[0]) and facts.within(args[0], 0, expr.data + 1):
            return args[0]
        case "apply":
            return apply(facts, expr.data, *args)
        case "convert":
            return convert(args[0], expr.dtype)
    return make(expr.op, expr.dtype, tuple(args), expr.data, expr.bounds) if args else expr
