"""Makes a carry of an array whose rows a scan takes, changes in a few places, and stacks again.

A scan over layers does that to a key-value cache. A carry is changed in place, where a row is copied twice.
"""

from __future__ import annotations

import numpy as np

from fandhe.compiler.tape_passes.equations import emit
from fandhe.control.in_place import edited_input, edits
from fandhe.control.scan import scan_p
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, Var
from fandhe.interpreters.flags import groups
from fandhe.primitives.indexing import gather_p, scatter_p
from fandhe.primitives.layout import reshape_p
from fandhe.primitives.windows import scatter_window_p

# Shorter rows are copied about as fast as they are found.
_LONG_ROW = 1 << 12


def _scattered_rows(scan: Equation) -> dict[int, tuple[int, list[int]]]:
    """For the position of each such row among the inputs: its result's, and the numbers of its scatters."""
    body, carry = scan.params["body"], scan_p.carry(scan.params)
    rows = {}
    for j in range(len(carry), len(body.outputs)):
        i = edited_input(body, j) if body.outputs[j].size >= _LONG_ROW else None
        if i is not None and i >= carry.stop:
            numbers = [number for number, _, _ in edits(body, j)]
            if {body.equations[number].primitive for number in numbers} <= {
                scatter_p,
                scatter_window_p,
            } and numbers:
                rows[i] = j, numbers
    return rows


def _scatter_in_row(equations: list[Equation], scatter: Equation, stack: Var, step: Var) -> Var:
    (_, part, *indices), params = scatter.inputs, scatter.params
    if scatter.primitive is scatter_window_p:
        params = params | {
            "window": (0, *params["window"]),
            "axes": (0, *(axis + 1 for axis in params["axes"])),
        }
    row = emit(equations, reshape_p, step, shape=(1,) * indices[0].ndim)
    return emit(equations, scatter.primitive, stack, part, row, *indices, **params)


def _carried(scan: Equation, constants: dict[Var, Value]) -> Equation:
    rows = _scattered_rows(scan)
    if not rows:
        return scan
    body, carry, step = scan.params["body"], scan_p.carry(scan.params), Var(Spec((), INT64))
    stacks = {i: Var(scan.inputs[i]) for i in rows}
    latest, owners = dict(stacks), {number: i for i, (_, numbers) in rows.items() for number in numbers}
    equations = [Equation(gather_p, (stacks[i], step), (body.inputs[i],), {}) for i in rows]
    for number, equation in enumerate(body.equations):
        if number in owners:
            i = owners[number]
            latest[i] = _scatter_in_row(equations, equation, latest[i], step)
            equation = Equation(gather_p, (latest[i], step), equation.outputs, {})
        equations.append(equation)
    steps = Var(Spec((scan.params["length"],), INT64))
    constants[steps] = np.arange(steps.size, dtype=INT64)
    results = [j for j, _ in rows.values()]

    def rearranged(old: list[Var], count: int, moved: list[int], carried: list[Var]) -> list[Var]:
        head, rest = groups(old, count)
        return [*head, *carried, *(var for i, var in enumerate(rest, count) if i not in moved)]

    inputs = [*rearranged(body.inputs, carry.stop, list(rows), list(stacks.values())), step]
    outputs = rearranged(body.outputs, len(carry), results, list(latest.values()))
    body = Tape(inputs, body.constants, equations, outputs).pruned(outputs)
    return Equation(
        scan_p,
        (*rearranged(list(scan.inputs), carry.stop, list(rows), [scan.inputs[i] for i in rows]), steps),
        tuple(rearranged(list(scan.outputs), len(carry), results, [scan.outputs[j] for j in results])),
        scan.params | {"body": body, "num_carry": len(carry) + len(rows)},
    )


def carry_rows(tape: Tape) -> Tape:
    constants = dict(tape.constants)
    equations = [_carried(each, constants) if each.primitive is scan_p else each for each in tape.equations]
    return Tape(tape.inputs, constants, equations, tape.outputs)
