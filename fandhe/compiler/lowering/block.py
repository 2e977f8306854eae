"""The steps that one tape becomes, and where each of its values lies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer, Store, indices
from fandhe.compiler.ir.indices import Index, fixed, ravel
from fandhe.compiler.lowering.elements import Elements, Place
from fandhe.compiler.lowering.nests import build_nest
from fandhe.compiler.lowering.unrolling import Unrolling
from fandhe.compiler.tape_passes.equations import count_uses
from fandhe.core.lowering import (
    IndexMap,
)
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import Tape, Var


class Block:
    """Collects the `steps` of a tape whose inputs lie at `places`. `tables` collects the constant buffers."""

    def __init__(
        self, tape: Tape, places: Sequence[Place], tables: dict[Buffer, Value], unrolled: Unrolling
    ) -> None:
        self.outputs, self.unrolled = tape.outputs, unrolled
        self.used = count_uses(tape)
        self.steps: list[ir.Step] = []
        self.element = Elements(tape.constants, tables)
        self.element.places.update(zip(tape.inputs, places, strict=True))

    def define(self, var: Var, buffer: Buffer | None = None) -> Buffer:
        buffer = buffer or Buffer(var.size, var.dtype)
        self.element.places[var] = Place(buffer, fixed(0))
        return buffer

    def nest(self, shape: Shape, store: Callable[[Index], Store], **options: Any) -> None:
        if 0 not in shape:
            self.steps.append(build_nest(shape, self.unrolled(shape), store, **options))

    def fill(self, target: Place, var: Var) -> None:
        start, literals = self.unrolled(var.shape).start, {}

        def store(index: Index) -> Store:
            value = self.element(var, index)
            if value.op == "literal":
                literals[index[start:]] = value
            return Store(
                target.buffer, indices.combine([(target.offset, 1), (ravel(index, var.shape), 1)]), value
            )

        self.nest(var.shape, store)
        self.element.literals[var] = start, literals

    def _existing(self, var: Var) -> Place | None:
        """Where `var` already lies, under its own shape or another."""
        while var not in self.element.places:
            equation, formula = self.element.formulas.get(var, (None, None))
            if equation is None or not (isinstance(formula, IndexMap) and formula.reshapes):
                return None
            var = equation.inputs[0]
        return self.element.places[var]

    def place(self, var: Var) -> Place:
        """Where `var` lies. It is written to a new buffer if it lies nowhere yet."""
        place = self._existing(var)
        if place is None:
            constant = self.element.constants.get(var)
            is_table = constant is not None and constant.flags.c_contiguous and var.size > 0
            place = Place(self.element.table(constant) if is_table else Buffer(var.size, var.dtype), fixed(0))
            if not is_table:
                self.fill(place, var)
        self.element.places[var] = place
        return place

    def whole(self, var: Var) -> Buffer:
        """A buffer that holds `var` and nothing else."""
        buffer, offset = self.place(var)
        if offset is fixed(0) and buffer.size == var.size:
            return buffer
        own = Buffer(var.size, var.dtype)
        self.fill(Place(own, fixed(0)), var)
        return self.define(var, own)

    def copy(self, var: Var, *, patched: bool = False) -> Buffer:
        """A new buffer that starts as `var`."""
        buffer = Buffer(var.size, var.dtype, patched=patched)
        if self._existing(var) is None:
            self.fill(Place(buffer, fixed(0)), var)
        else:
            self.steps.append(ir.Copy(buffer, self.whole(var)))
        return buffer
