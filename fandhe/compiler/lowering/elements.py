"""Builds the scalar expression for one element of a value, inlining the producers that have no buffer."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fandhe.compiler.ir import Buffer, expressions, indices
from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.ir.indices import Index, broadcast_index, fixed
from fandhe.compiler.lowering.constants import constant_reader
from fandhe.core.lowering import Expression, IndexMap
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import Equation, Var
from fandhe.primitives.arithmetic import less
from fandhe.primitives.elementwise import Elementwise, where


class Place(NamedTuple):
    """Where a value lies, contiguously."""

    buffer: Buffer
    offset: Expr


class Elements:
    """The `Builder` that primitives' lowerings are given. A variable has a place, a constant or a formula."""

    apply = staticmethod(expressions.apply)
    convert = staticmethod(expressions.convert)
    real = staticmethod(expressions.real)
    imag = staticmethod(expressions.imag)
    complex = staticmethod(expressions.from_parts)
    affine = staticmethod(indices.combine)
    clamp = staticmethod(indices.clamp)

    def __init__(self, constants: dict[Var, Value], tables: dict[Buffer, Value]) -> None:
        self.places: dict[Var, Place] = {}
        self.formulas: dict[Var, tuple[Equation, IndexMap | Expression]] = {}
        # For a stored value: its first unrolled axis, and the literals that it holds from there on.
        self.literals: dict[Var, tuple[int, dict[Index, Expr]]] = {}
        self.constants = constants
        self._tables = tables
        self._readers: dict[Var, Callable[[Index], Expr]] = {}
        self._known: dict[tuple[Var, Index], Expr] = {}

    def element(self, x: Var, index: Index) -> Expr:
        return self(x, broadcast_index(index, x.shape))

    def __call__(self, var: Var, index: Index) -> Expr:
        """The expression for an element of `var`, at an index of its own shape."""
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
            equation, formula = self.formulas[var]
            self._known[var, index] = (
                self.element(equation.inputs[0], formula.source(self, index))
                if isinstance(formula, IndexMap)
                else formula.element(self, index)
            )
        return self._known[var, index]

    def table(self, value: Value) -> Buffer:
        """A constant buffer."""
        buffer = Buffer(value.size, value.dtype, "constant")
        self._tables[buffer] = np.array(value, order="C", copy=None)
        return buffer

    def reshape(self, index: Index, old: Shape, new: Shape) -> Index:
        return indices.unravel(indices.ravel(index, old), new)

    def if_below(
        self, position: Expr, limit: int, then: Callable[[], Expr], otherwise: Callable[[], Expr]
    ) -> Expr:
        low, high = indices.bounds(position)
        if high < limit or low >= limit:
            return then() if high < limit else otherwise()
        return self.apply(where, self.apply(less, position, fixed(limit)), then(), otherwise())


def fold(combine: Elementwise, parts: list[Expr]) -> Expr:
    return reduce(lambda total, part: expressions.apply(combine, total, part), parts)
