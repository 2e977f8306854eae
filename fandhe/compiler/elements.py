"""The expression for one element of a value. Views become index arithmetic here."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fandhe.compiler import expressions, indices
from fandhe.compiler.constants import constant_reader
from fandhe.compiler.expressions import Expr, apply
from fandhe.compiler.indices import Index, broadcast_index, fixed
from fandhe.compiler.ir import Buffer
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import Equation, Var
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.elementwise import Elementwise, add, convert_p, where


class Place(NamedTuple):
    """Where a value lies, contiguously."""

    buffer: Buffer
    offset: Expr


def window_index(index: Index, window: indexing.Window) -> Index:
    """The element of a whole array that is element `index` of its `window`."""
    rest = iter(index)
    return tuple(
        fixed(entry) if isinstance(entry, int) else indices.combine([(next(rest), entry.step)], entry.start)
        for entry in window
    )


class Elements:
    """Call it with a variable and an index. A variable has a place, a constant or a formula."""

    def __init__(self, constants: dict[Var, Value], tables: dict[Buffer, Value]) -> None:
        self.places: dict[Var, Place] = {}
        self.formulas: dict[Var, Equation] = {}
        # For a stored value: its first unrolled axis, and the literals that it holds from there on.
        self.literals: dict[Var, tuple[int, dict[Index, Expr]]] = {}
        self.constants = constants
        self._tables = tables
        self._readers: dict[Var, Callable[[Index], Expr]] = {}
        self._known: dict[tuple[Var, Index], Expr] = {}

    def __call__(self, var: Var, index: Index) -> Expr:
        if var in self.constants:
            if var not in self._readers:
                self._readers[var] = constant_reader(np.asarray(self.constants[var]), self.table)
            return self._readers[var](index)
        if var in self.places:
            start, literals = self.literals.get(var, (0, {}))
            if index[start:] in literals:
                return literals[index[start:]]
            buffer, offset = self.places[var]
            return expressions.load(
                buffer, indices.combine([(offset, 1), (indices.ravel(index, var.shape), 1)])
            )
        if (var, index) not in self._known:
            equation = self.formulas[var]
            self._known[var, index] = _FORMULAS.get(equation.primitive, _other)(self, equation, index)
        return self._known[var, index]

    def table(self, value: Value) -> Buffer:
        """A constant buffer."""
        buffer = Buffer(value.size, value.dtype, "constant")
        self._tables[buffer] = np.array(value, order="C", copy=None)
        return buffer

    def positions(self, index_arrays: tuple[Var, ...], index: Index, shape: Shape) -> Index:
        """The element of an array of `shape` that a gather or scatter reaches for its element `index`."""
        rank = index_arrays[0].ndim
        found = (self(var, broadcast_index(index[:rank], var.shape)) for var in index_arrays)
        # A check may be about to fail, or come later, so nothing read from memory is trusted.
        return (*map(indices.clamp, found, shape), *index[rank:])


def _other(element: Elements, equation: Equation, index: Index) -> Expr:
    """An elementwise primitive, or a reduction short enough to unroll."""
    primitive = equation.primitive
    if isinstance(primitive, Elementwise):
        return apply(primitive, *[element(x, broadcast_index(index, x.shape)) for x in equation.inputs])
    (x,), axes = equation.inputs, equation.params["axes"]
    parts = []
    for reduced in np.ndindex(*(x.shape[axis] for axis in axes)):
        kept, taken = iter(index), map(fixed, reduced)
        parts.append(element(x, tuple(next(taken if axis in axes else kept) for axis in range(x.ndim))))
    return fold(combiner(primitive), parts)


def combiner(primitive: Primitive) -> Elementwise:
    found: Elementwise = vars(primitive).get("combine", add)
    return found


def fold(combine: Elementwise, parts: list[Expr]) -> Expr:
    return reduce(lambda total, part: apply(combine, total, part), parts)


def _reshape(element: Elements, equation: Equation, index: Index) -> Expr:
    (x,), (out,) = equation.inputs, equation.outputs
    return element(x, indices.unravel(indices.ravel(index, out.shape), x.shape))


def _transpose(element: Elements, equation: Equation, index: Index) -> Expr:
    order = layout.inverse_permutation(equation.params["axes"])
    return element(equation.inputs[0], tuple(index[axis] for axis in order))


def _gather(element: Elements, equation: Equation, index: Index) -> Expr:
    x, *index_arrays = equation.inputs
    return element(x, element.positions(tuple(index_arrays), index, x.shape))


def _if_below(position: Expr, limit: int, below: Callable[[], Expr], otherwise: Callable[[], Expr]) -> Expr:
    low, high = indices.bounds(position)
    if high < limit or low >= limit:
        return below() if high < limit else otherwise()
    return apply(where, apply(arithmetic.less, position, fixed(limit)), below(), otherwise())


def _concat(element: Elements, equation: Equation, index: Index) -> Expr:
    axis = equation.params["axis"]

    def pieces(rest: tuple[Var, ...], start: int) -> Expr:
        size = rest[0].shape[axis]

        def first() -> Expr:
            position = indices.clamp(indices.shift(index[axis], -start), size)
            return element(rest[0], (*index[:axis], position, *index[axis + 1 :]))

        return (
            _if_below(index[axis], start + size, first, lambda: pieces(rest[1:], start + size))
            if rest[1:]
            else first()
        )

    return pieces(equation.inputs, 0)


def _update(element: Elements, equation: Equation, index: Index) -> Expr:
    (x, part), window = equation.inputs, equation.params["window"]
    spans = [range(entry, entry + 1) if type(entry) is int else entry for entry in window]

    def old() -> Expr:
        return element(x, index)

    def new(axis: int = 0) -> Expr:
        if axis == x.ndim:
            inside = tuple(
                i if len(span) == size else indices.clamp(indices.shift(i, -span.start), len(span))
                for i, span, size, entry in zip(index, spans, x.shape, window, strict=True)
                if type(entry) is range
            )
            return (
                apply(add, old(), element(part, inside)) if equation.params["add"] else element(part, inside)
            )
        if len(spans[axis]) == x.shape[axis]:
            return new(axis + 1)
        return _if_below(
            index[axis],
            spans[axis].start,
            old,
            lambda: _if_below(index[axis], spans[axis].stop, lambda: new(axis + 1), old),
        )

    return new()


_FORMULAS: dict[Primitive, Callable[[Elements, Equation, Index], Expr]] = {
    layout.reshape_p: _reshape,
    layout.transpose_p: _transpose,
    layout.broadcast_p: lambda element, e, index: element(
        e.inputs[0], broadcast_index(index, e.inputs[0].shape)
    ),
    layout.concat_p: _concat,
    indexing.slice_p: lambda element, e, index: element(e.inputs[0], window_index(index, e.params["window"])),
    indexing.update_p: _update,
    indexing.gather_p: _gather,
    indexing.check_range_p: lambda element, e, index: element(e.inputs[0], index),
    convert_p: lambda element, e, index: expressions.convert(element(e.inputs[0], index), e.params["dtype"]),
}
