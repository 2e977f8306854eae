"""Inlining, constant folding, algebraic rewrites, and elimination of common subexpressions and dead code.

One replay of the tape does all of these, and runs the other passes on the body of each scan.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from fandhe.compiler.tape_passes import algebra
from fandhe.compiler.tape_passes.fold_matmul_views import fold_matmul_views
from fandhe.compiler.tape_passes.hoist import hoist, hoist_invariants
from fandhe.compiler.tape_passes.narrow_stacks import narrow_stacks
from fandhe.compiler.tape_passes.rewriter import Rewriter
from fandhe.compiler.tape_passes.sink_sums import SunkSums
from fandhe.compiler.tape_passes.split_matmuls import split_matmuls
from fandhe.compiler.tape_passes.verifier import run_tape_pass, verify_tape
from fandhe.compiler.verification import run_pass
from fandhe.control.copies.dead_carries import remove_dead_carries
from fandhe.control.scan import scan_p
from fandhe.core.errors import ShapeError
from fandhe.core.lowering import Composition, CountedLoop, ForLoop, NativeComposition, Reduction, WhileLoop
from fandhe.core.primitive import QUIET, Primitive
from fandhe.core.spec import Value, describe
from fandhe.core.tape import Tape, is_observable
from fandhe.core.trace import Params
from fandhe.interpreters.flags import groups
from fandhe.interpreters.tape_edits import share_captured

# True for the CPU, which has the whole native library. A GPU says which of a primitive's calls it can serve.
Native = Literal[True] | Callable[[Primitive, Sequence[Value], Params], bool]


class Simplifier(Rewriter):
    """Replaying a tape under this trace rewrites each primitive as it is applied.

    A `NativeComposition` that is not `native` is left whole.
    """

    def __init__(self, native: Native = True) -> None:
        super().__init__()
        self._native = native
        self._seen: dict[Any, Any] = {}

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        try:
            key: Any = (primitive, *map(self.var_of, args), *params.items())
            result = self._seen.get(key)
        except TypeError:
            key = result = None  # A parameter cannot be hashed, so repeats go unnoticed.
        if result is None:
            result = self._rewrite(primitive, args, params)
        if key is not None and not is_observable(primitive, params):
            self._seen[key] = result
        return result

    def _rewrite(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        result = algebra.shrink(self, primitive, args, params)
        if result is not NotImplemented:
            return result
        lowering = primitive.lower(*args, **params)
        if isinstance(lowering, Composition) and (
            self._native is True
            or not isinstance(lowering, NativeComposition)
            or self._native(primitive, args, params)
        ):
            return lowering.function(*args, **params)
        if isinstance(lowering, Reduction) and lowering.widened:
            return lowering.widened(*args, **params)
        if isinstance(lowering, ForLoop) and lowering.length > 1:
            return self._scan(lowering, args, params)
        if isinstance(lowering, (CountedLoop, WhileLoop)):
            return self._loop(primitive, lowering, args, params)
        if primitive in algebra.RULES:
            result = algebra.RULES[primitive](self, *args, **params)
        return self.record(primitive, *args, **params) if result is NotImplemented else result

    def _loop(
        self, primitive: Primitive, loop: CountedLoop | WhileLoop, args: Sequence[Value], params: Params
    ) -> Any:
        """Records a loop of unknown length, after the work that is the same at each of its steps."""
        counted = isinstance(loop, CountedLoop)
        names, plain = ("body",) if counted else ("cond", "body"), partial(Simplifier, self._native)
        consts, carry = groups(args, loop.num_consts)
        parts = [hoist_invariants(simplify(params[name], plain), consts[counted:], counted) for name in names]
        tapes, fixed = ([parts[0][0]], [args[0], *parts[0][1]]) if counted else share_captured(parts)
        changed = dict(zip(names, tapes, strict=True), num_consts=len(fixed))
        return self.record(primitive, *fixed, *carry, **params | changed)

    def _scan(self, loop: ForLoop, args: Sequence[Value], params: Params) -> list[Value]:
        """Records a scan whose body keeps only the work that has to be done one step at a time."""
        consts, carry, xs = groups(args, loop.num_consts, loop.num_carry)
        sums = SunkSums(loop)
        plain = partial(Simplifier, self._native)
        body = simplify(loop.body, plain)
        body = run_pass(verify_tape, sums.sink, body)
        body = run_tape_pass(split_matmuls, simplify(body, plain) if sums.products else body, loop)
        body, fixed, rows = run_pass(lambda result: verify_tape(result[0]), hoist, body, loop, consts, xs)
        changed = {"body": body, "num_consts": len(fixed)}
        return sums.finish(self.record(scan_p, *fixed, *carry, *rows, **params | changed))


def _check_sizes(tape: Tape) -> None:
    """Generated code counts in int64, also through values that never get memory."""
    for equation in tape.equations:
        excess = [describe(var) for var in equation.outputs if var.size * var.dtype.itemsize >= 2**63]
        if equation.primitive is scan_p and equation.params["length"] >= 2**63:
            excess.append(f"a length of {equation.params['length']}")
        if excess:
            raise ShapeError(f"{equation.primitive}: {excess[0]} is too big: its size overflows 64 bits.")


def rewrite_equations(tape: Tape, simplifier: Callable[[], Simplifier]) -> Tape:
    with simplifier() as trace:
        inputs = list(map(trace.new_input, tape.inputs))
        result = trace.finish(QUIET.copy().run(tape, *inputs))[0]
    result = result.pruned(result.outputs)
    _check_sizes(result)
    return result


def simplify(tape: Tape, simplifier: Callable[[], Simplifier] = Simplifier) -> Tape:
    """A new tape with the same results and effects. A back end may add rewrites by a subclass."""
    tape = run_tape_pass(remove_dead_carries, run_tape_pass(rewrite_equations, tape, simplifier))
    return run_tape_pass(narrow_stacks, run_tape_pass(fold_matmul_views, tape))
