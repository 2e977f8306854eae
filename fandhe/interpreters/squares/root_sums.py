"""Products of sums of roots, such as `r @ diag(w) @ r`, where the square of a root is one term among many.

Where a root is 0 the chain rule holds it at 0, so a product lacks the terms in which it meets itself. With
`x` and `y` linear in the roots, those add up to `x(ones) * y(radicands)`. That is added wherever the product
is smooth: where no root that is 0 is multiplied by another root, or by anything else that is not 0.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fandhe.core import dtypes
from fandhe.core.ownership import snapshot
from fandhe.core.primitive import Linear, Primitive
from fandhe.core.spec import Value, spec_of
from fandhe.core.trace import Params
from fandhe.interpreters.flags import Values
from fandhe.interpreters.squares.numbering import Formula, element_numbers
from fandhe.interpreters.squares.roots import JOINS, MAX_DEPTH, RADICANDS, everywhere
from fandhe.primitives import indexing, layout
from fandhe.primitives.arithmetic import absolute, divide, square, subtract
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import add, chain, conj, constant, convert, multiply, negative, plus, where
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.linalg.solve import checked_solve_p, solve_p
from fandhe.primitives.reduction import total
from fandhe.primitives.spatial.convolution import conv_input_p, conv_p, conv_weight_p
from fandhe.primitives.transcendental import hypot, power

PRODUCTS = {multiply, chain, matmul_p, conv_p, conv_input_p, conv_weight_p}
_MOVES = {negative, indexing.gather_p, *JOINS}
_SUMS = {add, subtract}
# Those that are linear in one of two operands, and which that is.
_QUOTIENTS = {divide: 0, solve_p: 1, checked_solve_p: 1}

Change = Callable[[Value], Value]
Product = Callable[[Value, Value], Value]


class Source(NamedTuple):
    """One call of a primitive in `RADICANDS`."""

    primitive: Primitive
    args: Values
    params: Params
    value: Value
    formula: Formula


@dataclass(eq=False, slots=True)
class RootSum:
    """The part of a value that is linear in roots: one `source`, or a `rule` applied to other sums."""

    # All those that it has come from, by number.
    sources: dict[int, Formula]
    # The size in bytes of the narrowest float that it has passed through.
    width: int
    depth: int = 0
    source: Source | None = None
    rule: Callable[..., Value] = add
    inputs: Sequence[RootSum] = ()


Sums = Sequence[RootSum | None]


def both(
    left: RootSum, right: RootSum, root: Callable[[Source], Value], is_masked: bool = True
) -> tuple[Value, Value]:
    """Two sums with `root` in place of the roots that are 0, and if `is_masked` with 0 for the others."""

    @functools.cache
    def evaluate(x: RootSum) -> Value:
        if (source := x.source) is None:
            return x.rule(*map(evaluate, x.inputs))
        if not is_masked:
            return layout.broadcast(root(source), source.value.shape)
        return where(source.value == 0, root(source), constant(0, source.value))

    return evaluate(left), evaluate(right)


def source_sum(source: Source) -> RootSum:
    return RootSum({source.formula.number: source.formula}, source.value.dtype.itemsize, source=source)


def carried_sum(
    primitive: Primitive, primals: Values, params: Params, sums: Sums, out: Value, affine: bool = False
) -> RootSum | None:
    """The sum of a result, from the `sums` of the operands, if the primitive is linear in those."""
    places = [i for i, x in enumerate(sums) if x is not None and _QUOTIENTS.get(primitive, i) == i]
    inputs = [x for i, x in enumerate(sums) if x is not None and i in places]
    if (primitive in PRODUCTS or primitive in _QUOTIENTS) and inputs:
        if len(inputs) == 2 and share_a_root(*inputs):
            return None
        factors = [snapshot(primals[1 - i]) for i in places]

        def rule(*given: Value) -> Value:
            pairs = ((y, x) if i else (x, y) for i, x, y in zip(places, given, factors, strict=True))
            return functools.reduce(add, (primitive(*pair, **params) for pair in pairs))

    # Unless `affine`, a root plus anything else is left out: the squares of most such residuals have kinks.
    elif (
        isinstance(primitive, Linear)
        or primitive in _MOVES
        or (primitive in _SUMS and len(inputs) + affine >= 2)
    ):
        others = [spec_of(x) if dtypes.is_inexact(x.dtype) else snapshot(x) for x in primals]

        def rule(*given: Value) -> Value:
            blanks = (layout.zeros(x) if dtypes.is_inexact(x.dtype) else x for x in others)
            found = dict(zip(places, given, strict=True))
            return primitive(*(found.get(i, blank) for i, blank in enumerate(blanks)), **params)

    else:
        return None
    depth = 1 + max(x.depth for x in inputs)
    sources = {number: formula for x in inputs for number, formula in x.sources.items()}
    width = min(dtypes.real_dtype(out.dtype).itemsize, *(x.width for x in inputs))
    return RootSum(sources, width, depth, None, rule, inputs) if depth < MAX_DEPTH else None


def sources_of(*sums: RootSum) -> list[Source]:
    found, waiting = {}, list(sums)
    while waiting:
        if (each := waiting.pop()) not in found:
            found[each] = each.source
            waiting += each.inputs
    return [source for source in found.values() if source is not None]


def share_a_root(x: RootSum, y: RootSum) -> bool:
    return not x.sources.keys().isdisjoint(y.sources)


def _scales(formulas: dict[int, Formula], width: int) -> Iterator[dict[int, Value]]:
    """Powers of two for the elements of the sources. Elements that are not equal differ in some set."""
    labels = element_numbers(list(formulas.values()))
    bits = {8: 7, 4: 5}.get(width, 2)
    for shift in range(0, max(1, max(int(x.max(initial=0)) for x in labels).bit_length()), bits):
        digits = (((x >> shift) & (1 << bits) - 1) - (1 << bits - 1) for x in labels)
        yield {number: np.ldexp(1.0, x) for number, x in zip(formulas, digits, strict=True)}


def uncrossed(product: Product, left: RootSum, right: RootSum, primals: Values = ()) -> Value:
    """Where no root that is 0 is multiplied by another, nor by an element of `primals` that is not 0."""

    def scaled(scales: dict[int, Value], sign: int) -> tuple[Value, Value]:
        return both(left, right, lambda x: np.asarray(scales[x.formula.number] ** sign, x.value.dtype))

    unit, found = product(*both(left, right, lambda source: constant(1, source.value))), np.True_
    slack = absolute(unit) * {8: 1e-9, 4: 1e-4}.get(dtypes.real_dtype(unit.dtype).itemsize, 0.05)
    # A scale cancels against its reciprocal only in a term where a root meets itself.
    for scales in _scales(left.sources | right.sources, min(left.width, right.width)):
        (a, b), (c, d) = scaled(scales, 1), scaled(scales, -1)
        found = found & (absolute((product(a, d) - unit) + (product(c, b) - unit)) <= slack)
        if primals:
            found = found & (product(a, primals[1]) + product(primals[0], b) == 0)
    return found


def _product_terms(product: Product, primals: Values, sums: Sums, operand: Change) -> Value | None:
    left, right = sums
    if left is None or right is None or not share_a_root(left, right):
        return None
    ones = both(left, right, lambda source: constant(1, source.value))
    squares = both(left, right, lambda x: RADICANDS[x.primitive](*map(operand, x.args), **x.params))
    terms = product(ones[0], squares[1]) + product(squares[0], ones[1])
    return where(uncrossed(product, left, right, primals), terms * constant(0.5, terms), constant(0, terms))


def missing_terms(
    primitive: Primitive, primals: Values, params: Params, sums: Sums, out: Value, operand: Change
) -> Value | None:
    """Terms whose derivatives `out` lacks, if any. The operands of the roots go through `operand`.

    Everything else in them is constant to this trace: an outer one finds the same terms for itself.
    """

    def squared(i: int, product: Product = multiply) -> Value | None:
        return _product_terms(product, [primals[i]] * 2, [sums[i]] * 2, operand)

    if primitive in PRODUCTS:
        return _product_terms(functools.partial(primitive, **params), primals, sums, operand)
    if primitive is square or (primitive is power and everywhere(primals[1], 2)):
        return squared(0)
    if primitive is norm_p:
        terms = None if (each := squared(0)) is None else total(each, params["axes"])
    elif primitive is hypot:
        terms = plus(squared(0), squared(1))
    elif primitive is absolute and primals[0].dtype.kind == "c":
        terms = squared(0, lambda x, y: convert(x * conj(y), out.dtype))
    else:
        return None
    # A length is the root of such a product. Where it is 0, it is a root in its own right.
    return None if terms is None else terms / where(out == 0, constant(np.inf, out), out + out)
