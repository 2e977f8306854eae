"""Moves a sum of matmuls over the steps of a scan after the loop, where it is one large matmul.

    for each step: total += a @ b  ->  total += concat(every a, axis=-1) @ concat(every b, axis=-2)

The gradient of a weight that every step uses is such a sum.
"""

from __future__ import annotations

from functools import reduce

from fandhe.compiler.tape_passes.equations import count_uses, emit, producers
from fandhe.compiler.tape_passes.hoist import can_stack
from fandhe.core.lowering import ForLoop
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, Var
from fandhe.core.trace import Params
from fandhe.interpreters.flags import groups
from fandhe.primitives import layout
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import add


def _merge_steps(stack: Value) -> Value:
    """`[steps, *batch, depth, n]` as `[*batch, steps * depth, n]`."""
    steps, *batch, depth, n = stack.shape
    return layout.reshape(layout.move_axis(stack, 0, len(batch)), (*batch, steps * depth, n))


class SunkSums:
    """`sink` makes the body return the factors of each product, and `finish` multiplies their stacks."""

    def __init__(self, loop: ForLoop) -> None:
        self._loop = loop
        # For each product that was taken out: the number of the carry it adds to, and its parameters.
        self.products: list[tuple[int, Params]] = []

    def sink(self, body: Tape) -> Tape:
        uses, made = count_uses(body), producers(body)
        equations, outputs = list(body.equations), list(body.outputs)

        def terms_of(total: Var) -> list[Var]:
            """The leaves of the tree of additions under `total` whose partial sums have no other reader."""
            terms, pending = [], [total]
            while pending:
                var = pending.pop()
                if var in made and made[var].primitive is add and uses[var] == 1:
                    pending += reversed(made[var].inputs)
                else:
                    terms.append(var)
            return terms

        def can_sink(term: Var, carry: Var) -> bool:
            if term not in made or made[term].primitive is not matmul_p or uses[term] > 1:
                return False
            return term.shape == carry.shape and all(
                can_stack(x, self._loop.length) for x in made[term].inputs
            )

        for i, carry in enumerate(groups(body.inputs, self._loop.num_consts, self._loop.num_carry)[1]):
            terms = terms_of(outputs[i])
            sunk = [term for term in terms if can_sink(term, carry)]
            if not sunk or carry not in terms or uses[carry] > 1:
                continue
            outputs[i] = reduce(lambda x, y: emit(equations, add, x, y), (t for t in terms if t not in sunk))
            for term in sunk:
                (a, b), rank = made[term].inputs, term.ndim
                outputs += (
                    emit(equations, layout.transpose_p, a, axes=(*range(rank - 2), rank - 1, rank - 2)),
                    b,
                )
                self.products.append((i, made[term].params))
        return Tape(body.inputs, body.constants, equations, outputs)

    def finish(self, results: list[Value]) -> list[Value]:
        """The results of the original scan, from those of the rewritten one."""
        for i, params in reversed(self.products):
            b, a = _merge_steps(results.pop()), _merge_steps(results.pop())
            results[i] = add(results[i], matmul_p(layout.matrix_transpose(a), b, **params))
        return results
