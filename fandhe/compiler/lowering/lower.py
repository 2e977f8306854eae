"""Tape to program: one nest, product or call for each value that gets a buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer, Store, expressions, indices
from fandhe.compiler.ir.indices import Index, fixed, ravel
from fandhe.compiler.lowering.control_flow import lower_control
from fandhe.compiler.lowering.elements import Elements, Place
from fandhe.compiler.lowering.nests import build_nest
from fandhe.compiler.lowering.storage import choose_stored, lowering_of
from fandhe.compiler.lowering.unrolling import Unrolling
from fandhe.compiler.tape_passes.equations import count_uses
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.core.lowering import (
    Accumulation,
    Expression,
    IndexMap,
    Lowering,
    MatrixProduct,
    NativeCall,
    PythonCall,
    RangeCheck,
    Reduction,
    Write,
    Writes,
)
from fandhe.core.spec import Shape, Spec, Value, spec_of
from fandhe.core.tape import Equation, Tape, Var
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import Elementwise, add

# What simplifies the tapes inside loops and branches.
Prepare = Callable[[Tape], Tape]


class Block:
    """Lowers one simplified tape, whose inputs lie at `places`, to `steps`."""

    def __init__(
        self,
        tape: Tape,
        places: Sequence[Place],
        tables: dict[Buffer, Value],
        prepare: Prepare,
        *,
        nested: bool = False,
        unroll: bool = True,
    ) -> None:
        self.outputs, self.tables, self.prepare = tape.outputs, tables, prepare
        self.steps: list[ir.Step] = []
        self.element = Elements(tape.constants, tables)
        self.element.places.update(zip(tape.inputs, places, strict=True))
        self.used = count_uses(tape)
        self.unrolled = Unrolling(tape, nested=nested, enabled=unroll)
        lowerings = [lowering_of(equation, self.unrolled) for equation in tape.equations]
        self._stored = choose_stored(tape, lowerings)
        for equation, lowering in zip(tape.equations, lowerings, strict=True):
            self._lower(equation, lowering)

    def _lower(self, equation: Equation, lowering: Lowering) -> None:
        match lowering:
            case IndexMap() | Expression():
                if isinstance(lowering, RangeCheck):
                    self.check(equation)
                self.element.formulas[equation.outputs[0]] = equation, lowering
                if equation.outputs[0] in self._stored:
                    self.place(equation.outputs[0])
            case Reduction():
                self.reduce(equation, lowering)
            case Accumulation():
                self.accumulate(equation, lowering)
            case Writes():
                self.write(equation, lowering)
            case MatrixProduct():
                self.matmul(equation, lowering)
            case NativeCall() | PythonCall():
                self.host_call(equation, lowering)
            case _:
                lower_control(self, equation, lowering)

    def nested(self, tape: Tape, places: Sequence[Place]) -> Block:
        return Block(self.prepare(tape), places, self.tables, self.prepare, nested=True)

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

    def host_call(self, equation: Equation, lowering: NativeCall | PythonCall) -> None:
        inputs = [(self.whole(var), spec_of(var)) for var in equation.inputs]
        outputs = [(self.define(var), spec_of(var)) for var in equation.outputs]
        self.steps.append(
            ir.HostCall(equation.primitive, equation.params, lowering, inputs, outputs, equation.line)
        )

    def _fold(self, target: Buffer, x: Var, kept: list[int], combine: Elementwise) -> None:
        def store(index: Index) -> Store:
            position = ravel([index[axis] for axis in kept], tuple(x.shape[axis] for axis in kept))
            return Store(target, position, self.element(x, index), combine)

        self.nest(x.shape, store)

    def reduce(self, equation: Equation, reduction: Reduction) -> None:
        (x,), (out,), axes = equation.inputs, equation.outputs, reduction.axes
        order = tuple(range(out.ndim))
        short = sum(axis not in axes for axis in self.unrolled(x.shape))
        rows = next((axis for axis, size in enumerate(x.shape) if size != 1), None)
        if rows in axes and 0 < short < out.ndim:
            # Every row adds to the whole result, so its long axis goes last, where vectors can run along it.
            order = order[-short:] + order[:-short]
            turned = Var(Spec(tuple(out.shape[axis] for axis in order), out.dtype))
            back = Equation(
                layout.transpose_p, (turned,), (out,), {"axes": layout.inverse_permutation(order)}
            )
            self.element.formulas[out] = back, layout.transpose_p.lower(turned, **back.params)
            out = turned
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        self._fold(self.define(out), x, [kept[axis] for axis in order], reduction.combine or add)

    def check(self, equation: Equation) -> None:
        (x,) = equation.inputs
        smallest, largest = Buffer(1, x.dtype), Buffer(1, x.dtype)
        self._fold(smallest, x, [], arithmetic.minimum)
        self._fold(largest, x, [], arithmetic.maximum)
        self.steps.append(ir.Check(smallest, largest, equation.params, equation.line))

    def write(self, equation: Equation, writes: Writes) -> None:
        (out,), b = equation.outputs, self.element
        target = self.define(out, self.copy(equation.inputs[0], patched=True) if writes.patches else None)

        def store(loop: Write, index: Index) -> Store:
            return Store(target, ravel(loop.place(b, index), out.shape), loop.value(b, index), loop.combine)

        for loop in writes.loops:
            self.nest(loop.shape, partial(store, loop), patch=writes.patches, ordered=loop.ordered)

    def accumulate(self, equation: Equation, accumulation: Accumulation) -> None:
        (x,), axis = equation.inputs, accumulation.axis
        target = self.define(equation.outputs[0], self.copy(x, patched=True))

        def store(index: Index) -> Store:
            before = ravel(index, x.shape)
            after = indices.shift(before, indices.strides(x.shape)[axis])
            return Store(target, after, expressions.load(target, before), accumulation.combine)

        shape = (*x.shape[:axis], x.shape[axis] - 1, *x.shape[axis + 1 :])
        self.nest(shape, store, patch=True, ordered=range(axis, axis + 1))

    def _strided(self, var: Var) -> ir.Strided:
        """`var` as a buffer with strides. Only a view that has no constant strides is copied."""
        index = tuple(fixed(0) if size == 1 else indices.axis(i, size) for i, size in enumerate(var.shape))
        element = self.element(var, index)
        if element.op == "load":
            steps = [indices.step_along(element.args[0], i) for i in range(var.ndim)]
            strides = tuple(step for step in steps if step is not None)
            if len(strides) == var.ndim:
                offset = indices.combine(
                    [(element.args[0], 1), *zip(index, (-s for s in strides), strict=True)]
                )
                return ir.Strided(element.data, offset, strides)
        contiguous = zip(var.shape, indices.strides(var.shape), strict=True)
        return ir.Strided(*self.place(var), tuple(0 if size == 1 else step for size, step in contiguous))

    def matmul(self, equation: Equation, product: MatrixProduct) -> None:
        (a, b), (out,) = equation.inputs, equation.outputs
        operands = self._strided(a), self._strided(b)
        self.steps.append(ir.Gemm(*operands, self.define(out), out.shape, a.shape[-1], product.zero_wins))


def lower(tape: Tape, prepare: Prepare = simplify, *, unroll: bool = True) -> ir.Program:
    """The program for a simplified tape. It ends by copying each result to its output."""
    inputs = [Buffer(var.size, var.dtype, "input") for var in tape.inputs]
    outputs = [Buffer(var.size, var.dtype, "output") for var in tape.outputs]
    block = Block(tape, [Place(buffer, fixed(0)) for buffer in inputs], {}, prepare, unroll=unroll)
    copies = [ir.Copy(target, block.whole(var)) for target, var in zip(outputs, tape.outputs, strict=True)]
    steps = [*block.steps, *copies]
    read = {buffer for step in steps for buffer in step.reads()}
    return ir.Program(
        inputs, {table: value for table, value in block.tables.items() if table in read}, outputs, steps
    )
