"""Gives a matrix product the half-precision values that its operands were widened from."""

from __future__ import annotations

from collections.abc import Callable

from fandhe.compiler.tape_passes.equations import count_uses
from fandhe.control.scan import scan_p
from fandhe.core import dtypes
from fandhe.core.spec import Shaped, Spec, spec_of
from fandhe.core.tape import Equation, Tape, Var
from fandhe.primitives.casts import convert_p
from fandhe.primitives.contraction import matmul_p

Choice = Callable[[Shaped, Shaped], tuple[bool, bool]]


def _widening_inside(body: Tape, narrow: dict[int, Var]) -> Tape:
    """`body`, which now takes the inputs at some positions in half precision, and widens them."""
    inputs = [Var(spec_of(narrow[i])) if i in narrow else var for i, var in enumerate(body.inputs)]
    first = [Equation(convert_p, (inputs[i],), (body.inputs[i],), {"dtype": dtypes.FLOAT32}) for i in narrow]
    return Tape(inputs, body.constants, [*first, *body.equations], body.outputs)


def _narrow_scan(scan: Equation, sources: dict[Var, Var], choose: Choice) -> Equation:
    """Undoes the hoisting of each conversion that the body's products do not need."""
    body = scan.params["body"]
    narrow = {
        i: sources[var] for i, var in enumerate(scan.inputs[: scan.params["num_consts"]]) if var in sources
    }
    if not narrow:
        return scan
    needed = count_uses(narrow_matmuls(_widening_inside(body, narrow), choose))
    narrow = {i: var for i, var in narrow.items() if body.inputs[i] not in needed}
    inputs = tuple(narrow.get(i, var) for i, var in enumerate(scan.inputs))
    return Equation(scan_p, inputs, scan.outputs, scan.params | {"body": _widening_inside(body, narrow)})


def narrow_matmuls(tape: Tape, choose: Choice) -> Tape:
    """`choose` sees the operands of a product at their narrowest, and says which it wants so."""
    sources: dict[Var, Var] = {}
    equations = []
    for equation in tape.equations:
        if equation.primitive is convert_p:
            (source,), (out,) = equation.inputs, equation.outputs
            if dtypes.is_half(source.dtype) and out.dtype == dtypes.FLOAT32:
                sources[out] = source
        elif equation.primitive.moves and equation.inputs[0] in sources:
            source, (out,) = sources[equation.inputs[0]], equation.outputs
            sources[out] = Var(Spec(out.shape, source.dtype))
            equations.append(
                Equation(equation.primitive, (source, *equation.inputs[1:]), (sources[out],), equation.params)
            )
        elif equation.primitive is matmul_p and any(var in sources for var in equation.inputs):
            a, b = (sources.get(var, var) for var in equation.inputs)
            left, right = choose(a, b)
            if left or right:
                operands = a if left else equation.inputs[0], b if right else equation.inputs[1]
                equation = Equation(
                    matmul_p, operands, equation.outputs, equation.params | {"dtype": dtypes.FLOAT32}
                )
        elif equation.primitive is scan_p:
            equation = _narrow_scan(equation, sources, choose)
        equations.append(equation)
    return (
        Tape(tape.inputs, tape.constants, equations, tape.outputs).pruned(tape.outputs) if sources else tape
    )
