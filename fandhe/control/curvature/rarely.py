"""A branch that is traced, differentiated and compiled only once it is taken."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from fandhe.control.call import call_p
from fandhe.control.callback import callback_p
from fandhe.control.switch import switch_values
from fandhe.core import dtypes
from fandhe.core.errors import TracerConversionError, UnsupportedError
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import QUIET, Flags, Primitive, Pullback, watching
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters.batch import BatchTrace, with_batch_axis
from fandhe.interpreters.flags import Values, dense, groups, present, uncompress
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.tape_edits import all_equations
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.checks import anywhere

# Compiled code runs the branch op by op this many times, and then compiles it too.
INTERPRETED_RUNS = 16


class _Branch:
    def __init__(self, function: Callable[..., Values], results: Iterable[Value]) -> None:
        self.function, self.results = function, tuple(map(spec_of, results))
        self._runs = 0
        self._tape: Tape | None = None

    def __repr__(self) -> str:
        return "curvature"

    def run(self, *args: Value) -> list[Value]:
        with watching(None):
            return list(QUIET.copy().run(self.function, *args))

    def __call__(self, args: Values, results: Sequence[Spec]) -> list[Value]:
        self._runs += 1
        if self._runs == INTERPRETED_RUNS:
            # A custom rule may need the elements of its arguments.
            with contextlib.suppress(TracerConversionError):
                self._tape = record("jvp", self.run, args)[0]
                # Those inside it have been taken as often, if they are taken at all.
                for each in all_equations(self._tape):
                    if each.primitive is rarely_p:
                        each.params["branch"]._runs = INTERPRETED_RUNS - 1
        return self.run(*args) if self._tape is None else list(call_p(*args, tape=self._tape))


def rarely(flag: Value, function: Callable[..., Values], args: Values, results: Iterable[Value]) -> Values:
    """`function(*args)` if `flag` is true, or else zeros like `results`. It may capture no traced value."""
    return list(rarely_p(flag, *args, branch=_Branch(function, results)))


class Rarely(Primitive):
    """Under `vmap`, the branch is taken for all the examples if it is for one."""

    multiple = True

    def evaluate(self, flag: Value, *args: Value, branch: _Branch) -> list[Value]:
        outs = branch.run(*args) if flag else list(map(layout.zeros, branch.results))
        if any(isinstance(x, Tracer) for x in outs):
            raise UnsupportedError(
                "custom_jvp: a second derivative through a root that is 0 meets a rule that closes over a "
                "traced value. Pass that value as an argument."
            )
        return outs

    def infer(self, *args: Spec, branch: _Branch) -> list[Spec]:
        return list(branch.results)

    def expand(self, flag: Value, *args: Value, branch: _Branch) -> list[Value]:
        taken = partial(callback_p, host=branch, results=branch.results, method=None)
        return switch_values(flag, [lambda *_: list(map(layout.zeros, branch.results)), taken], args)

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        branch, moving = params["branch"], present(tangents[1:])
        inexact = tuple(dtypes.is_inexact(x.dtype) for x in branch.results)

        def pushed(*values: Value) -> Values:
            primals, given = groups(values, len(moving))
            outs, slopes = ForwardTrace("jvp").run(branch.function, primals, uncompress(moving, given))
            return dense(inexact, slopes, outs)

        operands = [*args[1:], *compress(tangents[1:], moving)]
        slopes = rarely(args[0], pushed, operands, compress(branch.results, inexact))
        return self(*args, **params), uncompress(inexact, slopes)

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        branch, (flag, *kept), needs = params["branch"], map(keep, args), needs[1:]

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeded = present(cotangents)

            def pulled(*values: Value) -> Values:
                primals, given = groups(values, len(needs))
                backward = ReverseTrace("vjp").run(branch.function, primals, needs)[1]
                return dense(needs, backward(uncompress(seeded, given), last=True), primals)

            operands = [*kept, *compress(cotangents, seeded)]
            return [None, *uncompress(needs, rarely(flag, pulled, operands, compress(kept, needs)))]

        return self(*args, **params), pullback

    def batch(self, batched: Flags, flag: Value, *args: Value, branch: _Branch) -> tuple[Values, Flags]:
        size = layout.batch_size(batched, (flag, *args))

        def mapped(*values: Value) -> Values:
            pairs = zip(*BatchTrace("vmap").run(branch.function, values, batched[1:]), strict=True)
            return [with_batch_axis(x, has, size) for x, has in pairs]

        results = [Spec((size, *x.shape), x.dtype) for x in branch.results]
        return rarely(anywhere(flag), mapped, args, results), (True,) * len(results)


rarely_p = Rarely("rarely")
