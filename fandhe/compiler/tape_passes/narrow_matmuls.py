"""Gives a matrix product the half-precision values that its operands were widened from."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fandhe.compiler.tape_passes.equations import count_uses, emit, starting_with
from fandhe.control.fused_attention import attention_p, reads_halves
from fandhe.core import dtypes
from fandhe.core.spec import Shaped
from fandhe.core.tape import Equation, Tape, Var, tapes_in
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.primitives.casts import convert_p
from fandhe.primitives.contraction import matmul_p

Choice = Callable[[Shaped, Shaped], tuple[bool, bool]]


def _narrow_loop(
    loop: Equation, carry: range, sources: dict[Var, Var], narrow: Callable[[Tape], Tape]
) -> Equation:
    """Moves into a loop each conversion whose result its products would not need."""
    chains = {
        i: [Equation(convert_p, (sources[var],), (var,), {"dtype": dtypes.FLOAT32})]
        for i, var in enumerate(loop.inputs)
        if var in sources and i not in carry
    }
    if not chains:
        return loop
    trials = tapes_in(starting_with(loop, chains).params)
    for tape, trial in zip(tapes_in(loop.params), trials, strict=True):
        needed = count_uses(narrow(trial))
        chains = {i: chain for i, chain in chains.items() if tape.inputs[i] not in needed}
    return starting_with(loop, chains)


def narrow_matmuls(tape: Tape, choose: Choice, *, attention: bool = False) -> Tape:
    """`choose` sees the operands of a product at their narrowest, and says which it wants so.

    With `attention`, the same goes for the keys and values of the CPU's kernel.
    """
    sources: dict[Var, Var] = {}
    equations: list[Equation] = []
    for equation in tape.equations:
        if equation.primitive is convert_p:
            (source,), (out,) = equation.inputs, equation.outputs
            if dtypes.is_half(source.dtype) and out.dtype == dtypes.FLOAT32:
                sources[out] = source
        elif equation.primitive.moves and equation.inputs[0] in sources:
            source, (out,) = sources[equation.inputs[0]], equation.outputs
            sources[out] = emit(
                equations, equation.primitive, source, *equation.inputs[1:], **equation.params
            )
            if out.size < source.size:  # A few rows of a table need not widen all of it.
                equation = Equation(convert_p, (sources[out],), (out,), {"dtype": dtypes.FLOAT32})
        elif equation.primitive is matmul_p and any(var in sources for var in equation.inputs):
            a, b = (sources.get(var, var) for var in equation.inputs)
            left, right = choose(a, b)
            if left or right:
                operands = a if left else equation.inputs[0], b if right else equation.inputs[1]
                equation = Equation(
                    matmul_p, operands, equation.outputs, equation.params | {"dtype": dtypes.FLOAT32}
                )
        elif attention and equation.primitive is attention_p:
            q, k, v, *options = equation.inputs
            args = (q, sources.get(k, k), sources.get(v, v), *options)
            if reads_halves(*args):
                equation = Equation(attention_p, args, equation.outputs, equation.params)
        elif isinstance(equation.primitive, HigherOrder) and equation.primitive.loops:
            inside = partial(narrow_matmuls, choose=choose, attention=attention)
            equation = _narrow_loop(equation, equation.primitive.carry(equation.params), sources, inside)
        equations.append(equation)
    return (
        Tape(tape.inputs, tape.constants, equations, tape.outputs).pruned(tape.outputs) if sources else tape
    )
