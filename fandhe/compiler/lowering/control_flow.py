"""Lowers `scan`, `for`, `while` and `cond` to loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer, expressions, indices
from fandhe.compiler.ir.indices import fixed
from fandhe.compiler.lowering.block import Block
from fandhe.compiler.lowering.elements import Place
from fandhe.control.in_place import FEW_ELEMENTS, edited_input
from fandhe.core.dtypes import INT64
from fandhe.core.lowering import CountedLoop, ForLoop, Switch, WhileLoop
from fandhe.core.tape import Equation, Tape, Var

# Lowers the tape of a body or a branch, whose inputs lie at the given places.
Nested = Callable[[Tape, Sequence[Place]], Block]


def _start_carries(block: Block, starts: Sequence[Var], results: Sequence[Var]) -> list[Buffer]:
    return [block.define(result, block.copy(start)) for start, result in zip(starts, results, strict=True)]


def _store_carries(body: Block, carries: list[Buffer]) -> None:
    """Ends a step or a branch. All the new carries are set aside before any old one is overwritten."""
    sources = [body.whole(var) for var in body.outputs[: len(carries)]]
    staged = [Buffer(carry.size, carry.dtype) for carry in carries]
    body.steps += [ir.Copy(new, old, carry=c) for new, old, c in zip(staged, sources, carries, strict=True)]
    body.steps += [ir.Copy(*pair, required=True) for pair in zip(carries, staged, strict=True)]


def _at_start(buffers: list[Buffer]) -> list[Place]:
    return [Place(buffer, fixed(0)) for buffer in buffers]


def lower_for(block: Block, equation: Equation, loop: ForLoop, nested: Nested) -> None:
    tape, first, count, length = loop.body, loop.num_consts, loop.num_carry, loop.length
    consts = list(map(block.place, equation.inputs[:first]))
    sequences = list(map(block.place, equation.inputs[first + count :]))
    carries = _start_carries(block, equation.inputs[first : first + count], equation.outputs[:count])
    stacked = [i for i in range(count, len(tape.outputs)) if equation.outputs[i] in block.used]
    stacks = [block.define(equation.outputs[i]) for i in stacked]
    if not length:
        return
    counter = Buffer(1, INT64)
    step = indices.clamp(expressions.load(counter, fixed(0)), length)

    def current(sequence: Place, var: Var) -> Place:
        return Place(sequence.buffer, indices.combine([(sequence.offset, 1), (step, var.size)]))

    slices = map(current, sequences, tape.inputs[first + count :])
    needed = tape.pruned([*tape.outputs[:count], *(tape.outputs[i] for i in stacked)])
    body = nested(needed, [*consts, *_at_start(carries), *slices])
    for stack, var in zip(_at_start(stacks), body.outputs[count:], strict=True):
        body.fill(current(stack, var), var)
    _store_carries(body, carries)
    block.steps.append(ir.For(counter, length, loop.reverse, carries, body.steps))


def lower_counted(block: Block, equation: Equation, loop: CountedLoop, nested: Nested) -> None:
    count, first = equation.inputs[0], loop.num_consts
    known = block.element.constants.get(count)
    length = block.whole(count) if known is None else max(int(known), 0)
    consts = list(map(block.place, equation.inputs[1:first]))
    carries = _start_carries(block, equation.inputs[first:], equation.outputs)
    if length:
        counter = Buffer(1, INT64)
        body = nested(loop.body, [*_at_start([counter]), *consts, *_at_start(carries)])
        _store_carries(body, carries)
        block.steps.append(ir.For(counter, length, loop.reverse, carries, body.steps))


def lower_while(block: Block, equation: Equation, loop: WhileLoop, nested: Nested) -> None:
    first = loop.num_consts
    consts = list(map(block.place, equation.inputs[:first]))
    carries = _start_carries(block, equation.inputs[first:], equation.outputs)
    test, body = (nested(tape, [*consts, *_at_start(carries)]) for tape in (loop.cond, loop.body))
    flag = test.whole(test.outputs[0])
    _store_carries(body, carries)
    block.steps.append(ir.While(test.steps, flag, carries, body.steps))


def _passed_on(switch: Switch, result: int) -> int | None:
    """The position of the one operand that some branches edit, or leave alone, to make a result."""
    found = {edited_input(tape, result) for tape in switch.branches} - {None}
    return 1 + (found.pop() or 0) if len(found) == 1 else None


def lower_switch(block: Block, equation: Equation, switch: Switch, nested: Nested) -> None:
    """An operand that a branch edits or passes on is treated as a carry, and so changed in place."""
    inputs, outputs = equation.inputs, equation.outputs
    wanted = [i for i, var in enumerate(outputs) if var in block.used]
    sources = {_passed_on(switch, i): i for i in wanted if outputs[i].size > FEW_ELEMENTS}
    edited = {position: i for position, i in sources.items() if position is not None}
    others = [i for i in wanted if i not in edited.values()]
    selector = block.whole(inputs[0])
    places = {p: block.place(inputs[p]) for p in range(1, len(inputs)) if p not in edited}
    carries = _start_carries(block, [inputs[p] for p in edited], [outputs[i] for i in edited.values()])
    places.update(zip(edited, _at_start(carries), strict=True))
    results = [block.define(outputs[i]) for i in others]
    branches: list[list[ir.Step]] = []
    for tape in switch.branches:
        needed = tape.pruned([tape.outputs[i] for i in (*edited.values(), *others)])
        branch = nested(needed, [places[p] for p in sorted(places)])
        values = list(map(branch.whole, branch.outputs[len(carries) :]))
        # Naming each result as a carry keeps it from sharing memory with one of the true carries.
        branch.steps += [ir.Copy(new, old, carry=new) for new, old in zip(results, values, strict=True)]
        _store_carries(branch, carries)
        branches.append(branch.steps)
    block.steps.append(ir.Switch(selector, branches))


def lower_fence(block: Block, equation: Equation) -> None:
    block.element.places.update(zip(equation.outputs, list(map(block.place, equation.inputs)), strict=True))
    block.steps.append(ir.Fence())
