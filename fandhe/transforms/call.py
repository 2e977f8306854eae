"""A compiled function as a primitive, so that transforms of it stay compiled."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from fandhe.backends import executable
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape
from fandhe.core.trace import Params
from fandhe.primitives import layout
from fandhe.transforms import derived
from fandhe.transforms.reverse import Selective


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
        halves = derived.pulled(params["tape"], needs)
        outs = self(*args, tape=halves.forward)
        known = [*args, *outs]
        residuals = [keep(known[place]) for place in halves.residuals]
        specs = self.infer(**params)

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            seeds = compress(map(layout.or_zeros, cotangents, specs), halves.seeded)
            return derived.spread(halves.reached, self(*residuals, *seeds, tape=halves.backward))

        return outs[: len(specs)], Selective(pullback, halves.seeded)

    def batch(self, batched: Flags, *args: Value, tape: Tape) -> tuple[list[Value], Flags]:
        mapped, flags = derived.batched(tape, batched, layout.batch_size(batched, args))
        return self(*args, tape=mapped), flags


call_p = CompiledCall("call")
