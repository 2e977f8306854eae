"""Calls of a tape: a compiled function, so that transforms of it stay compiled, and a checkpointed one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from fandhe.core.dtypes import DType
from fandhe.core.errors import UnsupportedError
from fandhe.core.lowering import Fence, always
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, present, uncompress
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import cached
from fandhe.interpreters.tape_transforms import batch_tape, jvp_tape, vjp_tapes
from fandhe.interpreters.vjp import ReverseTrace, RoundingSelective, Selective
from fandhe.primitives import layout
from fandhe.primitives.casts import convert, derivative_spec


@cached
def _only(tape: Tape, live: Flags) -> Tape:
    return tape.silenced.pruned(list(compress(tape.outputs, live)))


@cached
def _rounding(tape: Tape, dtypes: tuple[DType | None, ...]) -> Tape:
    """The tape, with each output converted that has a dtype."""

    def function(*args: Value) -> list[Value]:
        pairs = zip(tape(*args), dtypes, strict=True)
        return [x if dtype is None else convert(x, dtype) for x, dtype in pairs]

    return record("vjp", function, tape.inputs)[0]


class CompiledCall(HigherOrder):
    def evaluate(self, *args: Value, tape: Tape, **params: Any) -> list[Value]:
        return tape(*args)

    expand = evaluate

    def infer(self, *args: Spec, tape: Tape, **params: Any) -> list[Spec]:
        return list(map(spec_of, tape.outputs))

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        moving = present(tangents)
        tape, flags = jvp_tape(params["tape"], moving)
        outs = self(*args, *compress(tangents, moving), **params | {"tape": tape})
        return outs[: len(flags)], uncompress(flags, outs[len(flags) :])

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Selective]:
        tape = params["tape"]
        if len(tape.outputs) == 1:
            return self._pull_all(args, needs, tape, keep)
        try:
            outs, whole = self._pull_all(args, needs, tape, keep)
            affected = whole.affected
        except UnsupportedError:
            # Some output has no derivative, which is no fault unless a cotangent comes for it.
            outs, whole = self(*args, tape=tape), None
            affected = tuple(map(tape_edits.dependents(tape, needs, smooth=True).__contains__, tape.outputs))
        kept = list(map(keep, args))

        def pullback(cotangents: Sequence[Any], ends: Flags = ()) -> Sequence[Any]:
            live = present(cotangents)
            if whole is not None and all(compress(live, affected)):
                return whole(cotangents, ends)
            # Zeros for the others would not do: a factorisation or a custom rule could turn them into NaN.
            fewer = self._pull_all(kept, needs, _only(tape, live), keep)[1]
            return fewer(list(compress(cotangents, live)), ends)

        return outs, RoundingSelective(pullback, affected)

    def _pull_all(
        self, args: Values, needs: Flags, tape: Tape, keep: Snapshots
    ) -> tuple[list[Value], RoundingSelective]:
        """The results, and a pullback that needs a cotangent for each of those that it says are affected."""
        tapes = vjp_tapes(tape, needs)
        outs = self(*args, tape=tapes.forward)
        known = [*args, *outs]
        residuals = [keep(known[place]) for place in tapes.residuals]

        def pullback(cotangents: Sequence[Any], ends: Flags = ()) -> list[Any]:
            backward, seeds = tapes.backward, compress(cotangents, tapes.seeded)
            if any(ends):
                dtypes = (var.dtype if end else None for var, end in zip(tape.inputs, ends, strict=True))
                backward = _rounding(backward, tuple(compress(dtypes, tapes.reached)))
            return uncompress(tapes.reached, self(*residuals, *seeds, tape=backward))

        return outs[: len(tape.outputs)], RoundingSelective(pullback, tapes.seeded)

    def batch(self, batched: Flags, *args: Value, tape: Tape, **params: Any) -> tuple[list[Value], Flags]:
        mapped, flags = batch_tape(tape, batched, layout.batch_size(batched, args))
        return self(*args, tape=mapped, **params), flags


call_p = CompiledCall("call")
call_p.inlines = True


class Barrier(Primitive):
    """The identity. The compiler merges no work across it, and starts none on its results before it."""

    multiple = wide_rules = True

    def evaluate(self, *args: Value) -> list[Value]:
        return list(args)

    def infer(self, *args: Spec) -> list[Spec]:
        return list(map(spec_of, args))

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        moving = present(tangents)
        outs = self(*args, *compress(tangents, moving))
        return outs[: len(args)], uncompress(moving, outs[len(args) :])

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        return self(*args), Selective(list, needs)

    def batch(self, batched: Flags, *args: Value) -> tuple[list[Value], Flags]:
        return self(*args), batched

    lower = always(Fence())


@cached
def _recomputing(tape: Tape, needs: Flags, seeded: Flags) -> tuple[Tape, Flags]:
    """From the inputs and the cotangents of the `seeded` outputs, to those of the flagged inputs."""
    count = len(tape.inputs)
    reached: list[bool] = []

    def function(*values: Value) -> list[Value]:
        backward = ReverseTrace("checkpoint", wide=True).run(tape, values[:count], needs)[1]
        gradients = backward(uncompress(seeded, values[count:]), last=True)
        reached.extend(present(gradients))
        return list(compress(gradients, reached))

    seeds = map(derivative_spec, compress(tape.outputs, seeded))
    whole = record("checkpoint", function, [*tape.inputs, *seeds])[0]
    return whole.pruned(whole.outputs), tuple(reached)


class Checkpoint(CompiledCall):
    """A call whose pullback saves only the operands."""

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Selective]:
        saved, affected = list(map(keep, args)), tape_edits.dependents(params["tape"], needs, smooth=True)

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeded = present(cotangents)
            tape, reached = _recomputing(params["tape"].silenced, needs, seeded)
            operands = [*saved, *compress(cotangents, seeded)]
            if params["prevent_cse"]:
                operands = barrier_p(*operands)
            return uncompress(reached, self(*operands, **params | {"tape": tape}))

        return self(*args, **params), Selective(pullback, [var in affected for var in params["tape"].outputs])


barrier_p = Barrier("barrier")
checkpoint_p = Checkpoint("checkpoint")
