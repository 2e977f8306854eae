"""Lowers the primitives that hold tapes to loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fandhe.compiler import expressions, indices, ir
from fandhe.compiler.elements import Place
from fandhe.compiler.indices import fixed
from fandhe.compiler.ir import Buffer
from fandhe.core.dtypes import INT64
from fandhe.core.tape import Equation, Var

if TYPE_CHECKING:
    from fandhe.compiler.lower import Block


def _start_carries(block: Block, starts: Sequence[Var], results: Sequence[Var]) -> list[Buffer]:
    return [block.define(result, block.copy(start)) for start, result in zip(starts, results, strict=True)]


def _hand_on(body: Block, carries: list[Buffer]) -> None:
    """Ends a step of a loop. All the new carries are set aside before any old one is overwritten."""
    sources = [body.whole(var) for var in body.outputs[: len(carries)]]
    staged = [Buffer(carry.size, carry.dtype) for carry in carries]
    body.steps += [ir.Copy(new, old, carry=c) for new, old, c in zip(staged, sources, carries, strict=True)]
    body.steps += [ir.Copy(*pair, required=True) for pair in zip(carries, staged, strict=True)]


def _at_start(buffers: list[Buffer]) -> list[Place]:
    return [Place(buffer, fixed(0)) for buffer in buffers]


def _scan(block: Block, equation: Equation) -> None:
    params, tape = equation.params, equation.params["body"]
    first, count, length = params["num_consts"], params["num_carry"], params["length"]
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
    body = block.nested(needed, [*consts, *_at_start(carries), *slices])
    for stack, var in zip(_at_start(stacks), body.outputs[count:], strict=True):
        body.fill(current(stack, var), var)
    _hand_on(body, carries)
    block.steps.append(ir.For(counter, length, params["reverse"], carries, body.steps))


def _while(block: Block, equation: Equation) -> None:
    first = equation.params["num_consts"]
    consts = list(map(block.place, equation.inputs[:first]))
    carries = _start_carries(block, equation.inputs[first:], equation.outputs)
    test, body = (
        block.nested(equation.params[name], [*consts, *_at_start(carries)]) for name in ("cond", "body")
    )
    flag = test.whole(test.outputs[0])
    _hand_on(body, carries)
    block.steps.append(ir.While(test.steps, flag, carries, body.steps))


def _cond(block: Block, equation: Equation) -> None:
    selector, operands = block.whole(equation.inputs[0]), list(map(block.place, equation.inputs[1:]))
    wanted = [i for i, var in enumerate(equation.outputs) if var in block.used]
    results = [block.define(equation.outputs[i]) for i in wanted]
    branches: list[list[ir.Step]] = []
    for tape in equation.params["branches"]:
        branch = block.nested(tape.pruned([tape.outputs[i] for i in wanted]), operands)
        copies = list(map(ir.Copy, results, map(branch.whole, branch.outputs)))
        branches.append([*branch.steps, *copies])
    block.steps.append(ir.Switch(selector, branches))


def _barrier(block: Block, equation: Equation) -> None:
    block.element.places.update(zip(equation.outputs, list(map(block.place, equation.inputs)), strict=True))
    block.steps.append(ir.Fence())


# By name, since the primitives belong to the transforms, which build on the compiler.
CONTROL: dict[str, Callable[[Block, Equation], None]] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "barrier": _barrier,
}
