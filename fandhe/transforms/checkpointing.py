"""`checkpoint`: save a function's arguments for the backward pass, and compute the rest again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from fandhe.core.errors import UnsupportedError
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params, open_traces
from fandhe.primitives import layout
from fandhe.transforms import boundary, derived, surgery
from fandhe.transforms.boundary import Call, Flat, P, R
from fandhe.transforms.options import without_static
from fandhe.transforms.rehearsal import Rehearsal
from fandhe.transforms.reverse import ReverseTrace, Selective


class Barrier(Primitive):
    """The identity. The compiler merges no work across it, and starts none on its results before it."""

    multiple = True

    def evaluate(self, *args: Value) -> list[Value]:
        return list(args)

    def infer(self, *args: Spec) -> list[Spec]:
        return list(map(spec_of, args))

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        moving = derived.present(tangents)
        outs = self(*args, *compress(tangents, moving))
        return outs[: len(args)], derived.spread(moving, outs[len(args) :])

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        return self(*args), Selective(list, needs)

    def batch(self, batched: Flags, *args: Value) -> tuple[list[Value], Flags]:
        return self(*args), batched


@derived.cached
def _recomputing(tape: Tape, needs: Flags, seeded: Flags) -> tuple[Tape, Flags]:
    """From the inputs and the cotangents of the `seeded` outputs, to those of the flagged inputs."""
    count = len(tape.inputs)
    reached: list[bool] = []

    def function(*values: Value) -> list[Value]:
        backward = ReverseTrace("checkpoint").run(tape, values[:count], needs)[1]
        gradients = backward(derived.spread(seeded, values[count:]), last=True)
        reached.extend(derived.present(gradients))
        return list(compress(gradients, reached))

    whole = record("checkpoint", function, [*tape.inputs, *compress(tape.outputs, seeded)])[0]
    return whole.pruned(whole.outputs), tuple(reached)


class Checkpoint(Primitive):
    multiple = True

    def evaluate(self, *args: Value, tape: Tape, prevent_cse: bool) -> list[Value]:
        return tape(*args)

    expand = evaluate

    def infer(self, *args: Spec, tape: Tape, prevent_cse: bool) -> list[Spec]:
        return list(map(spec_of, tape.outputs))

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        moving = derived.present(tangents)
        tape, flags = derived.pushed(params["tape"], moving)
        outs = self(*args, *compress(tangents, moving), **params | {"tape": tape})
        return outs[: len(flags)], derived.spread(flags, outs[len(flags) :])

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        saved, affected = list(map(keep, args)), surgery.dependents(params["tape"], needs, smooth=True)

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeded = derived.present(cotangents)
            tape, reached = _recomputing(params["tape"], needs, seeded)
            operands = [*saved, *compress(cotangents, seeded)]
            if params["prevent_cse"]:
                operands = barrier_p(*operands)
            return derived.spread(reached, self(*operands, **params | {"tape": tape}))

        return self(*args, **params), Selective(pullback, [var in affected for var in params["tape"].outputs])

    def batch(self, batched: Flags, *args: Value, tape: Tape, prevent_cse: bool) -> tuple[list[Value], Flags]:
        mapped, flags = derived.batched(tape, batched, layout.batch_size(batched, args))
        return self(*args, tape=mapped, prevent_cse=prevent_cse), flags


barrier_p = Barrier("barrier")
checkpoint_p = Checkpoint("checkpoint")


def checkpoint(
    fun: Callable[P, R],
    *,
    prevent_cse: bool = True,
    policy: None = None,
    static_argnums: int | Sequence[int] = (),
) -> Callable[P, R]:
    """`fun`, of which reverse mode saves only the arguments. The backward pass computes the rest again.

    Arguments at `static_argnums` may be any objects. Without `prevent_cse`, the compiler may merge the
    two computations again, which it cannot do in the body of a `scan`.

    >>> import fandhe as fd
    >>> fd.grad(checkpoint(lambda x: (x * x) * (x * x)))(2.0)
    Array(32., dtype=float64)
    """
    if policy is not None:
        raise UnsupportedError("checkpoint: there are no policies. Checkpoint the parts to compute again.")

    def run(*args: Any, **kwargs: Any) -> Any:
        apply, traced = without_static("checkpoint", fun, static_argnums, args, kwargs)
        arguments = Flat.of("checkpoint", "argument", traced)
        if not open_traces():
            return apply(arguments.rebuild(arguments.values))
        call = Call(apply, arguments)
        with Rehearsal("checkpoint") as trace:
            tape, captured = trace.finish(call(*map(trace.new_input, arguments.values)))
        return call.out.rebuild(
            checkpoint_p(*captured, *arguments.values, tape=tape, prevent_cse=prevent_cse)
        )

    return boundary.wraps("checkpoint", fun, boundary.outermost("checkpoint", run))
