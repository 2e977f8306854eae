"""Loop-invariant code motion. In a `scan`, it also batches costly per-step work, such as matmuls."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from fandhe.compiler.tape_passes.equations import count_uses
from fandhe.core.lowering import ForLoop
from fandhe.core.spec import Shaped, Value
from fandhe.core.tape import Equation, Tape, Var, is_effectful
from fandhe.interpreters.flags import groups
from fandhe.interpreters.tape_edits import rewired
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import Elementwise
from fandhe.primitives.linalg.routines import Routine
from fandhe.primitives.linalg.structured import Structured

# The most memory that one value may take when it is stacked over all steps. Hoisted ones share twice that.
_STACK_BYTES = 1 << 25
# The cost of an elementary function, such as exp.
_COSTLY = 16
# The elements that fill the vectors and the threads without batching.
_LARGE = 1 << 12


def can_stack(var: Shaped, length: int) -> bool:
    return length * var.size * var.dtype.itemsize <= _STACK_BYTES


def _is_costly(equation: Equation) -> bool:
    primitive = equation.primitive
    return primitive is matmul_p or (isinstance(primitive, Elementwise) and primitive.cost >= _COSTLY)


def _inflates(equation: Equation, varying: set[Var]) -> bool:
    """Whether it broadcasts small rows to a large result, which is better left in cache than stacked."""
    size = equation.outputs[0].size
    if not isinstance(equation.primitive, Elementwise) or size < _LARGE:
        return False
    return all(var.size < size for var in equation.inputs if var in varying)


def hoistable(body: Tape, loop: ForLoop) -> tuple[set[Var], set[Var]]:
    """The variables that can be computed before the loop: the invariant ones, and those that vary by step."""
    consts, _, rows = groups(body.inputs, loop.num_consts, loop.num_carry)
    invariant, varying = {*consts, *body.constants}, set(rows)
    for equation in body.equations:
        if isinstance(equation.primitive, (Routine, Structured)) and invariant.issuperset(equation.inputs):
            invariant.update(equation.outputs)
        if equation.primitive.multiple or is_effectful(equation):
            continue
        (out,) = equation.outputs
        if invariant.issuperset(equation.inputs):
            # A result that broadcasts its operands is cheaper to compute again than to read.
            if equation.primitive is matmul_p or out.size <= sum(var.size for var in equation.inputs):
                invariant.add(out)
        elif (
            all(var in invariant or var in varying for var in equation.inputs)
            and can_stack(out, loop.length)
            and not _inflates(equation, varying)
        ):
            varying.add(out)
    return invariant, varying


def _worth_batching(candidates: list[Equation], length: int) -> list[Equation]:
    """The costly equations, which can use threads once batched, and those that they depend on."""
    costly = [equation.outputs[0] for equation in candidates if _is_costly(equation)]
    totals = itertools.accumulate(length * var.size * var.dtype.itemsize for var in costly)
    wanted = {var for var, total in zip(costly, totals, strict=True) if total <= 2 * _STACK_BYTES}
    for equation in reversed(candidates):
        if equation.outputs[0] in wanted:
            wanted.update(equation.inputs)
    return [equation for equation in candidates if equation.outputs[0] in wanted]


def hoist(
    body: Tape, loop: ForLoop, consts: Sequence[Value], xs: Sequence[Value]
) -> tuple[Tape, list[Value], list[Value]]:
    """Applies the hoisted equations to `consts` and `xs`. Returns the new body, constants and `xs`."""
    const_vars, carry, row_vars = groups(body.inputs, loop.num_consts, loop.num_carry)
    fixed, stacks = dict(zip(const_vars, consts, strict=True)), dict(zip(row_vars, xs, strict=True))
    invariant, varying = hoistable(body, loop)

    def operands(equation: Equation) -> list[Value]:
        return [stacks.get(var, fixed.get(var, body.constants.get(var))) for var in equation.inputs]

    for equation in body.equations:
        if not invariant.isdisjoint(equation.outputs):
            fixed.update(zip(equation.outputs, equation.apply(*operands(equation)), strict=True))
    candidates = [equation for equation in body.equations if not varying.isdisjoint(equation.outputs)]
    for equation in _worth_batching(candidates, loop.length):
        batched = tuple(var in stacks for var in equation.inputs)
        stacks[equation.outputs[0]] = equation.primitive.batch(
            batched, *operands(equation), **equation.params
        )
    left = [e for e in body.equations if not any(var in fixed or var in stacks for var in e.outputs)]
    rest = Tape([], body.constants, left, []).pruned(body.outputs)
    used = count_uses(rest)
    fixed, stacks = ({var: value for var, value in each.items() if var in used} for each in (fixed, stacks))
    rest.inputs = [*fixed, *carry, *stacks]
    return rest, list(fixed.values()), list(stacks.values())


def hoist_invariants(tape: Tape, consts: Sequence[Value], skipped: int = 0) -> tuple[Tape, list[Value]]:
    """`hoist` for a loop with no rows. The first `skipped` inputs are not constants, and stay first."""
    first, fixed, carry = groups(tape.inputs, skipped, len(consts))
    body = rewired(tape, [*fixed, *first, *carry], tape.outputs)
    body, values, _ = hoist(body, ForLoop(body, len(fixed), skipped + len(carry), 1, False), consts, [])
    return rewired(body, [*first, *body.inputs[: len(values)], *carry], body.outputs), values
