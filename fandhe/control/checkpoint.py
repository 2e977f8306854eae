"""The primitive under `checkpoint`, and the barrier that keeps the compiler from undoing it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from fandhe.control.call import CompiledCall
from fandhe.core.lowering import Fence, always
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, present, uncompress
from fandhe.interpreters.tape_edits import cached
from fandhe.interpreters.vjp import ReverseTrace, Selective


class Barrier(Primitive):
    """The identity. The compiler merges no work across it, and starts none on its results before it."""

    multiple = True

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
        backward = ReverseTrace("checkpoint").run(tape, values[:count], needs)[1]
        gradients = backward(uncompress(seeded, values[count:]), last=True)
        reached.extend(present(gradients))
        return list(compress(gradients, reached))

    whole = record("checkpoint", function, [*tape.inputs, *compress(tape.outputs, seeded)])[0]
    return whole.pruned(whole.outputs), tuple(reached)


class Checkpoint(CompiledCall):
    """A call whose pullback saves only the operands."""

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        saved, affected = list(map(keep, args)), tape_edits.dependents(params["tape"], needs, smooth=True)

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeded = present(cotangents)
            tape, reached = _recomputing(params["tape"], needs, seeded)
            operands = [*saved, *compress(cotangents, seeded)]
            if params["prevent_cse"]:
                operands = barrier_p(*operands)
            return uncompress(reached, self(*operands, **params | {"tape": tape}))

        return self(*args, **params), Selective(pullback, [var in affected for var in params["tape"].outputs])


barrier_p = Barrier("barrier")
checkpoint_p = Checkpoint("checkpoint")
