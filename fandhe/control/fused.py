"""The base of native kernels that stand for a composition. Their rules run transforms on that composition."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Value
from fandhe.core.trace import Params
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.vjp import ReverseTrace


class Fused(Primitive):
    """A primitive that is differentiated as the composition that it `expand`s to."""

    multiple = True

    def evaluate(self, *args: Value, **params: Any) -> Any:
        return self.expand(*args, **params)

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        return ForwardTrace(self.name).run(partial(self.expand, **params), args, tangents)

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        return ReverseTrace(self.name).run(partial(self.expand, **params), args, needs)
