"""Rounds the rows of a scan as they are made, if their stack is only rounded to half precision.

The gradient of the stacked weights of many layers is such a stack. It then takes half the memory.
"""

from __future__ import annotations

from fandhe.compiler.tape_passes.equations import count_uses, emit
from fandhe.control.scan import scan_p
from fandhe.core.dtypes import is_half
from fandhe.core.tape import Equation, Tape
from fandhe.primitives.casts import convert_p


def narrow_stacks(tape: Tape) -> Tape:
    roundings = {
        each.inputs[0]: each
        for each in tape.equations
        if each.primitive is convert_p and is_half(each.params["dtype"])
    }
    if not roundings:
        return tape
    uses, moved, equations = count_uses(tape), set[Equation](), []
    for equation in tape.equations:
        if equation.primitive is scan_p:
            body, outs = equation.params["body"], list(equation.outputs)
            rows, extra = list(body.outputs), list[Equation]()
            for i in range(equation.params["num_carry"], len(outs)):
                if uses[outs[i]] == 1 and (rounding := roundings.get(outs[i])):
                    rows[i], outs[i] = emit(extra, convert_p, rows[i], **rounding.params), rounding.outputs[0]
                    moved.add(rounding)
            if extra:
                body = Tape(body.inputs, body.constants, [*body.equations, *extra], rows)
                equation = Equation(scan_p, equation.inputs, tuple(outs), equation.params | {"body": body})
        if equation not in moved:
            equations.append(equation)
    return Tape(tape.inputs, tape.constants, equations, tape.outputs) if moved else tape
