"""Lowers a tape to a program: one nest, product or call for each value that gets a buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer
from fandhe.compiler.ir.indices import fixed
from fandhe.compiler.lowering import control_flow, operations
from fandhe.compiler.lowering.block import Block
from fandhe.compiler.lowering.elements import Place
from fandhe.compiler.lowering.storage import choose_stored, inline_stencils, lowering_of
from fandhe.compiler.lowering.unrolling import Unrolling
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.core.lowering import (
    Accumulation,
    CountedLoop,
    Expression,
    Fence,
    ForLoop,
    IndexMap,
    Lowering,
    MatrixProduct,
    NativeCall,
    NativeComposition,
    PythonCall,
    RangeCheck,
    Reduction,
    StackPop,
    StackPush,
    Switch,
    WhileLoop,
    Writes,
)
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var


class _Lowerer:
    def __init__(self, prepare: Callable[[Tape], Tape]) -> None:
        self.prepare = prepare
        self.tables: dict[Buffer, Value] = {}

    def block(self, tape: Tape, places: Sequence[Place], unrolled: Unrolling) -> Block:
        block = Block(tape, places, self.tables, unrolled)
        lowerings = [lowering_of(equation, unrolled) for equation in tape.equations]
        inlined = inline_stencils(tape, lowerings) if unrolled.enabled else lowerings
        stored = choose_stored(tape, inlined)
        for equation, plain, lowering in zip(tape.equations, lowerings, inlined, strict=True):
            # A concatenation that needs a buffer anyway is written piece by piece, with no tests.
            in_pieces = isinstance(plain, Writes) and not plain.patches and equation.outputs[0] in stored
            self._equation(block, equation, plain if in_pieces else lowering, stored)
        return block

    def _nested(self, tape: Tape, places: Sequence[Place]) -> Block:
        tape = self.prepare(tape)
        return self.block(tape, places, Unrolling(tape, nested=True))

    def _equation(self, block: Block, equation: Equation, lowering: Lowering, stored: set[Var]) -> None:
        match lowering:
            case IndexMap() | Expression():
                if isinstance(lowering, RangeCheck):
                    operations.lower_check(block, equation)
                block.element.formulas[equation.outputs[0]] = equation, lowering
                if equation.outputs[0] in stored:
                    block.place(equation.outputs[0])
            case Reduction():
                operations.lower_reduction(block, equation, lowering)
            case Accumulation():
                operations.lower_accumulation(block, equation, lowering)
            case Writes():
                operations.lower_writes(block, equation, lowering)
            case MatrixProduct():
                operations.lower_matmul(block, equation, lowering)
            case NativeCall() | NativeComposition() | PythonCall():
                operations.lower_call(block, equation, lowering)
            case ForLoop():
                control_flow.lower_for(block, equation, lowering, self._nested)
            case CountedLoop():
                control_flow.lower_counted(block, equation, lowering, self._nested)
            case WhileLoop():
                control_flow.lower_while(block, equation, lowering, self._nested)
            case Switch():
                control_flow.lower_switch(block, equation, lowering, self._nested)
            case StackPush():
                block.steps.append(ir.Push(equation.params["stack"], *map(block.whole, equation.inputs)))
            case StackPop():
                top, target = block.whole(equation.inputs[0]), block.define(equation.outputs[0])
                block.steps.append(ir.Pop(equation.params["stack"], top, target))
            case Fence():
                control_flow.lower_fence(block, equation)
            case _:
                raise AssertionError(f"{equation.primitive} is still {lowering}: simplify the tape first")


def lower(tape: Tape, prepare: Callable[[Tape], Tape] = simplify, *, unroll: bool = True) -> ir.Program:
    """The program for a simplified tape. `prepare` simplifies the tapes of its loops and branches."""
    inputs = [Buffer(var.size, var.dtype, "input") for var in tape.inputs]
    outputs = [Buffer(var.size, var.dtype, "output") for var in tape.outputs]
    lowerer = _Lowerer(prepare)
    places = [Place(buffer, fixed(0)) for buffer in inputs]
    block = lowerer.block(tape, places, Unrolling(tape, enabled=unroll))
    copies = [ir.Copy(target, block.whole(var)) for target, var in zip(outputs, tape.outputs, strict=True)]
    steps = [*block.steps, *copies]
    read = {buffer for step in steps for buffer in step.reads()}
    constants = {table: value for table, value in lowerer.tables.items() if table in read}
    return ir.Program(inputs, constants, outputs, steps)
