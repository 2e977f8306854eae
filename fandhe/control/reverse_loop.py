"""Reverse mode through a loop that saves what its steps overwrite, on a stack that grows.

To the transforms, the pullback of a loop is one primitive, `reverse_loop`, whose rules come from those of the
loop itself. So they never meet the stack, which `compiler/tape_passes/reversal` brings in after them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

from fandhe.control.call import CompiledCall
from fandhe.control.custom import CustomCall, custom_vjp_p
from fandhe.core.devices import gpu_in_use
from fandhe.core.dtypes import is_inexact
from fandhe.core.errors import FandheError
from fandhe.core.lowering import PythonCall, always
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Equation, Tape, record
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters import half_rules, tape_edits
from fandhe.interpreters.batch import with_batch_axis
from fandhe.interpreters.flags import Values, dense, groups, merged, present, uncompress
from fandhe.interpreters.higher_order import HigherOrder, active_outputs, map_tapes
from fandhe.interpreters.tape_edits import cached
from fandhe.interpreters.tape_transforms import batch_tape, jvp_tape
from fandhe.interpreters.vjp import ReverseTrace, Selective
from fandhe.interpreters.widening import in_float32
from fandhe.primitives import layout


@dataclass
class _Budget:
    nbytes: int = 2 << 30


# What one loop, with those inside it, may save for its reverse before it is checkpointed.
BUDGET = _Budget()


class Loop(HigherOrder):
    """Operands: `num_consts` constants, the carry, and perhaps more. `body` takes as many."""

    loops = True

    def bodies(self, params: Params) -> Sequence[Tape]:
        return [params["body"]]

    def carry(self, params: Params) -> range:
        return range(params["num_consts"], len(params["body"].inputs))

    def infer(self, *args: Spec, body: Tape, **params: Any) -> list[Spec]:
        return list(map(spec_of, body.outputs))

    def unrolled(self, *args: Value, **params: Any) -> list[Value]:
        """`evaluate`, for values that carry a derivative."""
        results: list[Value] = self.evaluate(*args, **params)
        return results

    def pull_otherwise(
        self, args: Values, needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback] | None:
        """A way of reverse mode that suits this loop better than a stack, if there is one."""
        return None

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        if (found := self.pull_otherwise(args, needs, params, keep)) is not None:
            return found
        if (wide := in_float32(self, params, needs)) is not None:
            return ReverseTrace("vjp", wide=True).run(wide, args, needs)
        # Known integers stay in the tape, where the compiler can see how many steps there are.
        given = tuple(isinstance(x, Tracer) or x.shape != () or x.dtype.kind != "i" for x in args)
        operands = list(compress(args, given))
        tape = record("vjp", lambda *values: self(*merged(given, values, args), **params), operands)[0]
        outs, back = reversible_p.pull(operands, tuple(compress(needs, given)), {"tape": tape}, keep)
        return outs, Selective(lambda cotangents: uncompress(given, back(cotangents)), back.affected)


def stack_loses_nothing(body: Tape) -> bool:
    """Whether a loop that has another way of reverse mode may use a stack.

    A GPU has none, and higher derivatives through one take forward mode, which a backward rule may refuse.
    """
    return not (gpu_in_use() or body.has_collectives) and _rules_run_forward(body)


@cached
def _rules_run_forward(body: Tape) -> bool:
    for each in (each for each in tape_edits.all_equations(body) if each.primitive is custom_vjp_p):
        if each.params["rule"].has_side_effects:
            return False
        alone = record("jvp", each.apply, each.inputs)[0]
        own = range(each.params["rule"].num_captured, len(each.inputs))
        try:
            jvp_tape(alone, tuple(i in own and is_inexact(var.dtype) for i, var in enumerate(each.inputs)))
        except FandheError:
            return False
    return True


def pullback(tape: Tape, args: Values, needs: Flags, cotangents: Sequence[Any]) -> list[Any]:
    """The cotangents of the operands that need one, from those of the results. None is zero in both."""
    seeded = tuple(
        flag and x is not None for flag, x in zip(active_outputs(tape, needs), cotangents, strict=True)
    )

    def reaches(i: int) -> bool:
        return any(compress(active_outputs(tape, tuple(k == i for k in range(len(args)))), seeded))

    needs = tuple(need and reaches(i) for i, need in enumerate(needs))
    if not any(needs):
        return [None] * len(args)
    operands = [*args, *compress(cotangents, seeded)]
    return uncompress(needs, reverse_loop_p(*operands, tape=tape.silenced, needs=needs, seeded=seeded))


def _has_custom_rules(tape: Tape) -> bool:
    return any(isinstance(each.primitive, CustomCall) for each in tape_edits.all_equations(tape))


@cached
def _by_rules(tape: Tape, needs: Flags) -> Tape:
    """The tape as reverse mode runs it. A custom function's results then come from its rule."""
    if not (any(needs) and _has_custom_rules(tape)):
        return tape
    active = tape_edits.dependents(tape, needs, smooth=True)

    def apply(equation: Equation, *args: Value) -> Sequence[Value]:
        primitive, params, flags = (
            equation.primitive,
            equation.params,
            tuple(x in active for x in equation.inputs),
        )
        if isinstance(primitive, CustomCall) and any(flags):
            return list(primitive.pull(args, flags, params, Snapshots())[0])
        if isinstance(primitive, HigherOrder):
            inputs, bodies = primitive.propagate(params, flags, active_outputs)[0], primitive.bodies(params)
            params = map_tapes(params, lambda each: _by_rules(each, inputs) if each in bodies else each)
        return replace(equation, params=params).apply(*args)

    return record("vjp", lambda *args: tape.replay(args, apply), tape.inputs)[0]


class Reversible(CompiledCall):
    """A call of a tape that holds a loop. The compiler makes it save what a `reverse_loop` of it needs."""

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Selective]:
        tape, kept = params["tape"], list(map(keep, args))
        outs = self(*kept, tape=_by_rules(tape, needs))
        back: Pullback = partial(pullback, tape, kept, needs)
        back = half_rules.rounding(back, outs) if half_rules.any_half([*args, *outs]) else back
        return outs, Selective(back, active_outputs(tape, needs))


class _Unrolling(ReverseTrace):
    """Reverse mode that follows each loop step by step."""

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        if isinstance(primitive, Loop):
            return primitive.unrolled(*args, **params)
        if isinstance(primitive, HigherOrder):
            return primitive.evaluate(*args, **params)
        return super().process(primitive, args, params)


class ReverseLoop(Primitive):
    """The cotangents of the inputs of `tape` that `needs` flags.

    Operands: the tape's inputs, and the cotangents of its `seeded` outputs.
    """

    multiple = True
    lower = always(PythonCall("a GPU has no stack. For the CPU, the pass `reverse_loops` has replaced it"))

    def evaluate(self, *args: Value, tape: Tape, needs: Flags, seeded: Flags) -> list[Value]:
        primals, seeds = groups(args, len(needs))
        backward = _Unrolling("vjp").run(tape, primals, needs)[1]
        return dense(needs, backward(uncompress(seeded, seeds), last=True), primals)

    def infer(self, *args: Spec, tape: Tape, needs: Flags, seeded: Flags) -> list[Spec]:
        return list(map(spec_of, compress(args, needs)))

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        """Second derivatives commute, so the tangent of a pullback is a pullback of the tangent."""
        tape, needs, seeded = params["tape"], params["needs"], params["seeded"]
        (primals, given), (d_primals, d_given) = groups(args, len(needs)), groups(tangents, len(needs))
        seeds, d_seeds = uncompress(seeded, given), uncompress(seeded, d_given)
        if _has_custom_rules(tape):
            # A user's rule need not commute. The same pullback is that of the tangent map, which is linear.
            linear, flags = jvp_tape(tape, needs, wide=False)
            tape = tape_edits.rewired(linear, linear.inputs, linear.outputs[len(flags) :])
            seeds, d_seeds = list(compress(seeds, flags)), list(compress(d_seeds, flags))
            zeros = list(map(layout.zeros, compress(primals, needs)))
            primals, d_primals = (*primals, *zeros), (*d_primals, *(None for _ in zeros))
            needs = (False,) * len(needs) + (True,) * len(zeros)
        moving = present(d_primals)
        pushed, flags = jvp_tape(tape, moving, wide=False) if any(moving) else (tape, ())
        operands, wanted = [*primals, *compress(d_primals, moving)], needs + (False,) * sum(moving)
        slopes = pullback(pushed, operands, wanted, [*d_seeds, *compress(seeds, flags)])
        return self(*args, **params), list(compress(slopes, wanted))

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        tape, seeded, count = params["tape"], params["seeded"], len(params["needs"])
        primals, seeds = groups(map(keep, args), count)

        def back(cotangents: Sequence[Any]) -> list[Any]:
            directions = uncompress(params["needs"], cotangents)
            moving = present(directions)
            pushed, flags = jvp_tape(tape, moving, wide=False)
            operands = [*primals, *compress(directions, moving)]
            slopes = reversible_p(*operands, tape=pushed)[len(flags) :] if any(needs[count:]) else None
            at_slopes = [*(None for _ in flags), *compress(uncompress(seeded, seeds), flags)]
            gradients = pullback(pushed, operands, needs[:count] + (False,) * sum(moving), at_slopes)
            return [*gradients[:count], *compress(uncompress(flags, slopes or [None] * sum(flags)), seeded)]

        return self(*primals, *seeds, **params), back

    def batch(
        self, batched: Flags, *args: Value, tape: Tape, needs: Flags, seeded: Flags
    ) -> tuple[list[Value], Flags]:
        size, count = layout.batch_size(batched, args), len(needs)
        # Each example has its own gradient, also in an operand that they share.
        wanted = (*(need or flag for need, flag in zip(needs, batched, strict=False)), *(True,) * sum(seeded))
        triples = zip(args, batched, wanted, strict=True)
        primals, seeds = groups(
            (with_batch_axis(x, has or not wants, size) for x, has, wants in triples), count
        )
        mapped, flags = batch_tape(tape, wanted[:count], size)
        cotangents = [x if flag else None for x, flag in zip(uncompress(seeded, seeds), flags, strict=True)]
        return dense(needs, pullback(mapped, primals, needs, cotangents), primals), (True,) * sum(needs)


reversible_p = Reversible("reversible")
reverse_loop_p = ReverseLoop("reverse_loop")
