"""Affine index arithmetic, with bounds. The atoms of an index are loop variables, quotients and clamps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

from fandhe.compiler.ir.expressions import Expr, literal, make
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Shape

Index = tuple[Expr, ...]

_WIDEST = 1 << 30
_ATOM_ORDER = attrgetter("axes", "serial")


def fixed(position: int) -> Expr:
    return literal(position, INT64)


def axis(position: int, extent: int) -> Expr:
    """The variable of a nest's loop number `position`."""
    return make("axis", INT64, (), position, (0, extent - 1))


def bounds(index: Expr) -> tuple[int, int]:
    assert index.bounds is not None, "data must pass through clamp before it is used as an index"
    return index.bounds


def terms(index: Expr) -> tuple[dict[Expr, int], int]:
    """The coefficient of each atom, and the constant."""
    if index.op == "affine":
        return dict(zip(index.args, index.data[0], strict=True)), index.data[1]
    return {index: 1}, 0


def combine(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """The sum of each index times its factor, plus `constant`."""
    total: dict[Expr, int] = {}
    for index, factor in parts:
        if index.op != "affine":
            total[index] = total.get(index, 0) + factor
            continue
        coefficients, offset = index.data
        constant += factor * offset
        for i, atom in enumerate(index.args):
            total[atom] = total.get(atom, 0) + factor * coefficients[i]
    atoms = sorted(filter(total.__getitem__, total), key=_ATOM_ORDER)
    factors = tuple(map(total.__getitem__, atoms))
    if factors == (1,) and not constant:
        return atoms[0]
    low = high = constant
    for atom in atoms:
        factor, (first, last) = total[atom], bounds(atom)
        first, last = factor * first, factor * last
        low, high = (low + first, high + last) if first <= last else (low + last, high + first)
    return make("affine", INT64, tuple(atoms), (factors, constant), (low, high))


def shift(index: Expr, offset: int) -> Expr:
    return combine([(index, 1)], offset)


def _split(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`(whole, rest)` with `index == divisor * whole + rest`, where `rest` starts in `[0, divisor)`."""
    coefficients, constant = terms(index)
    rest = combine([pair for pair in coefficients.items() if pair[1] % divisor], constant)
    carried = bounds(rest)[0] // divisor
    whole = combine([(atom, k // divisor) for atom, k in coefficients.items() if not k % divisor], carried)
    return whole, shift(rest, -carried * divisor)


def divide(index: Expr, divisor: int) -> Expr:
    """`index // divisor`. What is left for run time to divide is never negative."""
    whole, rest = _split(index, divisor)
    low, high = bounds(rest)
    if high < divisor:
        return whole
    for factor in sorted({math.gcd(k, divisor) for k in terms(rest)[0].values()} - {1}, reverse=True):
        coarse, fine = _split(rest, factor)
        if bounds(fine)[1] < factor:
            return combine([(whole, 1), (divide(coarse, divisor // factor), 1)])
    return combine(
        [(whole, 1), (make("divide", INT64, (rest,), divisor, (low // divisor, high // divisor)), 1)]
    )


def clamp(value: Expr, size: int) -> Expr:
    """Any int64 expression as an index into `size` elements that is safe to read or write."""
    if value.bounds is not None and 0 <= value.bounds[0] <= value.bounds[1] < size:
        return value
    return fixed(0) if size == 1 else make("clamp", INT64, (value,), size - 1, (0, size - 1))


def strides(shape: Shape) -> list[int]:
    return [math.prod(shape[i + 1 :]) for i in range(len(shape))]


def ravel(index: Sequence[Expr], shape: Shape) -> Expr:
    return combine(zip(index, strides(shape), strict=True))


def unravel(flat: Expr, shape: Shape) -> Index:
    """Remainders are written as differences of quotients, so that `ravel` cancels them again."""
    low, high = bounds(flat)
    if high - low > max(math.prod(shape), _WIDEST):
        # Each reshape multiplies the terms that did not cancel, and in the end they would overflow.
        flat = clamp(flat, math.prod(shape))
    index, outer = [], fixed(0)
    for size, stride in zip(shape, strides(shape), strict=True):
        quotient = outer if size == 1 else divide(flat, stride)
        index.append(combine([(quotient, 1), (outer, -size)]))
        outer = quotient
    return tuple(index)


def broadcast_index(index: Index, shape: Shape) -> Index:
    """The element of an array of `shape` that broadcasts to `index`."""
    own = index[len(index) - len(shape) :]
    return tuple(fixed(0) if size == 1 else i for i, size in zip(own, shape, strict=True))


def step_along(index: Expr, position: int) -> int | None:
    """How far `index` moves with one step of a loop, or None if that varies."""
    step = 0
    for atom, coefficient in terms(index)[0].items():
        if atom.axes >> position & 1:
            if atom.op != "axis":
                return None
            step = coefficient
    return step


def usual_step(index: Expr, position: int) -> int | None:
    """`step_along` away from the edges of an array, where a clamp of loop variables changes nothing."""
    step = 0
    for atom, coefficient in terms(index)[0].items():
        if atom.axes >> position & 1:
            at_edges = atom.op == "clamp" and atom.args[0].bounds
            own = 1 if atom.op == "axis" else usual_step(atom.args[0], position) if at_edges else None
            if own is None:
                return None
            step += own * coefficient
    return step


def row_length(index: Expr) -> int | None:
    """`n` if step `i` of the outermost loop keeps `index` within `[i * n, (i + 1) * n)`."""
    step = step_along(index, 0)
    if not step:
        return None
    coefficients, constant = terms(index)
    low, high = bounds(combine([pair for pair in coefficients.items() if not pair[0].axes & 1], constant))
    return step if low >= 0 and high < step else None
