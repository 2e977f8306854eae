"""A compiled function as a primitive, so that transforms of it stay compiled."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from fandhe.backends import executable
from fandhe.core.errors import UnsupportedError
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape
from fandhe.core.trace import Params
from fandhe.primitives import layout
from fandhe.transforms import derived, surgery
from fandhe.transforms.reverse import Selective


@derived.cached
def _only(tape: Tape, live: Flags) -> Tape:
    return tape.pruned(list(compress(tape.outputs, live)))


class CompiledCall(Primitive):
    multiple = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.kernel = lambda *args, tape: executable(tape)(args)

    def evaluate(self, *args: Value, tape: Tape) -> list[Value]:
        return tape(*args)

    expand = evaluate

    def infer(self, *args: Spec, tape: Tape) -> list[Spec]:
        return list(map(spec_of, tape.outputs))

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        moving, count = derived.present(tangents), len(params["tape"].outputs)
        tape, flags = derived.pushed(params["tape"], moving)
        outs = self(*args, *compress(tangents, moving), tape=tape)
        return outs[:count], derived.spread(flags, outs[count:])

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        tape = params["tape"]
        if len(tape.outputs) == 1:
            return self._pull_all(args, needs, tape, keep)
        try:
            outs, whole = self._pull_all(args, needs, tape, keep)
            affected = whole.affected
        except UnsupportedError:
            # Some output has no derivative, which is no fault unless a cotangent comes for it.
            outs, whole = self(*args, tape=tape), None
            affected = tuple(map(surgery.dependents(tape, needs, smooth=True).__contains__, tape.outputs))
        kept = list(map(keep, args))

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            live = derived.present(cotangents)
            if whole is not None and all(compress(live, affected)):
                return whole(cotangents)
            # Zeros for the others would not do: a factorisation or a custom rule could turn them into NaN.
            return self._pull_all(kept, needs, _only(tape, live), keep)[1](list(compress(cotangents, live)))

        return outs, Selective(pullback, affected)

    def _pull_all(
        self, args: Sequence[Value], needs: Flags, tape: Tape, keep: Snapshots
    ) -> tuple[list[Value], Selective]:
        """The results, and a pullback that needs a cotangent for each of those that it says are affected."""
        halves = derived.pulled(tape, needs)
        outs = self(*args, tape=halves.forward)
        known = [*args, *outs]
        residuals = [keep(known[place]) for place in halves.residuals]

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeds = compress(cotangents, halves.seeded)
            return derived.spread(halves.reached, self(*residuals, *seeds, tape=halves.backward))

        return outs[: len(tape.outputs)], Selective(pullback, halves.seeded)

    def batch(self, batched: Flags, *args: Value, tape: Tape) -> tuple[list[Value], Flags]:
        mapped, flags = derived.batched(tape, batched, layout.batch_size(batched, args))
        return self(*args, tape=mapped), flags


call_p = CompiledCall("call")
