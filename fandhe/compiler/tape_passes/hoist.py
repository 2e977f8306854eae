"""Moves work out of the body of a scan: what is the same at every step, and what can be one large product."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fandhe.compiler.tape_passes.equations import count_uses, emit
from fandhe.control.scan import scan_p
from fandhe.core.spec import Shaped, Value
from fandhe.core.tape import Equation, Tape, Var, is_effectful
from fandhe.core.trace import Params
from fandhe.primitives import concatenation, layout
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import Elementwise, add
from fandhe.primitives.indexing import slice_p

if TYPE_CHECKING:
    from fandhe.compiler.tape_passes.simplify import Simplifier

# The most memory that one value may take by being kept for every step. Hoisted ones together get twice that.
_STACK_BYTES = 1 << 25
# The cost of an elementary function, such as exp.
_COSTLY = 16


def _can_stack(var: Shaped, length: int) -> bool:
    return length * var.size * var.dtype.itemsize <= _STACK_BYTES


def _is_costly(equation: Equation) -> bool:
    primitive = equation.primitive
    return primitive is matmul_p or (isinstance(primitive, Elementwise) and primitive.cost >= _COSTLY)


def _split_joined(body: Tape, first: int, count: int) -> Tape:
    """Turns `concat([x, h]) @ w` into `x @ w[:n] + h @ w[n:]`, so that the part with the rows can leave."""
    consts, rows = set(body.inputs[:first]), set(body.inputs[first + count :])
    joins = {
        e.outputs[0]: e
        for e in body.equations
        if e.primitive is concatenation.concat_p and e.params["axis"] == 1
    }
    equations: list[Equation] = []

    for equation in body.equations:
        join = joins.get(equation.inputs[0]) if equation.primitive is matmul_p else None
        if join is None or len(join.inputs) != 2 or rows.isdisjoint(join.inputs):
            equations.append(equation)
        elif (w := equation.inputs[1]) in consts and w.ndim == 2:
            middle, (depth, width) = join.inputs[0].shape[1], w.shape
            parts = [
                emit(equations, slice_p, w, window=(band, range(width)))
                for band in (range(middle), range(middle, depth))
            ]
            terms = tuple(
                emit(equations, matmul_p, *pair, **equation.params)
                for pair in zip(join.inputs, parts, strict=True)
            )
            equations.append(Equation(add, terms, equation.outputs, {}))
        else:
            equations.append(equation)
    return Tape(body.inputs, body.constants, equations, body.outputs)


def _defer_sums(body: Tape, first: int, count: int, length: int) -> tuple[Tape, list[tuple[int, Params]]]:
    """Finds each carry that only adds up products, as a weight's gradient does.

    The new body leaves it alone and returns the two factors, with the axis to sum over first. The list has
    the carry's number and the product's parameters.
    """
    uses = count_uses(body)
    made = {equation.outputs[0]: equation for equation in body.equations if len(equation.outputs) == 1}
    equations, outputs, deferred = list(body.equations), list(body.outputs), []
    for i, (old, new) in enumerate(zip(body.inputs[first : first + count], body.outputs, strict=False)):
        total = made.get(new)
        if total is None or total.primitive is not add or old not in total.inputs or old.ndim != 2:
            continue
        term = total.inputs[total.inputs[0] is old]
        product = made.get(term)
        if product is None or product.primitive is not matmul_p or term.shape != old.shape:
            continue
        a, b = product.inputs
        if uses[old] == uses[new] == uses[term] == 1 and _can_stack(a, length) and _can_stack(b, length):
            outputs[i] = old
            outputs += emit(equations, layout.transpose_p, a, axes=(1, 0)), b
            deferred.append((i, product.params))
    return Tape(body.inputs, body.constants, equations, outputs), deferred


def _hoist(
    body: Tape, consts: Sequence[Value], xs: Sequence[Value], length: int
) -> tuple[Tape, list[Value], list[Value]]:
    """Runs ahead of the loop what needs no carry. Returns the body, constants and rows that are left."""
    fixed: dict[Var, Value] = dict(zip(body.inputs, consts, strict=False))
    stacks: dict[Var, Value] = dict(zip(body.inputs[len(body.inputs) - len(xs) :], xs, strict=True))
    carry = body.inputs[len(consts) : len(body.inputs) - len(xs)]
    ahead, candidates = {*fixed, *body.constants, *stacks}, []
    for equation in body.equations:
        if (
            not equation.primitive.multiple
            and not is_effectful(equation)
            and ahead.issuperset(equation.inputs)
        ):
            (out,) = equation.outputs
            if all(var in fixed or var in body.constants for var in equation.inputs):
                # What broadcasts is cheaper to compute again than to read.
                if equation.primitive is matmul_p or out.size <= sum(var.size for var in equation.inputs):
                    fixed[out] = equation.apply(
                        *(fixed.get(v, body.constants.get(v)) for v in equation.inputs)
                    )[0]
                    ahead.add(out)
            elif _can_stack(out, length):
                ahead.add(out)
                candidates.append(equation)
    # Over all the steps at once, costly work is enough for the threads. Cheap work would gain nothing.
    costly = [equation.outputs[0] for equation in candidates if _is_costly(equation)]
    totals = itertools.accumulate(length * var.size * var.dtype.itemsize for var in costly)
    wanted = {var for var, total in zip(costly, totals, strict=True) if total <= 2 * _STACK_BYTES}
    for equation in reversed(candidates):
        if equation.outputs[0] in wanted:
            wanted.update(equation.inputs)
    for equation in candidates:
        if equation.outputs[0] in wanted:
            operands = [stacks.get(v, fixed.get(v, body.constants.get(v))) for v in equation.inputs]
            batched = tuple(var in stacks for var in equation.inputs)
            stacks[equation.outputs[0]] = equation.primitive.batch(batched, *operands, **equation.params)
    left = [e for e in body.equations if not any(var in fixed or var in stacks for var in e.outputs)]
    rest = Tape([], body.constants, left, []).pruned(body.outputs)
    used = count_uses(rest)
    fixed, stacks = ({var: value for var, value in each.items() if var in used} for each in (fixed, stacks))
    rest.inputs = [*fixed, *carry, *stacks]
    return rest, list(fixed.values()), list(stacks.values())


def streamline_scan(trace: Simplifier, args: Sequence[Value], params: Params) -> Any:
    """Records a scan whose body has only what has to be done one step at a time."""
    first, count, length = params["num_consts"], params["num_carry"], params["length"]
    if length < 2:
        return NotImplemented
    body, deferred = _defer_sums(trace.simplified(params["body"]), first, count, length)
    body = _split_joined(trace.simplified(body) if deferred else body, first, count)
    body, consts, xs = _hoist(body, args[:first], args[first + count :], length)
    outs = trace.record(
        scan_p,
        *consts,
        *args[first : first + count],
        *xs,
        **params | {"body": body, "num_consts": len(consts)},
    )
    for i, product in reversed(deferred):
        b, a = (layout.reshape(x, (length * x.shape[1], x.shape[2])) for x in (outs.pop(), outs.pop()))
        outs[i] = add(outs[i], matmul_p(layout.matrix_transpose(a), b, **product))
    return outs
