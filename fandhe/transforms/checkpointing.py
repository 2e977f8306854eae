"""`checkpoint`: save a function's arguments for the backward pass, and compute the rest again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.control.call import checkpoint_p
from fandhe.core.errors import UnsupportedError
from fandhe.core.settings import settings
from fandhe.core.trace import open_traces
from fandhe.interpreters.lazy import LazyTrace
from fandhe.transforms import boundary, options
from fandhe.transforms.boundary import Call, Flat, P, R
from fandhe.transforms.wrappers import transform


@transform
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
        apply, traced = options.without_static("checkpoint", fun, static_argnums, args, kwargs)
        arguments = Flat.of("checkpoint", "argument", traced)
        if not open_traces() or settings.jit_disabled:
            return boundary.copy_foreign(apply(arguments.rebuild(arguments.values)))
        call = Call(apply, arguments)
        with LazyTrace("checkpoint") as trace:
            trace.side_outputs = {}
            outs = call(*map(trace.new_input, arguments.values))
            side = trace.side_outputs.values()
            tape, captured = trace.finish([*outs, *(x for values, _ in side for x in values)])
        results = checkpoint_p(*captured, *arguments.values, tape=tape, prevent_cse=prevent_cse)
        rest = iter(results[len(outs) :])
        for _, deliver in side:
            deliver(rest)
        return call.out.rebuild(results[: len(outs)])

    return boundary.outermost("checkpoint", run)


remat = checkpoint
